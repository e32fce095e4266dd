#include "target/space.h"

static struct usp_space *space_alloc(size_t capacity)
{
	struct usp_space *space = usp_alloc(sizeof(*space) + capacity * sizeof(struct usp_mapping));
	atomic_init(&space->refs, 1);
	space->count = 0;
	return space;
}

struct usp_space *usp_space_create(void)
{
	return space_alloc(0);
}

struct usp_space *usp_space_ref(struct usp_space *space)
{
	space->refs++;
	return space;
}

void usp_space_unref(struct usp_space *space)
{
	if (!space || --space->refs)
		return;
	for (size_t i = 0; i < space->count; i++)
		if (space->mappings[i].module)
			usp_module_unref(space->mappings[i].module);
	free(space);
}

// Appends the part of `mapping` that lies between `start` and `end`.
static void append(struct usp_space *space, const struct usp_mapping *mapping, uint64_t start,
		   uint64_t end)
{
	start = USP_MAX(start, mapping->start);
	end = USP_MIN(end, mapping->end);
	if (start >= end)
		return;
	struct usp_mapping *part = &space->mappings[space->count];
	// A JIT maps its code page by page.
	if (space->count && !mapping->module && !part[-1].module && part[-1].end == start) {
		part[-1].end = end;
		return;
	}
	*part = *mapping;
	part->file_off += start - mapping->start;
	part->start = start;
	part->end = end;
	if (part->module)
		usp_module_ref(part->module);
	space->count++;
}

struct usp_space *usp_space_with(const struct usp_space *space, const struct usp_mapping *mapping)
{
	const struct usp_mapping *old = usp_space_find(space, mapping->start);
	if (mapping->start >= mapping->end ||
	    (old && old->end >= mapping->end && old->module == mapping->module &&
	     (!old->module || old->bias == mapping->bias)))
		return NULL;
	struct usp_space *next = space_alloc(space->count + 2);
	for (size_t i = 0; i < space->count; i++)
		append(next, &space->mappings[i], 0, mapping->start);
	append(next, mapping, 0, UINT64_MAX);
	for (size_t i = 0; i < space->count; i++)
		append(next, &space->mappings[i], mapping->end, UINT64_MAX);
	return next;
}

const struct usp_mapping *usp_space_find(const struct usp_space *space, uint64_t target_addr)
{
	size_t low = 0, high = space->count;
	while (low < high) {
		size_t middle = low + (high - low) / 2;
		const struct usp_mapping *mapping = &space->mappings[middle];
		if (target_addr < mapping->start)
			high = middle;
		else if (target_addr >= mapping->end)
			low = middle + 1;
		else
			return mapping;
	}
	return NULL;
}
