// From an address to the DWARF entries around it. A unit is read when it is first hit.
#pragma once

#include "line_table.h"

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
};

// Set `image` in zeroed storage to make one.
struct usp_dwarf_index {
	const struct usp_dwarf_image *image;
	struct usp_dwarf_ranges units;
	bool read_aranges, read_all_units;
	struct usp_map units_hit; // By their offsets.
};

struct usp_dwarf_scopes {
	Dwarf_Die unit;
	const struct usp_line_table *lines;
	size_t count;
	Dwarf_Die
		calls[USP_DWARF_MAX_DEPTH]; // The function, and then each call inlined in the last.
};

void usp_dwarf_index_deinit(struct usp_dwarf_index *index);
// False if no unit holds the address.
bool usp_dwarf_index_find(struct usp_dwarf_index *index, uint64_t elf_vaddr,
			  struct usp_dwarf_scopes *ret);
