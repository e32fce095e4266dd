// Runs the call frame instructions that compilers emit for ordinary functions (DWARF 5, section
// 6.4.2). libdw knows them all, but takes five times as long, and keeps each FDE that it has seen.
#pragma once

#include "base/cursor.h"
#include "unwind/arch.h"

#include <elfutils/libdw.h>

// The CFA is a register plus an offset, and each register is unchanged or in a slot.
struct usp_row {
	uint32_t saved; // A bit for each column that has an offset.
	uint8_t cfa_reg; // USP_REG_COUNT until it is defined.
	int32_t cfa_offset;
	int32_t offsets[USP_REG_COUNT]; // From the CFA.
};

// What the FDEs of one CIE share.
struct usp_row_basis {
	uint64_t code_factor;
	int32_t data_factor;
	uint8_t return_column;
	bool is_arm64;
	struct usp_row initial;
};

// Each is false if it meets anything else, or damage.

bool usp_row_basis_init(struct usp_row_basis *basis, const struct usp_arch *arch,
			const Dwarf_CIE *cie);
// The row that holds `distance` bytes after the start of the FDE with these instructions.
bool usp_row_find(const struct usp_row_basis *basis, struct usp_cursor program, uint64_t distance,
		  struct usp_row *ret);
