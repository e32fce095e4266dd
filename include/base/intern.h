// Gives each distinct run of bytes an id: 0, 1, 2 and so on. Zeroed storage is an empty table.
// A struct used as a key must have no padding.
#pragma once

#include "base/arena.h"
#include "base/buffer.h"

struct usp_interned {
	const void *bytes; // Aligned to 8, followed by a NUL, and never moved.
	uint32_t size, hash;
};

struct usp_intern {
	struct usp_arena arena;
	USP_VECTOR(struct usp_interned) entries;
	uint32_t *slots; // An id plus one, or 0.
	size_t slot_count;
};

void usp_intern_deinit(struct usp_intern *table);
// The bytes were new if the id equals the count before the call.
uint32_t usp_intern_add(struct usp_intern *table, const void *bytes, size_t size);
bool usp_intern_find(const struct usp_intern *table, const void *bytes, size_t size, uint32_t *ret);
// Fills an empty table without copying. The bytes in `from` may have been changed in place, so ids
// can differ. Afterwards `from` takes no more, and its bytes last as long as `to`.
void usp_intern_move(struct usp_intern *to, struct usp_intern *from);

static inline uint32_t usp_intern_add_text(struct usp_intern *table, const char *text)
{
	return usp_intern_add(table, text, strlen(text));
}

static inline uint32_t usp_intern_count(const struct usp_intern *table)
{
	return table->entries.count;
}

static inline size_t usp_intern_memory(const struct usp_intern *table)
{
	return table->arena.total_size + usp_vector_memory(&table->entries) +
	       table->slot_count * sizeof(*table->slots);
}

static inline const void *usp_intern_bytes(const struct usp_intern *table, uint32_t id)
{
	return table->entries.items[id].bytes;
}

static inline size_t usp_intern_size(const struct usp_intern *table, uint32_t id)
{
	return table->entries.items[id].size;
}
