#include "dwarf_index.h"

#include <dwarf.h>

enum {
	MAX_RANGES = 16 << 20,
	MAX_LOOK_BACK = 64,
	// Of entries and ranges, for one unit and for one address. Entries can share children and
	// lists, so the size of a file bounds neither.
	UNIT_BUDGET = 50 << 20,
	ADDRESS_BUDGET = 1 << 20,
};

struct walk {
	uint64_t first_code_elf_vaddr;
	long budget;
};

struct unit {
	struct usp_dwarf_ranges functions;
	struct usp_line_table *lines;
};

void usp_dwarf_index_deinit(struct usp_dwarf_index *index)
{
	usp_map_each (entry, &index->units_hit) {
		struct unit *unit = entry->pointer;
		free(unit->functions.items);
		usp_line_table_destroy(unit->lines);
		free(unit);
	}
	usp_map_deinit(&index->units_hit);
	free(index->units.items);
}

static void add_range(const struct walk *walk, struct usp_dwarf_ranges *ranges,
		      struct usp_dwarf_range range)
{
	if (range.start >= walk->first_code_elf_vaddr && range.start < range.end &&
	    ranges->count < MAX_RANGES)
		*usp_vector_add(ranges) = range;
}

static void add_ranges_of(struct walk *walk, struct usp_dwarf_ranges *ranges, Dwarf_Die *entry)
{
	Dwarf_Addr base, start, end;
	for (ptrdiff_t next = 0;
	     walk->budget-- > 0 && (next = dwarf_ranges(entry, next, &base, &start, &end)) > 0;)
		add_range(walk, ranges,
			  (struct usp_dwarf_range){ start, end, dwarf_dieoffset(entry) });
}

// Among equals the first entry comes last, where a search finds it: linkers keep the first copy.
static int compare_ranges(const void *left, const void *right)
{
	const struct usp_dwarf_range *a = left, *b = right;
	return a->start != b->start ? USP_COMPARE(a->start, b->start)
				    : USP_COMPARE(b->entry, a->entry);
}

static void sort_ranges(struct usp_dwarf_ranges *ranges)
{
	if (ranges->count)
		qsort(ranges->items, ranges->count, sizeof(*ranges->items), compare_ranges);
}

static bool find_entry(const struct usp_dwarf_index *index, const struct usp_dwarf_ranges *ranges,
		       uint64_t elf_vaddr, Dwarf_Die *ret)
{
	size_t low = 0, high = ranges->count;
	while (low < high) {
		size_t middle = low + (high - low) / 2;
		if (ranges->items[middle].start <= elf_vaddr)
			low = middle + 1;
		else
			high = middle;
	}
	for (size_t i = low; i-- > 0 && low - i <= MAX_LOOK_BACK;)
		if (elf_vaddr < ranges->items[i].end)
			return dwarf_offdie(index->image->dwarf, ranges->items[i].entry, ret);
	return false;
}

static void read_aranges(struct usp_dwarf_index *index, const struct walk *walk)
{
	Dwarf_Aranges *table;
	size_t count;
	index->read_aranges = true;
	if (dwarf_getaranges(index->image->dwarf, &table, &count) != 0)
		return;
	for (size_t i = 0; i < count; i++) {
		Dwarf_Addr start;
		Dwarf_Word size;
		Dwarf_Off unit;
		if (dwarf_getarangeinfo(dwarf_onearange(table, i), &start, &size, &unit) == 0)
			add_range(walk, &index->units,
				  (struct usp_dwarf_range){ start, start + size, unit });
	}
	sort_ranges(&index->units);
}

// clang writes no .debug_aranges, and a program may mix its objects with gcc's.
static void read_other_units(struct usp_dwarf_index *index, struct walk *walk)
{
	Dwarf *dwarf = index->image->dwarf;
	USP_CLEANUP(usp_map_deinit) struct usp_map listed = { 0 };
	for (size_t i = 0; i < index->units.count; i++)
		usp_map_put(&listed, index->units.items[i].entry);
	index->read_all_units = true;
	Dwarf_Off offset = 0, next;
	size_t header_size;
	for (; walk->budget-- > 0 &&
	       dwarf_nextcu(dwarf, offset, &next, &header_size, NULL, NULL, NULL) == 0 &&
	       next > offset;
	     offset = next) {
		Dwarf_Die unit;
		if (usp_map_find(&listed, offset + header_size))
			continue;
		if (!dwarf_offdie(dwarf, offset + header_size, &unit))
			break;
		add_ranges_of(walk, &index->units, &unit);
	}
	sort_ranges(&index->units);
}

static bool find_unit(struct usp_dwarf_index *index, struct walk *walk, uint64_t elf_vaddr,
		      Dwarf_Die *ret)
{
	if (!index->read_aranges)
		read_aranges(index, walk);
	if (find_entry(index, &index->units, elf_vaddr, ret))
		return true;
	if (index->read_all_units)
		return false;
	read_other_units(index, walk);
	return find_entry(index, &index->units, elf_vaddr, ret);
}

// A lambda's code, for one, is described in a class inside the function that defines it.
static bool may_hold_functions(int tag)
{
	return tag == DW_TAG_namespace || tag == DW_TAG_module || tag == DW_TAG_class_type ||
	       tag == DW_TAG_structure_type || tag == DW_TAG_union_type ||
	       tag == DW_TAG_enumeration_type || tag == DW_TAG_subprogram ||
	       tag == DW_TAG_lexical_block;
}

static void add_functions(struct walk *walk, struct usp_dwarf_ranges *functions, Dwarf_Die *parent,
			  unsigned depth)
{
	Dwarf_Die entry;
	if (depth == USP_DWARF_MAX_DEPTH || dwarf_child(parent, &entry) != 0)
		return;
	do {
		int tag = dwarf_tag(&entry);
		if (tag == DW_TAG_subprogram && dwarf_hasattr(&entry, DW_AT_declaration))
			continue;
		if (tag == DW_TAG_subprogram)
			add_ranges_of(walk, functions, &entry);
		if (may_hold_functions(tag))
			add_functions(walk, functions, &entry, depth + 1);
	} while (walk->budget-- > 0 && dwarf_siblingof(&entry, &entry) == 0);
}

static const struct unit *read_unit(struct usp_dwarf_index *index, struct walk *walk,
				    Dwarf_Die *entry)
{
	struct usp_map_entry *known = usp_map_put(&index->units_hit, dwarf_dieoffset(entry));
	if (known->pointer)
		return known->pointer;
	struct unit *unit = known->pointer = usp_zalloc(1, sizeof(*unit));
	add_functions(walk, &unit->functions, entry, 0);
	sort_ranges(&unit->functions);
	Dwarf_Attribute attribute;
	Dwarf_Word offset;
	if (dwarf_formudata(dwarf_attr(entry, DW_AT_stmt_list, &attribute), &offset) != 0)
		offset = UINT64_MAX;
	unit->lines = usp_line_table_create(index->image, offset);
	return unit;
}

static bool holds(struct walk *walk, Dwarf_Die *entry, uint64_t elf_vaddr)
{
	Dwarf_Addr base, start, end;
	for (ptrdiff_t next = 0;
	     walk->budget-- > 0 && (next = dwarf_ranges(entry, next, &base, &start, &end)) > 0;)
		if (start <= elf_vaddr && elf_vaddr < end)
			return true;
	return false;
}

// Blocks are entered whatever their ranges say, which gcc does not always make cover their calls.
static bool find_inlined_call(struct walk *walk, Dwarf_Die *parent, uint64_t elf_vaddr,
			      unsigned depth, Dwarf_Die *ret)
{
	Dwarf_Die entry;
	if (depth == USP_DWARF_MAX_DEPTH || dwarf_child(parent, &entry) != 0)
		return false;
	do {
		int tag = dwarf_tag(&entry);
		if (tag == DW_TAG_inlined_subroutine && holds(walk, &entry, elf_vaddr)) {
			*ret = entry;
			return true;
		}
		if ((tag == DW_TAG_lexical_block || tag == DW_TAG_try_block ||
		     tag == DW_TAG_catch_block) &&
		    find_inlined_call(walk, &entry, elf_vaddr, depth + 1, ret))
			return true;
	} while (walk->budget-- > 0 && dwarf_siblingof(&entry, &entry) == 0);
	return false;
}

bool usp_dwarf_index_find(struct usp_dwarf_index *index, uint64_t elf_vaddr,
			  struct usp_dwarf_scopes *ret)
{
	struct walk walk = { index->image->first_code_elf_vaddr, UNIT_BUDGET };
	if (!find_unit(index, &walk, elf_vaddr, &ret->unit))
		return false;
	const struct unit *unit = read_unit(index, &walk, &ret->unit);
	ret->lines = unit->lines;
	ret->count = find_entry(index, &unit->functions, elf_vaddr, &ret->calls[0]);
	walk.budget = ADDRESS_BUDGET;
	while (ret->count && ret->count < USP_COUNT(ret->calls) &&
	       find_inlined_call(&walk, &ret->calls[ret->count - 1], elf_vaddr, 0,
				 &ret->calls[ret->count]))
		ret->count++;
	return true;
}
