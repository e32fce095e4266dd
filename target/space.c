#include "target/space.h"

#include "base/sort.h"

static struct usp_space *space_alloc(size_t capacity)
{
	struct usp_space *space = usp_alloc(sizeof(*space) + capacity * sizeof(struct usp_mapping));
	atomic_init(&space->refs, 1);
	space->count = 0;
	space->capacity = capacity;
	return space;
}

static void ref_modules(const struct usp_mapping *mappings, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (mappings[i].module)
			usp_module_ref(mappings[i].module);
}

static void unref_modules(const struct usp_mapping *mappings, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (mappings[i].module)
			usp_module_unref(mappings[i].module);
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
	unref_modules(space->mappings, space->count);
	free(space);
}

// The index of the first mapping that ends above an address.
static size_t first_ending_after(const struct usp_space *space, uint64_t target_addr)
{
	size_t started = usp_count_up_to(space->mappings, space->count, sizeof(*space->mappings),
					 target_addr);
	return started - (started && space->mappings[started - 1].end > target_addr);
}

const struct usp_mapping *usp_space_find(const struct usp_space *space, uint64_t target_addr)
{
	size_t index = first_ending_after(space, target_addr);
	const struct usp_mapping *mapping = &space->mappings[index];
	return index < space->count && mapping->start <= target_addr ? mapping : NULL;
}

bool usp_space_has_room(const struct usp_space *space, const struct usp_mapping *mapping)
{
	for (size_t i = first_ending_after(space, mapping->start);
	     i < space->count && space->mappings[i].start < mapping->end; i++) {
		if (mapping->module || space->mappings[i].module)
			return false;
	}
	return true;
}

// Gives the caller a snapshot of its own, with room for one mapping that splits another.
static struct usp_space *make_writable(struct usp_space *space)
{
	size_t wanted = space->count + 2;
	bool is_shared = space->refs > 1;
	if (!is_shared && space->capacity >= wanted)
		return space;
	struct usp_space *copy = space_alloc(is_shared ? wanted : 2 * wanted);
	copy->count = space->count;
	memcpy(copy->mappings, space->mappings, space->count * sizeof(*space->mappings));
	ref_modules(copy->mappings, copy->count);
	usp_space_unref(space);
	return copy;
}

struct parts {
	struct usp_mapping items[3];
	size_t count;
};

// Appends the part of `mapping` that lies between `start` and `end`.
static void append(struct parts *parts, const struct usp_mapping *mapping, uint64_t start,
		   uint64_t end)
{
	start = USP_MAX(start, mapping->start);
	end = USP_MIN(end, mapping->end);
	if (start >= end)
		return;
	struct usp_mapping *part = &parts->items[parts->count];
	// A JIT maps its code page by page.
	if (parts->count && !mapping->module && !part[-1].module && part[-1].end == start) {
		part[-1].end = end;
		return;
	}
	*part = *mapping;
	part->file_off += start - mapping->start;
	part->start = start;
	part->end = end;
	parts->count++;
}

bool usp_space_put(struct usp_space **spacep, const struct usp_mapping *mapping)
{
	const struct usp_mapping *old = usp_space_find(*spacep, mapping->start);
	if (mapping->start >= mapping->end ||
	    (old && old->end >= mapping->end && old->module == mapping->module &&
	     (!old->module || old->bias == mapping->bias)))
		return false;
	struct usp_space *space = *spacep = make_writable(*spacep);
	// From `first` up to `rest` are those that it covers, cuts or touches.
	struct usp_mapping *all_end = space->mappings + space->count;
	struct usp_mapping *first =
		space->mappings + first_ending_after(space, mapping->start - !!mapping->start);
	struct usp_mapping *rest = first;
	while (rest < all_end && rest->start <= mapping->end)
		rest++;
	struct parts parts = { 0 };
	if (first < rest)
		append(&parts, first, 0, mapping->start);
	append(&parts, mapping, 0, UINT64_MAX);
	if (first < rest)
		append(&parts, rest - 1, mapping->end, UINT64_MAX);

	ref_modules(parts.items, parts.count);
	unref_modules(first, rest - first);
	memmove(first + parts.count, rest, (all_end - rest) * sizeof(*rest));
	memcpy(first, parts.items, parts.count * sizeof(*first));
	space->count += parts.count - (rest - first);
	return true;
}
