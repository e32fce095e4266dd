// The executable mappings of a process at one moment. Once shared, immutable and usable from any
// thread.
#pragma once

#include "target/module.h"

#include <stdatomic.h>

struct usp_mapping {
	uint64_t start, end, file_off;
	uint64_t bias; // A target address minus its ELF address.
	struct usp_module *module; // NULL for code that no file holds: a JIT's.
};

// Its mappings are disjoint, and each holds a reference to its module.
struct usp_space {
	atomic_uint refs;
	size_t count;
	uint64_t start, end; // Of all the mappings together, or 0.
	struct usp_space_node *root;
};

struct usp_space *usp_space_create(void);
struct usp_space *usp_space_ref(struct usp_space *space);
void usp_space_unref(struct usp_space *space);
// Makes `mapping` cover whatever lay there. A snapshot that others refer to is first replaced by a
// copy, which shares all but a few mappings with it. False if nothing would change.
bool usp_space_put(struct usp_space **space, const struct usp_mapping *mapping);
// The same, but leaves a hole.
void usp_space_remove(struct usp_space **space, uint64_t start, uint64_t end);
// Whether `mapping` would change the meaning of no address that has one.
bool usp_space_has_room(const struct usp_space *space, const struct usp_mapping *mapping);
const struct usp_mapping *usp_space_find(const struct usp_space *space, uint64_t target_addr);
// The mapping at an address, or else the first above it, or NULL.
const struct usp_mapping *usp_space_next(const struct usp_space *space, uint64_t target_addr);

#define usp_space_each(mapping, space) \
	for (const struct usp_mapping *(mapping) = usp_space_next(space, 0); (mapping); \
	     (mapping) = usp_space_next(space, (mapping)->end))
