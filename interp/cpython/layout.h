// Where one build of CPython keeps what is read of it.
#pragma once

#include "target/module.h"

enum {
	// No field of a thread state, frame, code object or string is read from beyond this.
	USP_PY_STRUCT_MAX = 320
};

// Byte offsets unless named otherwise; 0 for what a version lacks. tools/layouts/cpython.py says
// which member of which struct each one is.
struct usp_py_layout {
	int32_t runtime_interpreters;
	int32_t interp_next, interp_threads, interp_modules;

	int32_t thread_next, thread_interp, thread_frame, thread_cframe, thread_base_frame;
	int32_t thread_root_cframe, thread_chunk, thread_pthread, thread_tid;
	int32_t cframe_previous, cframe_frame;

	int32_t frame_previous, frame_code, frame_position, frame_is_entry, frame_owner;
	int32_t frame_tlbc_index, frame_generator, frame_saved_stack, frame_object_size;
	int32_t first_entry_owner; // The least value of `owner` that marks an entry frame.

	int32_t code_name, code_file, code_lines, code_first_line, code_version, code_tlbc;
	int32_t code_size; // From 3.11, the bytecode follows.
	int32_t tlbc_entries;

	int32_t object_type, object_length, bytes_data;
	int32_t string_state, string_ascii_size, string_compact_size, string_size;
	int32_t string_kind_bit, string_compact_bit, string_ascii_bit;

	int32_t type_basic_size, type_flags, type_dict_offset, type_shared_keys;
	int32_t managed_dict_flag, inline_values_flag;
	int32_t managed_dict, managed_values; // Negative: they come before the object.
	int32_t dict_keys, dict_values, values_items;
	int32_t keys_slots, keys_log2_index_size, keys_kind, keys_count, keys_indices;
};

struct usp_py_table {
	unsigned minor;
	bool free_threaded;
	uint16_t machine;
	struct usp_py_layout headers;
	struct usp_py_layout described; // Where _Py_DebugOffsets has each number, or 0.
};

extern const struct usp_py_table usp_py_tables[];
extern const size_t usp_py_table_count;

// How much of a struct must be read to have the fields above.
size_t usp_py_thread_size(const struct usp_py_layout *layout);
size_t usp_py_frame_size(const struct usp_py_layout *layout);

// Fills in a table from the _Py_DebugOffsets at `elf_vaddr`, where the version has them.
// False if the result cannot be right.
bool usp_py_layout_load(const struct usp_py_table *table, const struct usp_module *module,
			uint64_t elf_vaddr, struct usp_py_layout *ret);

// Fields of a struct that was copied whole.
static inline uint64_t usp_py_u64(const void *copy, int32_t offset)
{
	uint64_t value;
	memcpy(&value, (const uint8_t *)copy + offset, sizeof(value));
	return value;
}

static inline uint32_t usp_py_u32(const void *copy, int32_t offset)
{
	uint32_t value;
	memcpy(&value, (const uint8_t *)copy + offset, sizeof(value));
	return value;
}
