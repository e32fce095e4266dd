// The kernel's list of symbols gives no sizes, but it leaves no function out.
#include "symbol_table.h"

enum {
	// Past this, the gap after a symbol is the space between two kernel modules.
	MAX_FUNCTION_SIZE = 256 << 10,
};

static bool names_code(char type, const char *name)
{
	return type && strchr("tTwW", type) && strcmp(name, "_etext") != 0 &&
	       strcmp(name, "_einittext") != 0;
}

void usp_symbol_table_load_kallsyms(struct usp_symbol_table *table, FILE *file)
{
	USP_CLEANUP(usp_freep) char *line = NULL;
	size_t capacity = 0;
	// "ffffffffc0a01010 t ext4_fill_super\t[ext4]"
	while (getline(&line, &capacity, file) > 0) {
		char *rest;
		struct usp_symbol_entry entry = { .addr = strtoull(line, &rest, 16) };
		if (!entry.addr || strnlen(rest, 3) < 3)
			continue;
		char type = rest[1], *name = rest + 3;
		name[strcspn(name, "\t\n")] = '\0';
		// Bounds of sections share their addresses with functions.
		entry.is_obsolete = usp_ends_with(name, "_start") || usp_ends_with(name, "_end");
		// What is not code stays, with no name, to end the function before it.
		usp_symbol_table_add(table, entry, names_code(type, name) ? name : "");
	}
	usp_symbol_table_sort(table);
	uint64_t end = UINT64_MAX;
	for (size_t i = table->entries.count; i-- > 0;) {
		struct usp_symbol_entry *entry = &table->entries.items[i];
		if (i + 1 < table->entries.count && entry[1].addr != entry->addr)
			end = entry[1].addr;
		entry->size = USP_MIN(end - entry->addr, MAX_FUNCTION_SIZE);
	}
}
