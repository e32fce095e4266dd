#include "dwarf_index.h"

#include "base/sort.h"

#include <dwarf.h>

enum {
	MAX_RANGES = 16 << 20,
	MAX_LOOK_BACK = 64,
	// And one for each byte. A real entry takes ten or so, and is read at most twice.
	FIXED_BUDGET = 1 << 20,
};

struct unit {
	const struct usp_dwarf_split *split; // Or NULL.
	struct usp_dwarf_ranges functions;
	const struct usp_line_table *lines;
};

static void widen_budget(struct usp_dwarf_index *index, const struct usp_dwarf_image *image)
{
	for (size_t i = 0; i < USP_DWARF_SECTION_COUNT; i++)
		if (i != USP_DWARF_STR)
			index->budget += (int64_t)usp_cursor_left(&image->sections[i]);
}

void usp_dwarf_index_init(struct usp_dwarf_index *index, const struct usp_dwarf_image *image,
			  const struct usp_debug_dirs *dirs, const struct usp_module *module)
{
	*index = (struct usp_dwarf_index){
		.image = image,
		.splits = { .dirs = dirs, .module = module, .skeletons = image },
		.budget = FIXED_BUDGET,
	};
	widen_budget(index, image);
}

void usp_dwarf_index_deinit(struct usp_dwarf_index *index)
{
	usp_map_each (entry, &index->units_hit) {
		struct unit *unit = entry->pointer;
		free(unit->functions.items);
		free(unit);
	}
	usp_map_each (entry, &index->inlined_calls) {
		struct usp_dwarf_ranges *calls = entry->pointer;
		free(calls->items);
		free(calls);
	}
	usp_map_each (entry, &index->line_tables)
		usp_line_table_destroy(entry->pointer);
	usp_map_deinit(&index->units_hit);
	usp_map_deinit(&index->inlined_calls);
	usp_map_deinit(&index->line_tables);
	usp_dwarf_splits_deinit(&index->splits);
	free(index->units.items);
}

static void add_range(struct usp_dwarf_index *index, struct usp_dwarf_ranges *ranges,
		      struct usp_dwarf_range range)
{
	if (range.start < index->image->first_code_elf_vaddr || range.start >= range.end)
		return;
	if (index->range_count++ < MAX_RANGES)
		*usp_vector_add(ranges) = range;
	else
		index->budget = -1;
}

static void add_ranges_of(struct usp_dwarf_index *index, const struct usp_dwarf_split *split,
			  struct usp_dwarf_ranges *ranges, Dwarf_Die *entry)
{
	Dwarf_Addr base, start, end;
	for (ptrdiff_t next = 0; --index->budget >= 0;) {
		next = split ? usp_dwarf_split_ranges(split, entry, next, &base, &start, &end)
			     : dwarf_ranges(entry, next, &base, &start, &end);
		if (next <= 0)
			break;
		add_range(index, ranges,
			  (struct usp_dwarf_range){ start, end, dwarf_dieoffset(entry) });
	}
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

static bool find_entry(Dwarf *dwarf, const struct usp_dwarf_ranges *ranges, uint64_t elf_vaddr,
		       Dwarf_Die *ret)
{
	size_t started = usp_vector_count_up_to(ranges, elf_vaddr);
	for (size_t i = started; i-- > 0 && started - i <= MAX_LOOK_BACK;)
		if (elf_vaddr < ranges->items[i].end)
			return dwarf_offdie(dwarf, ranges->items[i].entry, ret);
	return false;
}

static void read_aranges(struct usp_dwarf_index *index)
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
			add_range(index, &index->units,
				  (struct usp_dwarf_range){ start, start + size, unit });
	}
	sort_ranges(&index->units);
}

// clang writes no .debug_aranges, and a program may mix its objects with gcc's.
static void read_other_units(struct usp_dwarf_index *index)
{
	Dwarf *dwarf = index->image->dwarf;
	USP_CLEANUP(usp_map_deinit) struct usp_map listed = { 0 };
	for (size_t i = 0; i < index->units.count; i++)
		usp_map_put(&listed, index->units.items[i].entry);
	index->read_all_units = true;
	Dwarf_Off offset = 0, next;
	size_t header_size;
	for (; --index->budget >= 0 &&
	       dwarf_nextcu(dwarf, offset, &next, &header_size, NULL, NULL, NULL) == 0 &&
	       next > offset;
	     offset = next) {
		Dwarf_Die unit;
		if (usp_map_find(&listed, offset + header_size))
			continue;
		if (!dwarf_offdie(dwarf, offset + header_size, &unit))
			break;
		add_ranges_of(index, NULL, &index->units, &unit);
	}
	sort_ranges(&index->units);
}

static bool find_unit(struct usp_dwarf_index *index, uint64_t elf_vaddr, Dwarf_Die *ret)
{
	if (!index->read_aranges)
		read_aranges(index);
	if (find_entry(index->image->dwarf, &index->units, elf_vaddr, ret))
		return true;
	if (index->read_all_units)
		return false;
	read_other_units(index);
	return find_entry(index->image->dwarf, &index->units, elf_vaddr, ret);
}

// A lambda's code, for one, is described in a class inside the function that defines it.
static bool may_hold_functions(int tag)
{
	return tag == DW_TAG_namespace || tag == DW_TAG_module || tag == DW_TAG_class_type ||
	       tag == DW_TAG_structure_type || tag == DW_TAG_union_type ||
	       tag == DW_TAG_enumeration_type || tag == DW_TAG_subprogram ||
	       tag == DW_TAG_lexical_block;
}

static void add_functions(struct usp_dwarf_index *index, struct unit *unit, Dwarf_Die *parent,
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
			add_ranges_of(index, unit->split, &unit->functions, &entry);
		if (may_hold_functions(tag))
			add_functions(index, unit, &entry, depth + 1);
	} while (--index->budget >= 0 && dwarf_siblingof(&entry, &entry) == 0);
}

static const struct usp_line_table *read_lines(struct usp_dwarf_index *index, Dwarf_Die *unit)
{
	Dwarf_Attribute attribute;
	Dwarf_Word offset;
	if (dwarf_formudata(dwarf_attr(unit, DW_AT_stmt_list, &attribute), &offset) != 0)
		offset = UINT64_MAX;
	struct usp_map_entry *known = usp_map_put(&index->line_tables, offset);
	if (!known->pointer) {
		known->pointer = usp_line_table_create(index->image, offset);
		index->budget -= (int64_t)usp_line_table_stored_size(known->pointer);
	}
	return known->pointer;
}

static const struct unit *read_unit(struct usp_dwarf_index *index, Dwarf_Die *entry)
{
	struct usp_map_entry *known = usp_map_put(&index->units_hit, dwarf_dieoffset(entry));
	if (known->pointer)
		return known->pointer;
	struct unit *unit = known->pointer = usp_zalloc(1, sizeof(*unit));
	unit->split = usp_dwarf_splits_load(&index->splits, entry);
	Dwarf_Die root = unit->split ? unit->split->unit : *entry;
	if (unit->split && index->budget >= 0)
		widen_budget(index, &unit->split->image);
	add_functions(index, unit, &root, 0);
	sort_ranges(&unit->functions);
	unit->lines = read_lines(index, entry);
	return unit;
}

// Blocks are entered whatever their ranges say, which gcc does not always make cover their calls.
static void add_inlined_calls(struct usp_dwarf_index *index, const struct unit *unit,
			      struct usp_dwarf_ranges *calls, Dwarf_Die *parent, unsigned depth)
{
	Dwarf_Die entry;
	if (depth == USP_DWARF_MAX_DEPTH || dwarf_child(parent, &entry) != 0)
		return;
	do {
		int tag = dwarf_tag(&entry);
		if (tag == DW_TAG_inlined_subroutine)
			add_ranges_of(index, unit->split, calls, &entry);
		else if (tag == DW_TAG_lexical_block || tag == DW_TAG_try_block ||
			 tag == DW_TAG_catch_block)
			add_inlined_calls(index, unit, calls, &entry, depth + 1);
	} while (--index->budget >= 0 && dwarf_siblingof(&entry, &entry) == 0);
}

static const struct usp_dwarf_ranges *calls_in(struct usp_dwarf_index *index,
					       const struct unit *unit, Dwarf_Die *caller)
{
	struct usp_map_entry *known = usp_map_put(&index->inlined_calls, (uintptr_t)caller->addr);
	if (!known->pointer) {
		known->pointer = usp_zalloc(1, sizeof(struct usp_dwarf_ranges));
		add_inlined_calls(index, unit, known->pointer, caller, 0);
		sort_ranges(known->pointer);
	}
	return known->pointer;
}

bool usp_dwarf_index_find(struct usp_dwarf_index *index, uint64_t elf_vaddr,
			  struct usp_dwarf_scopes *ret)
{
	if (!find_unit(index, elf_vaddr, &ret->unit))
		return false;
	const struct unit *unit = read_unit(index, &ret->unit);
	const struct usp_dwarf_ranges *ranges = &unit->functions;
	Dwarf *dwarf = (unit->split ? &unit->split->image : index->image)->dwarf;
	ret->lines = unit->lines;
	for (ret->count = 0; ret->count < USP_COUNT(ret->calls) &&
			     find_entry(dwarf, ranges, elf_vaddr, &ret->calls[ret->count]);
	     ret->count++)
		ranges = calls_in(index, unit, &ret->calls[ret->count]);
	return true;
}
