// Interpreted functions, copied out of a target while they are known to exist.
#pragma once

#include "base/language.h"
#include "base/util.h"

// Immutable. Equal contents give the same pointer, which lasts as long as the table.
struct usp_code {
	uint64_t id; // From 1, and never reused, so it can key a cache.
	enum usp_language language;
	uint32_t first_line; // Or 0.
	const char *name; // As it is to be shown, in UTF-8: "Cart.total".
	const char *file; // Or "".
	// Whatever else the runtime wants to keep with it, such as a line table. Aligned to 8.
	const void *extra;
	size_t extra_size;
};

// One for a process and its forks. Any thread may use it; its lock is held for microseconds.
// Nothing leaves it. Once it is full the process gets another, and it goes with its last sample.
struct usp_code_table;

struct usp_code_table *usp_code_table_create(void);
struct usp_code_table *usp_code_table_ref(struct usp_code_table *table);
void usp_code_table_unref(struct usp_code_table *table);
// The limit is lower while all tables together are large.
bool usp_code_table_is_full(const struct usp_code_table *table);
// False if none is.
bool usp_code_tables_may_be_full(void);
// Copies all of `wanted` but its id. NULL, with a notice, if the table is far past its limit.
const struct usp_code *usp_code_intern(struct usp_code_table *table, const struct usp_code *wanted);
// The same for a label's value, such as a thread's name.
const char *usp_code_intern_text(struct usp_code_table *table, const char *text);
