#include "base/map.h"

#include "base/hash.h"

void usp_map_deinit(struct usp_map *map)
{
	free(map->entries);
	*map = (struct usp_map){ 0 };
}

static struct usp_map_entry *probe(const struct usp_map *map, uint64_t key)
{
	size_t mask = map->capacity - 1, slot = usp_hash_u64(key) & mask;
	while (map->entries[slot].used && map->entries[slot].key != key)
		slot = (slot + 1) & mask;
	return &map->entries[slot];
}

struct usp_map_entry *usp_map_find(const struct usp_map *map, uint64_t key)
{
	if (!map->count)
		return NULL;
	struct usp_map_entry *entry = probe(map, key);
	return entry->used ? entry : NULL;
}

static void grow(struct usp_map *map)
{
	struct usp_map old = *map;
	map->capacity = old.capacity ? old.capacity * 2 : 16;
	map->entries = usp_zalloc(map->capacity, sizeof(*map->entries));
	usp_map_each (entry, &old)
		*probe(map, entry->key) = *entry;
	free(old.entries);
}

struct usp_map_entry *usp_map_put(struct usp_map *map, uint64_t key)
{
	if ((map->count + 1) * 4 > map->capacity * 3)
		grow(map);
	struct usp_map_entry *entry = probe(map, key);
	if (!entry->used) {
		*entry = (struct usp_map_entry){ .key = key, .used = true };
		map->count++;
	}
	return entry;
}

void usp_map_remove(struct usp_map *map, uint64_t key)
{
	struct usp_map_entry *entry = usp_map_find(map, key);
	if (!entry)
		return;
	// Close the hole with each later entry of the run that a probe would no longer reach.
	size_t mask = map->capacity - 1, hole = entry - map->entries;
	for (size_t slot = (hole + 1) & mask; map->entries[slot].used; slot = (slot + 1) & mask) {
		size_t home = usp_hash_u64(map->entries[slot].key) & mask;
		if (((slot - home) & mask) >= ((slot - hole) & mask)) {
			map->entries[hole] = map->entries[slot];
			hole = slot;
		}
	}
	map->entries[hole].used = false;
	map->count--;
}

struct usp_map_entry *usp_map_next(const struct usp_map *map, struct usp_map_entry *entry)
{
	for (size_t slot = entry ? entry - map->entries + 1 : 0; slot < map->capacity; slot++)
		if (map->entries[slot].used)
			return &map->entries[slot];
	return NULL;
}

void usp_map_clear(struct usp_map *map)
{
	if (map->count)
		memset(map->entries, 0, usp_map_memory(map));
	map->count = 0;
}
