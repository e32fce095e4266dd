// Which addresses each FDE covers. libdw tells only the bounds of a row, and those not reliably.
#pragma once

#include "base/buffer.h"
#include "base/map.h"
#include "row.h"

#include <libelf.h>

struct usp_fde {
	uint64_t start; // An ELF address.
	uint32_t size;
	uint32_t offset : 31; // In its section.
	uint32_t in_debug_frame : 1;
};

struct usp_cie {
	uint8_t address_encoding;
	bool has_augmentation_data; // Its FDEs have.
	bool is_plain; // `basis` is of use.
	struct usp_row_basis basis;
};

// Zeroed storage is an empty one.
struct usp_fde_index {
	USP_VECTOR(struct usp_fde) fdes;
	struct usp_frame_section {
		struct usp_cursor bytes; // Borrowed.
		struct usp_map cie_indexes; // By offset.
	} sections[2]; // By `in_debug_frame`.
	USP_VECTOR(struct usp_cie) cies;
};

void usp_fde_index_deinit(struct usp_fde_index *index);
// Adds the FDEs of an .eh_frame loaded at `elf_vaddr`, or of a .debug_frame. Where both describe
// an address, the section added first counts. The section's bytes must outlive the index.
void usp_fde_index_add(struct usp_fde_index *index, const struct usp_arch *arch, Elf_Data *section,
		       uint64_t elf_vaddr, bool is_debug_frame);
const struct usp_fde *usp_fde_index_find(const struct usp_fde_index *index, uint64_t elf_vaddr);
// The row for an address inside `fde`, and the column of its return address. False if it takes
// libdw to tell.
bool usp_fde_index_row(const struct usp_fde_index *index, const struct usp_fde *fde,
		       uint64_t elf_vaddr, struct usp_row *row_ret, unsigned *return_column_ret);

// Reads a pointer in a DW_EH_PE_* encoding, from a cursor that stands at `elf_vaddr`.
bool usp_read_encoded_pointer(struct usp_cursor *cur, uint8_t encoding, uint64_t elf_vaddr,
			      uint64_t *ret);
