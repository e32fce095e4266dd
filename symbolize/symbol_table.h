// Named ranges of addresses. Zeroed storage is an empty table.
#pragma once

#include "target/module.h"

enum {
	USP_SYMBOL_STRINGS_MAX = 1 << 29,
};

struct usp_symbol_entry {
	uint64_t addr;
	uint32_t size;
	uint32_t name_offset : 29;
	uint32_t is_local : 1, is_weak : 1;
	uint32_t is_obsolete : 1; // Of a version that is kept only for old programs.
};

struct usp_symbol_entries {
	struct usp_symbol_entry *items;
	size_t count, capacity;
};

struct usp_symbol_table {
	struct usp_symbol_entries entries;
	struct usp_buffer strings;
	// Copies of the few entries that reach past the start of a later one. Sorting finds them.
	struct usp_symbol_entries enclosing;
};

void usp_symbol_table_deinit(struct usp_symbol_table *table);
void usp_symbol_table_add(struct usp_symbol_table *table, struct usp_symbol_entry entry,
			  const char *name);
void usp_symbol_table_sort(struct usp_symbol_table *table);
// How many symbols start at or before the address.
size_t usp_symbol_table_rank(const struct usp_symbol_table *table, uint64_t addr);
// Of the innermost symbols that hold the address, the name that users know best; or NULL.
const char *usp_symbol_table_find(const struct usp_symbol_table *table, uint64_t addr);
// The same, where DWARF says that the code is that of `described`. If a linker has folded equal
// functions into one, that is the name which goes with the lines.
const char *usp_symbol_table_find_described(const struct usp_symbol_table *table, uint64_t addr,
					    const char *described);

// elf_symbols.c

// Fills an empty table with the functions of .symtab, .dynsym and MiniDebugInfo. `file` is the
// module itself or its debug file.
void usp_symbol_table_load(struct usp_symbol_table *table, const struct usp_module *module,
			   const struct usp_module *file);

// kallsyms.c

// Fills an empty table from text in the form of /proc/kallsyms.
void usp_symbol_table_load_kallsyms(struct usp_symbol_table *table, FILE *file);
