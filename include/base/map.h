// A hash map from any 64-bit key to a number or a pointer. Zeroed storage is an empty one.
#pragma once

#include "base/util.h"

struct usp_map_entry {
	uint64_t key;
	union {
		uint64_t number;
		void *pointer;
	};
	bool used;
};

struct usp_map {
	struct usp_map_entry *entries;
	size_t count, capacity;
};

void usp_map_deinit(struct usp_map *map);
// Empties it, and keeps its memory.
void usp_map_clear(struct usp_map *map);
// NULL if absent. An entry's address lasts until the next put or remove.
struct usp_map_entry *usp_map_find(const struct usp_map *map, uint64_t key);
// The key's entry; a new one has the value 0.
struct usp_map_entry *usp_map_put(struct usp_map *map, uint64_t key);
void usp_map_remove(struct usp_map *map, uint64_t key);
// The first entry after `entry`, or the very first for NULL.
struct usp_map_entry *usp_map_next(const struct usp_map *map, struct usp_map_entry *entry);

static inline void *usp_map_pointer(const struct usp_map *map, uint64_t key)
{
	struct usp_map_entry *entry = usp_map_find(map, key);
	return entry ? entry->pointer : NULL;
}

static inline size_t usp_map_memory(const struct usp_map *map)
{
	return map->capacity * sizeof(*map->entries);
}

// The body must not put or remove.
#define usp_map_each(entry, map) \
	for (struct usp_map_entry * (entry) = usp_map_next(map, NULL); (entry); \
	     (entry) = usp_map_next(map, entry))
