// From an address to the DWARF entries around it. A unit or a function is read when it is first
// hit.
#pragma once

#include "dwarf_split.h"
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

struct usp_dwarf_index {
	const struct usp_dwarf_image *image;
	struct usp_dwarf_splits splits;
	struct usp_dwarf_ranges units;
	bool read_aranges, read_all_units;
	struct usp_map units_hit, line_tables; // By their offsets.
	struct usp_map inlined_calls; // The ranges of those in an entry, by its address.
	// Of entries, ranges and bytes of line tables that may still be read. Entries can share
	// children and lists, so the size of a file would not bound the work by itself. Once it is
	// below 0, answers may be incomplete.
	int64_t budget;
	size_t range_count;
};

struct usp_dwarf_scopes {
	Dwarf_Die unit;
	const struct usp_line_table *lines;
	size_t count;
	Dwarf_Die
		calls[USP_DWARF_MAX_DEPTH]; // The function, and then each call inlined in the last.
};

// Borrows all three. The last two serve to find split units.
void usp_dwarf_index_init(struct usp_dwarf_index *index, const struct usp_dwarf_image *image,
			  const struct usp_debug_dirs *dirs, const struct usp_module *module);
void usp_dwarf_index_deinit(struct usp_dwarf_index *index);
// False if no unit holds the address.
bool usp_dwarf_index_find(struct usp_dwarf_index *index, uint64_t elf_vaddr,
			  struct usp_dwarf_scopes *ret);
