// With -gsplit-dwarf a program keeps only a skeleton of each unit: its lines and its addresses. The
// entries are in a .dwo file for each unit, or in one .dwp file. libdw would open a .dwo by itself,
// wherever the target points, and has no other way to join it to its skeleton. So it sees the two
// apart, and a split entry's addresses are worked out here (DWARF 5, sections 2.17 and 7.3).
#pragma once

#include "debug_file.h"
#include "dwarf_image.h"

struct usp_dwarf_split {
	struct usp_dwarf_split *next;
	struct usp_dwarf_image image;
	Dwarf_Die unit;
	uint16_t version;
	uint8_t offset_size;
	uint64_t base_elf_vaddr;
	struct usp_cursor addresses, range_lists; // From where the unit's own start.
};

// The split units of one module. Set the first three in zeroed storage to make one.
struct usp_dwarf_splits {
	const struct usp_debug_dirs *dirs;
	const struct usp_module *module;
	const struct usp_dwarf_image *skeletons;
	struct usp_module *package;
	struct usp_dwarf_source package_source;
	bool package_sought;
	struct usp_dwarf_split *first;
	size_t count, copied_size;
};

void usp_dwarf_splits_deinit(struct usp_dwarf_splits *splits);
// NULL if the unit is no skeleton or, with a notice, if its other half cannot be had. The result
// lasts as long as `splits`.
const struct usp_dwarf_split *usp_dwarf_splits_load(struct usp_dwarf_splits *splits,
						    Dwarf_Die *skeleton);
// As dwarf_ranges, for an entry of the split unit.
ptrdiff_t usp_dwarf_split_ranges(const struct usp_dwarf_split *split, Dwarf_Die *entry,
				 ptrdiff_t next, Dwarf_Addr *base, Dwarf_Addr *start_ret,
				 Dwarf_Addr *end_ret);
