// A treap whose snapshots share their nodes, so a change costs the logarithm of the count.
#include "target/space.h"

#include "base/hash.h"

struct usp_space_node {
	struct usp_space_node *below, *above;
	struct usp_mapping mapping;
	atomic_uint refs;
	uint32_t priority;
};

static struct usp_space_node *node_ref(struct usp_space_node *node)
{
	if (node)
		node->refs++;
	return node;
}

static void node_unref(struct usp_space_node *node)
{
	if (!node || --node->refs)
		return;
	node_unref(node->below);
	node_unref(node->above);
	usp_module_unref(node->mapping.module);
	free(node);
}

static struct usp_space_node *node_create(const struct usp_mapping *mapping)
{
	struct usp_space_node *node = usp_alloc(sizeof(*node));
	// By our own address, so that no order of mappings can make the tree deep.
	*node = (struct usp_space_node){ .mapping = *mapping,
					 .refs = 1,
					 .priority =
						 usp_hash_mix((uintptr_t)node, mapping->start) };
	if (mapping->module)
		usp_module_ref(mapping->module);
	return node;
}

// This and the next two take over the references that they are given.
static struct usp_space_node *own(struct usp_space_node *node)
{
	if (node->refs == 1)
		return node;
	struct usp_space_node *copy = node_create(&node->mapping);
	copy->priority = node->priority;
	copy->below = node_ref(node->below);
	copy->above = node_ref(node->above);
	node_unref(node);
	return copy;
}

// Parts the mappings that start below an address from the rest.
static void split(struct usp_space_node *node, uint64_t addr, struct usp_space_node **low_ret,
		  struct usp_space_node **high_ret)
{
	while (node) {
		node = own(node);
		if (node->mapping.start < addr) {
			*low_ret = node;
			low_ret = &node->above;
			node = node->above;
		} else {
			*high_ret = node;
			high_ret = &node->below;
			node = node->below;
		}
	}
	*low_ret = *high_ret = NULL;
}

static struct usp_space_node *join(struct usp_space_node *low, struct usp_space_node *high)
{
	struct usp_space_node *root, **link = &root;
	while (low && high) {
		if (low->priority > high->priority) {
			*link = low = own(low);
			link = &low->above;
			low = low->above;
		} else {
			*link = high = own(high);
			link = &high->below;
			high = high->below;
		}
	}
	*link = low ? low : high;
	return root;
}

static size_t count_nodes(const struct usp_space_node *node)
{
	return node ? 1 + count_nodes(node->below) + count_nodes(node->above) : 0;
}

struct usp_space *usp_space_create(void)
{
	struct usp_space *space = usp_zalloc(1, sizeof(*space));
	space->refs = 1;
	return space;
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
	node_unref(space->root);
	free(space);
}

const struct usp_mapping *usp_space_next(const struct usp_space *space, uint64_t target_addr)
{
	const struct usp_mapping *next = NULL;
	for (const struct usp_space_node *node = space->root; node;) {
		if (node->mapping.end <= target_addr) {
			node = node->above;
			continue;
		}
		next = &node->mapping;
		node = next->start <= target_addr ? NULL : node->below;
	}
	return next;
}

const struct usp_mapping *usp_space_find(const struct usp_space *space, uint64_t target_addr)
{
	const struct usp_mapping *mapping = usp_space_next(space, target_addr);
	return mapping && mapping->start <= target_addr ? mapping : NULL;
}

bool usp_space_has_room(const struct usp_space *space, const struct usp_mapping *mapping)
{
	for (const struct usp_mapping *old = usp_space_next(space, mapping->start);
	     old && old->start < mapping->end; old = usp_space_next(space, old->end)) {
		if (mapping->module || old->module)
			return false;
	}
	return true;
}

static struct usp_space *make_writable(struct usp_space *space)
{
	if (space->refs == 1)
		return space;
	struct usp_space *copy = usp_space_create();
	copy->count = space->count;
	copy->root = node_ref(space->root);
	usp_space_unref(space);
	return copy;
}

struct parts {
	struct usp_mapping items[3];
	size_t count;
};

// Appends the part of `mapping`, if any, that lies between `start` and `end`.
static void append(struct parts *parts, const struct usp_mapping *mapping, uint64_t start,
		   uint64_t end)
{
	if (!mapping)
		return;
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

static void find_bounds(struct usp_space *space)
{
	space->start = space->end = 0;
	for (const struct usp_space_node *node = space->root; node; node = node->below)
		space->start = node->mapping.start;
	for (const struct usp_space_node *node = space->root; node; node = node->above)
		space->end = node->mapping.end;
}

// Puts `mapping`, or nothing, between the two addresses.
static void replace(struct usp_space *space, uint64_t start, uint64_t end,
		    const struct usp_mapping *mapping)
{
	// Those that it cuts or touches.
	const struct usp_mapping *first = usp_space_find(space, start - !!start);
	const struct usp_mapping *last = usp_space_find(space, end);
	struct parts parts = { 0 };
	append(&parts, first, 0, start);
	append(&parts, mapping, start, end);
	append(&parts, last, end, UINT64_MAX);
	start = first ? first->start : start;
	end = last ? last->end : end;

	struct usp_space_node *low, *covered, *high;
	split(space->root, start, &low, &covered);
	split(covered, end, &covered, &high);
	for (size_t i = 0; i < parts.count; i++)
		low = join(low, node_create(&parts.items[i]));
	space->root = join(low, high);
	space->count += parts.count - count_nodes(covered);
	node_unref(covered);
	find_bounds(space);
}

bool usp_space_put(struct usp_space **space, const struct usp_mapping *mapping)
{
	const struct usp_mapping *old = usp_space_find(*space, mapping->start);
	if (mapping->start >= mapping->end ||
	    (old && old->end >= mapping->end && old->module == mapping->module &&
	     (!old->module || old->bias == mapping->bias)))
		return false;
	*space = make_writable(*space);
	replace(*space, mapping->start, mapping->end, mapping);
	return true;
}

void usp_space_remove(struct usp_space **space, uint64_t start, uint64_t end)
{
	if (start >= end)
		return;
	*space = make_writable(*space);
	replace(*space, start, end, NULL);
}
