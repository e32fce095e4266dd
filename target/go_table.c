// The layouts are those of Go's runtime/symtab.go (pcHeader, moduledata, inlinedCall) and
// runtime/runtime2.go (_func).
#include "target/go_table.h"

#include "go_image.h"

enum {
	HEADER_SIZE = 72,
	INDEX_ENTRY_SIZE = 8, // A function's offset from the text, and its record's.
	RECORD_SIZE_MAX = 1024,

	RECORD_NAME = 4,
	RECORD_FRAME_SIZES = 16,
	RECORD_FILES = 20,
	RECORD_LINES = 24,
	RECORD_PC_DATA_COUNT = 28,
	RECORD_UNIT = 32,
	// From the end of the record's fixed part.
	RECORD_FLAGS_BACK = 3,
	RECORD_FUNC_DATA_COUNT_BACK = 1,
	FLAG_TOP_FRAME = 1,
	FLAG_WRITES_SP = 2,
	PC_DATA_INLINE_INDEX = 2,
	FUNC_DATA_INLINE_TREE = 3,

	MODULE_TEXT_WORD = 22,
	MODULE_FUNC_DATA_FIRST_WORD = 36, // `gofunc` lies further on with each release.
};

struct layout {
	uint8_t record_size;
	uint8_t call_size, call_name_at; // The offset of the call's site follows its name.
};

static const struct layout layout_1_18 = { 40, 20, 12 }, layout_1_20 = { 44, 16, 4 };

struct header {
	uint32_t magic;
	uint8_t padding[2], pc_unit, pointer_size;
	uint64_t function_count, file_count, text_start;
	uint64_t names, units, files, values, records; // Offsets from the header.
};

struct usp_go_table {
	const struct usp_module *module; // Or NULL.
	const struct layout *layout;
	uint8_t *bytes;
	struct usp_cursor names, units, files, values, records;
	uint64_t function_count, text_start;
	uint64_t func_data_base; // Or 0.
	uint8_t pc_unit;
};

static bool tail_at(struct usp_cursor cur, uint64_t offset, struct usp_cursor *ret)
{
	*ret = cur;
	return usp_cursor_skip(ret, offset);
}

static const char *text_at(struct usp_cursor cur, uint64_t offset)
{
	const char *text;
	return usp_cursor_skip(&cur, offset) && usp_cursor_text(&cur, &text) ? text : NULL;
}

static bool parse(struct usp_go_table *table, size_t size)
{
	struct usp_cursor all = usp_cursor_of(table->bytes, size), cur = all;
	struct header header;
	if (!usp_cursor_copy(&cur, &header, HEADER_SIZE) ||
	    (header.magic != USP_GO_MAGIC_1_18 && header.magic != USP_GO_MAGIC_1_20))
		return false;
	table->layout = header.magic == USP_GO_MAGIC_1_18 ? &layout_1_18 : &layout_1_20;
	table->function_count = header.function_count;
	table->pc_unit = header.pc_unit;
	if (!table->text_start)
		table->text_start = header.text_start;
	return table->text_start && tail_at(all, header.names, &table->names) &&
	       tail_at(all, header.units, &table->units) &&
	       tail_at(all, header.files, &table->files) &&
	       tail_at(all, header.values, &table->values) &&
	       tail_at(all, header.records, &table->records) &&
	       header.function_count < usp_cursor_left(&table->records) / INDEX_ENTRY_SIZE;
}

// Takes over `bytes`.
static struct usp_go_table *create(void *bytes, size_t size, uint64_t text_start)
{
	struct usp_go_table *table = usp_zalloc(1, sizeof(*table));
	table->bytes = bytes;
	table->text_start = text_start;
	if (parse(table, size))
		return table;
	usp_go_table_destroy(table);
	return NULL;
}

struct usp_go_table *usp_go_table_create_from(const void *bytes, size_t size, uint64_t text_start)
{
	return size ? create(memcpy(usp_alloc(size), bytes, size), size, text_start) : NULL;
}

void usp_go_table_destroy(struct usp_go_table *table)
{
	if (table)
		free(table->bytes);
	free(table);
}

static uint64_t start_of(const struct usp_go_table *table, uint64_t index)
{
	uint32_t offset = 0;
	usp_cursor_u32_at(table->records, index * INDEX_ENTRY_SIZE, &offset);
	return table->text_start + offset;
}

static bool function_at(const struct usp_go_table *table, uint64_t index,
			struct usp_go_function *ret)
{
	uint32_t record_offset, name_offset;
	uint8_t flags;
	if (!usp_cursor_u32_at(table->records, index * INDEX_ENTRY_SIZE + 4, &record_offset) ||
	    !tail_at(table->records, record_offset, &ret->record) ||
	    !usp_cursor_u32_at(ret->record, RECORD_NAME, &name_offset) ||
	    !usp_cursor_u8_at(ret->record, table->layout->record_size - RECORD_FLAGS_BACK, &flags))
		return false;
	ret->start = start_of(table, index);
	ret->end = start_of(table, index + 1);
	ret->name = text_at(table->names, name_offset);
	ret->is_top_frame = flags & FLAG_TOP_FRAME;
	ret->writes_sp = flags & FLAG_WRITES_SP;
	return ret->name;
}

// Runs one of a function's tables, which are pairs of a change of value and a step of pc.
static bool value_at(const struct usp_go_table *table, const struct usp_go_function *function,
		     size_t field, uint64_t elf_vaddr, uint32_t *ret)
{
	uint32_t offset, value = UINT32_MAX;
	struct usp_cursor cur;
	if (!usp_cursor_u32_at(function->record, field, &offset) || !offset ||
	    !tail_at(table->values, offset, &cur))
		return false;
	uint64_t change, step;
	for (uint64_t pc = function->start; pc < function->end;) {
		if (!usp_cursor_uleb(&cur, &change) || (!change && pc != function->start) ||
		    !usp_cursor_uleb(&cur, &step))
			return false;
		value += -(change & 1) ^ change >> 1;
		pc += step * table->pc_unit;
		if (elf_vaddr < pc) {
			*ret = value;
			return value <= INT32_MAX;
		}
	}
	return false;
}

bool usp_go_table_frame_size(const struct usp_go_table *table,
			     const struct usp_go_function *function, uint64_t elf_vaddr,
			     uint32_t *ret)
{
	return value_at(table, function, RECORD_FRAME_SIZES, elf_vaddr, ret);
}

bool usp_go_table_find(const struct usp_go_table *table, uint64_t elf_vaddr,
		       struct usp_go_function *ret)
{
	uint64_t low = 0, high = table->function_count;
	if (elf_vaddr < start_of(table, low) || elf_vaddr >= start_of(table, high))
		return false;
	while (high - low > 1) {
		uint64_t middle = low + (high - low) / 2;
		*(start_of(table, middle) <= elf_vaddr ? &low : &high) = middle;
	}
	// Padding and linked C code lie between functions, but outside their frame sizes.
	uint32_t size;
	return function_at(table, low, ret) &&
	       usp_go_table_frame_size(table, ret, elf_vaddr, &size);
}

struct inlined_call {
	const char *name;
	uint64_t site; // An address whose line is that of the call.
};

static bool inline_tree(const struct usp_go_table *table, const struct usp_go_function *function,
			uint32_t *offset_ret)
{
	size_t fixed_size = table->layout->record_size;
	uint32_t pc_data_count;
	uint8_t func_data_count;
	return usp_cursor_u32_at(function->record, RECORD_PC_DATA_COUNT, &pc_data_count) &&
	       pc_data_count > PC_DATA_INLINE_INDEX &&
	       usp_cursor_u8_at(function->record, fixed_size - RECORD_FUNC_DATA_COUNT_BACK,
				&func_data_count) &&
	       func_data_count > FUNC_DATA_INLINE_TREE &&
	       usp_cursor_u32_at(function->record,
				 fixed_size + 4 * ((uint64_t)pc_data_count + FUNC_DATA_INLINE_TREE),
				 offset_ret) &&
	       *offset_ret != UINT32_MAX;
}

static bool read_inlined_call(const struct usp_go_table *table,
			      const struct usp_go_function *function, uint64_t tree, uint64_t index,
			      struct inlined_call *ret)
{
	const struct layout *layout = table->layout;
	uint32_t fields[2];
	uint8_t before_name = 0;
	if (usp_module_read(table->module, tree + index * layout->call_size + layout->call_name_at,
			    fields, sizeof(fields)) != sizeof(fields) ||
	    (fields[0] && !usp_cursor_u8_at(table->names, fields[0] - 1, &before_name)) ||
	    before_name)
		return false;
	ret->name = text_at(table->names, fields[0]);
	ret->site = function->start + fields[1];
	return ret->name && ret->site < function->end;
}

static bool is_func_data_base(const struct usp_go_table *table, uint64_t base)
{
	enum { PROOFS = 24 };
	unsigned proofs = 0, doubts = 0;
	for (uint64_t i = 0; i < table->function_count && proofs < PROOFS; i++) {
		struct usp_go_function function;
		struct inlined_call call;
		uint32_t tree;
		if (!function_at(table, i, &function) || !inline_tree(table, &function, &tree))
			continue;
		if (!read_inlined_call(table, &function, base + tree, 0, &call))
			return false;
		// The table's first name may be an inlined one, but zeroes would read as it too.
		if (call.name != text_at(table->names, 0))
			proofs++;
		else if (++doubts > PROOFS)
			return false;
	}
	return true;
}

// The table has no size of its own, but its last function's record comes last.
static uint64_t table_size(const struct usp_module *module, const struct usp_go_image *image)
{
	struct header header;
	uint32_t last_record;
	if (usp_module_read(module, image->table_elf_vaddr, &header, HEADER_SIZE) != HEADER_SIZE ||
	    usp_module_read(module,
			    image->table_elf_vaddr + header.records +
				    header.function_count * INDEX_ENTRY_SIZE - sizeof(last_record),
			    &last_record, sizeof(last_record)) != sizeof(last_record))
		return 0;
	return USP_MIN(header.records + last_record + RECORD_SIZE_MAX, image->table_size);
}

struct usp_go_table *usp_go_table_create(const struct usp_module *module)
{
	struct usp_go_image image;
	size_t size = usp_go_image_find(module, &image) ? table_size(module, &image) : 0;
	if (!size)
		return NULL;
	void *bytes = usp_alloc(size);
	size = usp_module_read(module, image.table_elf_vaddr, bytes, size);
	struct usp_go_table *table = create(bytes, size, image.module_data[MODULE_TEXT_WORD]);
	if (!table)
		return NULL;
	table->module = module;
	for (size_t i = MODULE_FUNC_DATA_FIRST_WORD;
	     i < USP_GO_MODULE_WORDS && !table->func_data_base; i++) {
		if (is_func_data_base(table, image.module_data[i]))
			table->func_data_base = image.module_data[i];
	}
	return table;
}

static struct usp_go_line line_at(const struct usp_go_table *table,
				  const struct usp_go_function *function, uint64_t elf_vaddr,
				  const char *name)
{
	uint32_t unit, file, name_offset, line;
	const char *path = NULL;
	if (usp_cursor_u32_at(function->record, RECORD_UNIT, &unit) &&
	    value_at(table, function, RECORD_FILES, elf_vaddr, &file) &&
	    usp_cursor_u32_at(table->units, 4 * ((uint64_t)unit + file), &name_offset))
		path = text_at(table->files, name_offset);
	if (!value_at(table, function, RECORD_LINES, elf_vaddr, &line))
		line = 0;
	return (struct usp_go_line){ name, path ? path : "", line };
}

size_t usp_go_table_lines(const struct usp_go_table *table, const struct usp_go_function *function,
			  uint64_t elf_vaddr, struct usp_go_line *lines, size_t capacity)
{
	size_t count = 0, index_field = table->layout->record_size + 4 * PC_DATA_INLINE_INDEX;
	uint32_t tree, index;
	struct inlined_call call;
	if (!capacity)
		return 0;
	if (table->func_data_base && inline_tree(table, function, &tree)) {
		while (count < capacity - 1 &&
		       value_at(table, function, index_field, elf_vaddr, &index) &&
		       read_inlined_call(table, function, table->func_data_base + tree, index,
					 &call)) {
			lines[count++] = line_at(table, function, elf_vaddr, call.name);
			elf_vaddr = call.site;
		}
	}
	lines[count++] = line_at(table, function, elf_vaddr, function->name);
	return count;
}
