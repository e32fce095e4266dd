// The runtimes of one process, as the collector sees them.
#pragma once

#include "interp/runtime.h"

// One runtime in one process image.
struct usp_interp {
	atomic_uint refs;
	const struct usp_runtime *runtime;
	void *facts, *state;
	struct usp_attachment attachment;
	uint64_t mapped_addr; // Where its file was first seen.
	atomic_bool wants_prepare;
	uint64_t next_prepare_ns; // The tracker's.
};

enum { USP_MAX_INTERPS = 4 };

// A value that holds references. Zeroed storage is an empty set.
struct usp_interps {
	size_t count;
	struct usp_interp *items[USP_MAX_INTERPS];
	const struct usp_module *modules[USP_MAX_INTERPS];
};

void usp_interps_deinit(struct usp_interps *interps);
// Fills an empty set with those of `from` that are still mapped in `space`.
void usp_interps_keep(struct usp_interps *interps, const struct usp_interps *from,
		      const struct usp_space *space);
// Fills an empty set that knows what `parent` has found out, but has empty caches. It is for a
// forked child, or for the same process with a new code table.
void usp_interps_inherit(struct usp_interps *interps, const struct usp_interps *parent, pid_t pid,
			 struct usp_code_table *codes);
// Whether two of one image are the same runtime, perhaps with different code tables.
bool usp_interp_is_same(const struct usp_interp *a, const struct usp_interp *b);
// Adds the runtimes that the mapping's file holds, if they are not there yet.
void usp_interps_attach(struct usp_interps *interps, const struct usp_mapping *mapping, pid_t pid,
			struct usp_code_table *codes);
// The name and version of a runtime that the file holds, or NULL. It lasts as long as the module.
const char *usp_interp_detect(struct usp_module *module);

// Borrows the set.
struct usp_step_hook usp_interps_hook(const struct usp_interps *interps);
// False if the native stack alone proves that the thread runs none of the runtime's code.
bool usp_interp_may_run(const struct usp_interp *interp, const struct usp_walk *walk);
