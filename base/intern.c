#include "base/intern.h"

#include "base/hash.h"

#include <assert.h>

void usp_intern_deinit(struct usp_intern *table)
{
	usp_arena_deinit(&table->arena);
	free(table->entries.items);
	free(table->slots);
	*table = (struct usp_intern){ 0 };
}

static uint32_t *probe(const struct usp_intern *table, const void *bytes, size_t size,
		       uint32_t hash)
{
	size_t mask = table->slot_count - 1;
	for (size_t slot = hash & mask;; slot = (slot + 1) & mask) {
		if (!table->slots[slot])
			return &table->slots[slot];
		const struct usp_interned *entry = &table->entries.items[table->slots[slot] - 1];
		if (entry->hash == hash && entry->size == size &&
		    (!size || memcmp(entry->bytes, bytes, size) == 0))
			return &table->slots[slot];
	}
}

static void grow(struct usp_intern *table)
{
	free(table->slots);
	table->slot_count = table->slot_count ? table->slot_count * 2 : 16;
	table->slots = usp_zalloc(table->slot_count, sizeof(*table->slots));
	for (uint32_t id = 0; id < table->entries.count; id++) {
		const struct usp_interned *entry = &table->entries.items[id];
		*probe(table, entry->bytes, entry->size, entry->hash) = id + 1;
	}
}

static inline uint32_t add(struct usp_intern *table, const void *bytes, size_t size, bool copies)
{
	if (table->entries.count * 2 >= table->slot_count)
		grow(table);
	uint32_t hash = usp_hash_bytes(bytes, size);
	uint32_t *slot = probe(table, bytes, size, hash);
	if (!*slot) {
		*usp_vector_add(&table->entries) = (struct usp_interned){
			.bytes = copies ? usp_arena_copy(&table->arena, bytes, size) : bytes,
			.size = size,
			.hash = hash,
		};
		*slot = table->entries.count;
	}
	return *slot - 1;
}

uint32_t usp_intern_add(struct usp_intern *table, const void *bytes, size_t size)
{
	return add(table, bytes, size, true);
}

void usp_intern_move(struct usp_intern *to, struct usp_intern *from)
{
	assert(!to->entries.count);
	to->arena = from->arena;
	from->arena = (struct usp_arena){ 0 };
	usp_vector_each (entry, &from->entries)
		add(to, entry->bytes, entry->size, false);
}

bool usp_intern_find(const struct usp_intern *table, const void *bytes, size_t size, uint32_t *ret)
{
	if (!table->slot_count)
		return false;
	uint32_t slot = *probe(table, bytes, size, usp_hash_bytes(bytes, size));
	*ret = slot - 1;
	return slot != 0;
}
