// Where functions start in the parts of a module that no FDE covers.
#pragma once

#include "fde_index.h"
#include "unwind/unwind.h"

// Sorted ELF addresses, from symbols and from references in code. On x86_64 a few may be false,
// since bytes inside an instruction can look like a call. Immutable.
struct usp_entries {
	USP_VECTOR(uint64_t) starts;
};

struct usp_entries *usp_entries_create(const struct usp_module *module,
				       const struct usp_fde_index *fdes);
void usp_entries_destroy(struct usp_entries *entries);
