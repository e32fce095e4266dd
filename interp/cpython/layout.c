#include "layout.h"

#include "base/cursor.h"

enum {
	FIELD_COUNT = sizeof(struct usp_py_layout) / sizeof(int32_t),
	DESCRIPTION_MAX = 2048,
	OFFSET_MAX = 1 << 20,
};

const struct usp_py_table usp_py_tables[] = {
#include "layouts/all.inc"
};
const size_t usp_py_table_count = USP_COUNT(usp_py_tables);

static size_t end_of(const int32_t *offsets, size_t count)
{
	int32_t last = 0;
	for (size_t i = 0; i < count; i++)
		last = USP_MAX(last, offsets[i]);
	return last + sizeof(uint64_t);
}

size_t usp_py_thread_size(const struct usp_py_layout *layout)
{
	const int32_t offsets[] = {
		layout->thread_next,	layout->thread_interp,	   layout->thread_frame,
		layout->thread_cframe,	layout->thread_base_frame, layout->thread_chunk,
		layout->thread_pthread, layout->thread_tid,
	};
	return end_of(offsets, USP_COUNT(offsets));
}

size_t usp_py_frame_size(const struct usp_py_layout *layout)
{
	const int32_t offsets[] = {
		layout->frame_previous,	 layout->frame_code,	    layout->frame_position,
		layout->frame_is_entry,	 layout->frame_owner,	    layout->frame_tlbc_index,
		layout->frame_generator, layout->frame_saved_stack,
	};
	return end_of(offsets, USP_COUNT(offsets));
}

// Whether each field lies within the part of its struct that gets copied.
static bool is_bounded(const struct usp_py_layout *layout)
{
	const int32_t code[] = {
		layout->object_type, layout->object_length,   layout->code_name, layout->code_file,
		layout->code_lines,  layout->code_first_line, layout->code_tlbc,
	};
	const int32_t string[] = { layout->object_length, layout->string_state };
	return usp_py_thread_size(layout) <= USP_PY_STRUCT_MAX &&
	       usp_py_frame_size(layout) <= USP_PY_STRUCT_MAX &&
	       end_of(code, USP_COUNT(code)) <= (size_t)layout->code_size &&
	       layout->code_size <= USP_PY_STRUCT_MAX &&
	       end_of(string, USP_COUNT(string)) <= (size_t)layout->string_ascii_size &&
	       layout->string_ascii_size <= layout->string_compact_size &&
	       layout->object_length < layout->bytes_data &&
	       layout->bytes_data <= USP_PY_STRUCT_MAX;
}

bool usp_py_layout_load(const struct usp_py_table *table, const struct usp_module *module,
			uint64_t elf_vaddr, struct usp_py_layout *ret)
{
	uint8_t bytes[DESCRIPTION_MAX];
	struct usp_cursor description =
		usp_cursor_of(bytes, usp_module_read(module, elf_vaddr, bytes, sizeof(bytes)));
	int32_t values[FIELD_COUNT], places[FIELD_COUNT];
	memcpy(values, &table->headers, sizeof(values));
	memcpy(places, &table->described, sizeof(places));
	for (size_t i = 0; i < FIELD_COUNT; i++) {
		uint64_t value;
		if (!places[i])
			continue;
		if (!usp_cursor_u64_at(description, places[i], &value) || value > OFFSET_MAX)
			return false;
		values[i] = value;
	}
	memcpy(ret, values, sizeof(values));
	// co_version is not described, and can be done without.
	if (ret->code_size != table->headers.code_size)
		ret->code_version = 0;
	return is_bounded(ret) && ret->string_size == table->headers.string_size;
}
