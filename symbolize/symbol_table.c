#include "symbol_table.h"

#include "demangle.h"

#include "base/sort.h"

enum {
	// How far back a lookup goes for a symbol that encloses later ones, or for aliases.
	MAX_LOOK_BACK = 256,
};

void usp_symbol_table_deinit(struct usp_symbol_table *table)
{
	free(table->entries.items);
	free(table->enclosing.items);
	usp_buffer_deinit(&table->strings);
	*table = (struct usp_symbol_table){ 0 };
}

void usp_symbol_table_add(struct usp_symbol_table *table, struct usp_symbol_entry entry,
			  const char *name)
{
	if (table->strings.size >= USP_SYMBOL_STRINGS_MAX)
		return;
	entry.name_offset = table->strings.size;
	*usp_vector_add(&table->entries) = entry;
	usp_buffer_append(&table->strings, name, strlen(name) + 1);
}

void usp_symbol_table_sort(struct usp_symbol_table *table)
{
	_Static_assert(sizeof(*table->entries.items) == USP_SORT_ITEM_SIZE, "sorted by key");
	usp_sort_by_key(table->entries.items, table->entries.count);
	const struct usp_symbol_entry *entries = table->entries.items;
	table->enclosing.count = 0;
	for (size_t i = 0, later = 0; i < table->entries.count; i++) {
		while (later < table->entries.count && entries[later].addr <= entries[i].addr)
			later++;
		if (later < table->entries.count &&
		    entries[later].addr - entries[i].addr < entries[i].size)
			*usp_vector_add(&table->enclosing) = entries[i];
	}
}

static const char *name_of(const struct usp_symbol_table *table,
			   const struct usp_symbol_entry *entry)
{
	return (const char *)table->strings.data + entry->name_offset;
}

static bool is_spelling_of(const char *name, const char *described)
{
	return described && usp_starts_with(name, described) &&
	       strchr(".@", name[strlen(described)]);
}

// Lower is better known: "free" before "cfree", "__libc_free" and "__GI___libc_free". C libraries
// describe a function under its most private name, but a mangled name is never such an alias.
static uint64_t obscurity(const struct usp_symbol_entry *entry, const char *name,
			  const char *described)
{
	bool is_described = is_spelling_of(name, described);
	const char *version = strchr(name, '@'); // In .symtab, "@@" marks the current one.
	uint64_t rank = !(is_described && usp_is_mangled(name));
	rank = rank << 1 | entry->is_local;
	rank = rank << 1 | (entry->is_obsolete || (version && version[1] != '@'));
	rank = rank << 1 | usp_starts_with(name, "__GI_"); // glibc's aliases for its own use.
	// The vDSO's alias "clock_gettime" is also the name of its caller in the C library.
	rank = rank << 1 | !usp_starts_with(name, "__vdso_");
	rank = rank << 8 | (uint8_t)strspn(name, "_");
	rank = rank << 1 | entry->is_weak;
	rank = rank << 1 | !is_described;
	return rank << 32 | strcspn(name, "@");
}

static bool is_better_known(const struct usp_symbol_table *table, const struct usp_symbol_entry *a,
			    const struct usp_symbol_entry *b, const char *described)
{
	const char *a_name = name_of(table, a), *b_name = name_of(table, b);
	uint64_t a_rank = obscurity(a, a_name, described), b_rank = obscurity(b, b_name, described);
	return a_rank != b_rank ? a_rank < b_rank : strcmp(a_name, b_name) < 0;
}

size_t usp_symbol_table_rank(const struct usp_symbol_table *table, uint64_t addr)
{
	return usp_vector_count_up_to(&table->entries, addr);
}

static const struct usp_symbol_entry *find_in(const struct usp_symbol_table *table,
					      const struct usp_symbol_entries *entries,
					      uint64_t addr, const char *described)
{
	const struct usp_symbol_entry *best = NULL;
	size_t rank = usp_vector_count_up_to(entries, addr);
	for (size_t i = rank; i-- > 0 && rank - i <= MAX_LOOK_BACK;) {
		const struct usp_symbol_entry *entry = &entries->items[i];
		if (i + 1 < rank && entry->addr != entry[1].addr &&
		    (best || entries != &table->enclosing))
			break;
		if (addr - entry->addr < entry->size && *name_of(table, entry) &&
		    (!best || is_better_known(table, entry, best, described)))
			best = entry;
	}
	return best;
}

const char *usp_symbol_table_find(const struct usp_symbol_table *table, uint64_t addr)
{
	return usp_symbol_table_find_described(table, addr, NULL);
}

const char *usp_symbol_table_find_described(const struct usp_symbol_table *table, uint64_t addr,
					    const char *described)
{
	const struct usp_symbol_entry *best = find_in(table, &table->entries, addr, described);
	if (!best)
		best = find_in(table, &table->enclosing, addr, described);
	return best ? name_of(table, best) : NULL;
}
