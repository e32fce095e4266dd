#include "line_table.h"

#include "base/sort.h"

#include <dwarf.h>

enum {
	ROWS_PER_SPAN = 64,
	MAX_SPANS = 1 << 20,
	MAX_FILES = 1 << 20,
	MAX_LOOK_BACK = 1024,
};

struct row {
	const uint8_t *next; // The rest of the program.
	uint64_t addr;
	uint32_t file, line;
};

struct span {
	struct row first;
	uint64_t end;
};

// A run of spans with rising addresses.
struct sequence {
	uint64_t start;
	uint32_t first_span, span_count;
};

struct file_list {
	struct usp_source_file *items;
	size_t count, capacity;
};

struct usp_line_table {
	const struct usp_dwarf_image *image;
	size_t offset_size;
	uint8_t instruction_size, line_range, opcode_base;
	int8_t line_base;
	struct usp_cursor argument_counts; // Of the standard opcodes, from 1.
	const uint8_t *start, *end;
	struct file_list folders, files;
	USP_VECTOR(struct span) spans;
	USP_VECTOR(struct sequence) sequences; // Sorted.
};

static bool read_number(struct usp_cursor *cur, size_t size, uint64_t *ret)
{
	*ret = 0;
	return size <= sizeof(*ret) && usp_cursor_copy(cur, ret, size);
}

static bool read_field(const struct usp_line_table *table, struct usp_cursor *cur, uint64_t form,
		       const char **text_ret, uint64_t *number_ret)
{
	struct usp_cursor strings =
		table->image->sections[form == DW_FORM_strp ? USP_DWARF_STR : USP_DWARF_LINE_STR];
	switch (form) {
	case DW_FORM_string:
		return usp_cursor_text(cur, text_ret);
	case DW_FORM_strp:
	case DW_FORM_line_strp:
		if (!read_number(cur, table->offset_size, number_ret) ||
		    *number_ret >= usp_cursor_left(&strings))
			return false;
		*text_ret = (const char *)strings.next + *number_ret; // The image ends it.
		return true;
	case DW_FORM_udata:
		return usp_cursor_uleb(cur, number_ret);
	case DW_FORM_data1:
		return read_number(cur, 1, number_ret);
	case DW_FORM_data2:
		return read_number(cur, 2, number_ret);
	case DW_FORM_data4:
		return read_number(cur, 4, number_ret);
	case DW_FORM_data8:
		return read_number(cur, 8, number_ret);
	case DW_FORM_data16:
		return usp_cursor_skip(cur, 16);
	case DW_FORM_block:
		return usp_cursor_uleb(cur, number_ret) && usp_cursor_skip(cur, *number_ret);
	default:
		return false;
	}
}

static bool add_file(const struct usp_line_table *table, struct file_list *list, uint64_t folder,
		     const char *name)
{
	const char *folder_name =
		folder < table->folders.count ? table->folders.items[folder].name : NULL;
	*usp_vector_add(list) = (struct usp_source_file){ folder_name, name };
	return list->count < MAX_FILES;
}

// DWARF 5: the kind and form of each field, and then the entries.
static bool read_list(const struct usp_line_table *table, struct usp_cursor *cur,
		      struct file_list *list)
{
	uint64_t kinds[UINT8_MAX], forms[UINT8_MAX], count;
	uint8_t field_count;
	if (!usp_cursor_u8(cur, &field_count))
		return false;
	for (size_t i = 0; i < field_count; i++)
		if (!usp_cursor_uleb(cur, &kinds[i]) || !usp_cursor_uleb(cur, &forms[i]))
			return false;
	if (!usp_cursor_uleb(cur, &count) || count > usp_cursor_left(cur) ||
	    (count && !field_count))
		return false;
	while (count--) {
		const char *name = NULL;
		uint64_t folder = UINT64_MAX;
		for (size_t i = 0; i < field_count; i++) {
			const char *text = NULL;
			uint64_t number = 0;
			if (!read_field(table, cur, forms[i], &text, &number))
				return false;
			name = kinds[i] == DW_LNCT_path ? text : name;
			folder = kinds[i] == DW_LNCT_directory_index ? number : folder;
		}
		if (!add_file(table, list, folder, name))
			return false;
	}
	return true;
}

// Before DWARF 5, both lists count from 1 and end with an empty name.
static void read_old_lists(struct usp_line_table *table, struct usp_cursor *cur)
{
	const char *name = NULL;
	uint64_t folder = 0, ignored;
	while (add_file(table, &table->folders, 0, name) && usp_cursor_text(cur, &name) && *name)
		continue;
	name = NULL;
	while (add_file(table, &table->files, folder, name) && usp_cursor_text(cur, &name) &&
	       *name && usp_cursor_uleb(cur, &folder) && usp_cursor_uleb(cur, &ignored) &&
	       usp_cursor_uleb(cur, &ignored))
		continue;
}

// Leaves `unit` at the program.
static bool read_header(struct usp_line_table *table, struct usp_cursor section,
			struct usp_cursor *unit)
{
	struct usp_cursor header;
	uint64_t size;
	uint16_t version;
	table->offset_size = sizeof(uint32_t);
	if (read_number(&section, table->offset_size, &size) && size == UINT32_MAX) {
		table->offset_size = sizeof(uint64_t);
		read_number(&section, table->offset_size, &size);
	}
	// Skipped: the sizes of an address and a segment; operations per instruction; is_stmt.
	if (!usp_cursor_split(&section, size, unit) || !usp_cursor_u16(unit, &version) ||
	    version < 2 || version > 5 || !usp_cursor_skip(unit, version == 5 ? 2 : 0) ||
	    !read_number(unit, table->offset_size, &size) ||
	    !usp_cursor_split(unit, size, &header) ||
	    !usp_cursor_u8(&header, &table->instruction_size) ||
	    !usp_cursor_skip(&header, version >= 4 ? 2 : 1) ||
	    !usp_cursor_copy(&header, &table->line_base, 1) ||
	    !usp_cursor_u8(&header, &table->line_range) ||
	    !usp_cursor_u8(&header, &table->opcode_base) || !table->line_range ||
	    !table->opcode_base ||
	    !usp_cursor_split(&header, table->opcode_base - 1, &table->argument_counts))
		return false;
	table->start = header.next;
	table->end = unit->end;
	if (version < 5)
		read_old_lists(table, &header);
	else if (read_list(table, &header, &table->folders))
		read_list(table, &header, &table->files);
	return true;
}

enum step {
	STEP_NO_ROW,
	STEP_ROW,
	STEP_END_OF_SEQUENCE,
	STEP_STOP,
};

static enum step run_extended(struct usp_cursor *cur, struct row *row)
{
	struct usp_cursor body;
	uint64_t size;
	uint8_t opcode;
	if (!usp_cursor_uleb(cur, &size) || !usp_cursor_split(cur, size, &body) ||
	    !usp_cursor_u8(&body, &opcode) ||
	    (opcode == DW_LNE_set_address && !read_number(&body, size - 1, &row->addr)))
		return STEP_STOP;
	return opcode == DW_LNE_end_sequence ? STEP_END_OF_SEQUENCE : STEP_NO_ROW;
}

static enum step run_standard(const struct usp_line_table *table, uint8_t opcode,
			      struct usp_cursor *cur, struct row *row)
{
	uint64_t argument = 0;
	int64_t change = 0;
	uint8_t count = 0;
	bool read = true;
	if (opcode == DW_LNS_advance_line)
		read = usp_cursor_sleb(cur, &change);
	else if (opcode == DW_LNS_fixed_advance_pc)
		read = read_number(cur, sizeof(uint16_t), &argument);
	else
		for (usp_cursor_u8_at(table->argument_counts, opcode - 1, &count); read && count;
		     count--)
			read = usp_cursor_uleb(cur, &argument);

	row->line += (uint32_t)change;
	if (opcode == DW_LNS_set_file)
		row->file = argument;
	else if (opcode == DW_LNS_fixed_advance_pc)
		row->addr += argument;
	else if (opcode == DW_LNS_advance_pc)
		row->addr += argument * table->instruction_size;
	else if (opcode == DW_LNS_const_add_pc)
		row->addr += (UINT8_MAX - table->opcode_base) / table->line_range *
			     table->instruction_size;
	return !read ? STEP_STOP : opcode == DW_LNS_copy ? STEP_ROW : STEP_NO_ROW;
}

static enum step next_row(const struct usp_line_table *table, struct row *row)
{
	struct usp_cursor cur = { row->next, table->end };
	enum step step = STEP_NO_ROW;
	for (uint8_t opcode; step == STEP_NO_ROW;) {
		if (!usp_cursor_u8(&cur, &opcode)) {
			step = STEP_STOP;
		} else if (opcode >= table->opcode_base) {
			unsigned both = opcode - table->opcode_base;
			row->addr += both / table->line_range * table->instruction_size;
			row->line += table->line_base + both % table->line_range;
			step = STEP_ROW;
		} else {
			step = opcode ? run_standard(table, opcode, &cur, row)
				      : run_extended(&cur, row);
		}
	}
	row->next = cur.next;
	return step;
}

// Returns where the next sequence starts, or NULL.
static const uint8_t *index_sequence(struct usp_line_table *table, const uint8_t *program)
{
	struct row row = { .next = program, .file = 1, .line = 1 };
	enum step step = next_row(table, &row);
	bool dropped = row.addr < table->image->first_code_elf_vaddr || row.addr > INT64_MAX;
	struct sequence sequence = { .start = row.addr, .first_span = table->spans.count };
	while (step == STEP_ROW) {
		struct row first = row;
		for (size_t i = 0; i < ROWS_PER_SPAN && step == STEP_ROW; i++)
			step = next_row(table, &row);
		if (!dropped && step != STEP_STOP && first.addr < row.addr &&
		    table->spans.count < MAX_SPANS)
			*usp_vector_add(&table->spans) = (struct span){ first, row.addr };
	}
	sequence.span_count = table->spans.count - sequence.first_span;
	if (sequence.span_count)
		*usp_vector_add(&table->sequences) = sequence;
	return step == STEP_STOP ? NULL : row.next;
}

static int compare_sequences(const void *left, const void *right)
{
	const struct sequence *a = left, *b = right;
	return a->start != b->start ? USP_COMPARE(a->start, b->start)
				    : USP_COMPARE(a->first_span, b->first_span);
}

struct usp_line_table *usp_line_table_create(const struct usp_dwarf_image *image, uint64_t offset)
{
	struct usp_line_table *table = usp_zalloc(1, sizeof(*table));
	struct usp_cursor section = image->sections[USP_DWARF_LINE], program;
	table->image = image;
	if (!usp_cursor_skip(&section, offset) || !read_header(table, section, &program))
		return table;
	for (const uint8_t *next = program.next; next;)
		next = index_sequence(table, next);
	if (table->sequences.count)
		qsort(table->sequences.items, table->sequences.count, sizeof(struct sequence),
		      compare_sequences);
	return table;
}

void usp_line_table_destroy(struct usp_line_table *table)
{
	if (!table)
		return;
	free(table->folders.items);
	free(table->files.items);
	free(table->spans.items);
	free(table->sequences.items);
	free(table);
}

size_t usp_line_table_stored_size(const struct usp_line_table *table)
{
	return table->end - table->start;
}

static int compare_with_span(const void *key, const void *item)
{
	uint64_t elf_vaddr = *(const uint64_t *)key;
	const struct span *span = item;
	return elf_vaddr < span->first.addr ? -1 : elf_vaddr >= span->end;
}

static const struct span *find_span(const struct usp_line_table *table, uint64_t elf_vaddr,
				    uint32_t function_line)
{
	const struct sequence *sequences = table->sequences.items;
	const struct span *best = NULL;
	uint32_t least_distance = UINT32_MAX;
	size_t started = usp_vector_count_up_to(&table->sequences, elf_vaddr);
	for (size_t i = started; i-- > 0 && started - i <= MAX_LOOK_BACK &&
				 sequences[i].start == sequences[started - 1].start;) {
		const struct span *spans = &table->spans.items[sequences[i].first_span];
		const struct span *span = bsearch(&elf_vaddr, spans, sequences[i].span_count,
						  sizeof(*span), compare_with_span);
		// A line before the function's wraps around, and so loses to any in it.
		uint32_t distance = function_line ? spans->first.line - function_line : 0;
		if (span && distance <= least_distance) {
			best = span;
			least_distance = distance;
		}
	}
	return best;
}

bool usp_line_table_find(const struct usp_line_table *table, uint64_t elf_vaddr,
			 uint32_t function_line, uint32_t *file_ret, uint32_t *line_ret)
{
	const struct span *span = find_span(table, elf_vaddr, function_line);
	if (!span)
		return false;
	struct row row = span->first;
	size_t rows = 0;
	do {
		*file_ret = row.file;
		*line_ret = row.line;
	} while (++rows < ROWS_PER_SPAN && next_row(table, &row) == STEP_ROW &&
		 row.addr <= elf_vaddr);
	return true;
}

struct usp_source_file usp_line_table_file(const struct usp_line_table *table, uint64_t index)
{
	return index < table->files.count ? table->files.items[index]
					  : (struct usp_source_file){ 0 };
}
