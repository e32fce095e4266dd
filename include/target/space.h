// The executable mappings of a process at one moment. Immutable, and usable from any thread.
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
	size_t count;
	struct usp_mapping mappings[]; // Sorted and disjoint. Each holds a reference to its module.
};

struct usp_space *usp_space_create(void);
struct usp_space *usp_space_ref(struct usp_space *space);
void usp_space_unref(struct usp_space *space);
// A new snapshot in which `mapping` covers whatever lay there, or NULL if that changes nothing.
struct usp_space *usp_space_with(const struct usp_space *space, const struct usp_mapping *mapping);
const struct usp_mapping *usp_space_find(const struct usp_space *space, uint64_t target_addr);
