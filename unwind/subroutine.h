// Hand-written assembly calls its own subroutines outside the ABI: from a function with no frame,
// and with values in scratch registers that it needs afterwards. Their code tells what they do.
#pragma once

#include "base/map.h"
#include "instruction.h"

// What has been read of one module's subroutines.
struct usp_subroutines {
	struct usp_decoder *decoder;
	const struct usp_arch *arch;
	struct usp_memory *code;
	size_t spent; // Instructions.
	struct usp_map written; // Registers, by address.
};

void usp_subroutines_deinit(struct usp_subroutines *subroutines);
// Sets `is_local_call` and `clobbered`, if the instruction at `addr` calls code that can be
// followed to all its returns.
void usp_subroutines_describe(struct usp_subroutines *subroutines, uint64_t addr,
			      struct usp_instruction *instruction);
