// The garbage collector's state, which says for how long an address means the same object.
#pragma once

#include "binary.h"
#include "objects.h"

// Each stays the same only while no object that was on a stack is freed or moved. 0 promises
// nothing.
struct usp_ruby_epochs {
	uint64_t any; // For all objects.
	// For those of the old generation, which a minor collection leaves alone, if they were seen
	// while the heap was `settled`.
	uint64_t old;
	bool settled;
};

struct usp_ruby_gc {
	bool running; // In some thread.
	struct usp_ruby_epochs epochs;
};

// How much of rb_objspace to read.
size_t usp_ruby_objspace_size(const struct usp_ruby_binary *binary);
struct usp_ruby_gc usp_ruby_gc_state(const struct usp_ruby_binary *binary, const void *objspace);

static inline bool usp_ruby_is_old(const struct usp_ruby_layout *layout,
				   const struct usp_ruby_object *object)
{
	return (object->words[0] & layout->old_flags) == layout->old_flags;
}
