// A module's call frame information, read through libdw unless it is plain.
#pragma once

#include "base/intern.h"
#include "fde_index.h"
#include "rule.h"

// `index` is immutable. The rest needs one lock, since libdw changes its tables as it reads.
struct usp_cfi {
	struct usp_fde_index index;
	const struct usp_arch *arch;
	Elf *elf;
	Dwarf *dwarf;
	Dwarf_CFI *eh_frame, *debug_frame;
	void *segment_copy; // Holds .eh_frame if no section header tells of it.
	struct usp_intern expressions;
};

// Never fails: what cannot be read describes no address.
void usp_cfi_init(struct usp_cfi *cfi, const struct usp_module *module, const struct usp_arch *arch,
		  bool wants_debug_frame);
void usp_cfi_deinit(struct usp_cfi *cfi);
// The rule for an address inside `fde`. Reads no file.
struct usp_rule usp_cfi_rule(struct usp_cfi *cfi, const struct usp_fde *fde, uint64_t elf_vaddr);
// The same, whether the row is plain or not.
struct usp_rule usp_cfi_rule_by_libdw(struct usp_cfi *cfi, const struct usp_fde *fde,
				      uint64_t elf_vaddr);
