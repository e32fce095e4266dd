// The table of functions that every Go program carries, stripped or not (`pclntab`, Go 1.18 on).
#pragma once

#include "base/cursor.h"
#include "target/module.h"

// Immutable, and usable from any thread. Its strings last as long as it does.
struct usp_go_table;

struct usp_go_function {
	uint64_t start, end; // ELF addresses.
	const char *name;
	bool is_top_frame; // Go's own tracebacks end here.
	bool writes_sp; // It moves sp in ways that its frame sizes do not show.
	struct usp_cursor record; // Its entry in the table.
};

struct usp_go_line {
	const char *function;
	const char *file; // Or "".
	uint32_t line; // Or 0.
};

// NULL if the module holds no Go, which is quick to tell, or no table that can be read.
// Borrows the module for the table's life.
struct usp_go_table *usp_go_table_create(const struct usp_module *module);
// The same for a copy of a bare table, which gives no inlined calls.
struct usp_go_table *usp_go_table_create_from(const void *bytes, size_t size, uint64_t text_start);
void usp_go_table_destroy(struct usp_go_table *table);

bool usp_go_table_find(const struct usp_go_table *table, uint64_t elf_vaddr,
		       struct usp_go_function *ret);
// How far sp is below its value at the function's start.
bool usp_go_table_frame_size(const struct usp_go_table *table,
			     const struct usp_go_function *function, uint64_t elf_vaddr,
			     uint32_t *ret);
// The calls at an address, innermost first: those inlined, then `function` itself, which is always
// given if `capacity` is not 0. Returns how many. Reads the module's file.
size_t usp_go_table_lines(const struct usp_go_table *table, const struct usp_go_function *function,
			  uint64_t elf_vaddr, struct usp_go_line *lines, size_t capacity);
