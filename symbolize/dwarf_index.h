// From an address to the DWARF entries around it. A unit is read when it is first hit.
#pragma once

#include "dwarf_image.h"

#include "base/map.h"

enum {
	USP_DWARF_MAX_DEPTH = 256, // Of nested entries.
};

struct usp_dwarf_range {
	uint64_t start, end;
	Dwarf_Off entry;
};

struct usp_dwarf_ranges {
	struct usp_dwarf_range *items;
	size_t count, capacity;
	// A linker moves the code that it drops to address 0, from where it may reach real code.
	uint64_t dropped_end;
};

// Set `image` in zeroed storage to make one.
struct usp_dwarf_index {
	const struct usp_dwarf_image *image;
	struct usp_dwarf_ranges units;
	bool read_aranges, read_all_units;
	struct usp_map functions; // From a unit's offset to its struct usp_dwarf_ranges.
};

struct usp_dwarf_scopes {
	Dwarf_Die unit;
	bool lines_are_sound; // No dropped code has its lines at the same address.
	size_t count;
	Dwarf_Die
		calls[USP_DWARF_MAX_DEPTH]; // The function, and then each call inlined in the last.
};

void usp_dwarf_index_deinit(struct usp_dwarf_index *index);
// False if no unit holds the address.
bool usp_dwarf_index_find(struct usp_dwarf_index *index, uint64_t elf_vaddr,
			  struct usp_dwarf_scopes *ret);
