// Which addresses each FDE covers. libdw tells only the bounds of a row, and those not reliably.
#pragma once

#include "base/buffer.h"
#include "base/cursor.h"

#include <libelf.h>

struct usp_fde {
	uint64_t start; // An ELF address.
	uint32_t size;
	bool in_debug_frame;
};

// Zeroed storage is an empty one.
struct usp_fde_index {
	USP_VECTOR(struct usp_fde) fdes;
};

void usp_fde_index_deinit(struct usp_fde_index *index);
// Adds the FDEs of an .eh_frame loaded at `elf_vaddr`, or of a .debug_frame. Where both describe
// an address, the section added first counts.
void usp_fde_index_add(struct usp_fde_index *index, Elf_Data *section, uint64_t elf_vaddr,
		       bool is_debug_frame);
const struct usp_fde *usp_fde_index_find(const struct usp_fde_index *index, uint64_t elf_vaddr);

// Reads a pointer in a DW_EH_PE_* encoding, from a cursor that stands at `elf_vaddr`.
bool usp_read_encoded_pointer(struct usp_cursor *cur, uint8_t encoding, uint64_t elf_vaddr,
			      uint64_t *ret);
