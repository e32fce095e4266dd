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

struct usp_space {
	atomic_uint refs;
	size_t count, capacity;
	struct usp_mapping mappings[]; // Sorted and disjoint. Each holds a reference to its module.
};

struct usp_space *usp_space_create(void);
struct usp_space *usp_space_ref(struct usp_space *space);
void usp_space_unref(struct usp_space *space);
// Makes `mapping` cover whatever lay there. A snapshot that others refer to is first replaced by a
// copy. False if nothing would change.
bool usp_space_put(struct usp_space **space, const struct usp_mapping *mapping);
// Whether `mapping` would change the meaning of no address that has one.
bool usp_space_has_room(const struct usp_space *space, const struct usp_mapping *mapping);
const struct usp_mapping *usp_space_find(const struct usp_space *space, uint64_t target_addr);
