// Finds the execution context that a held thread is running.
#pragma once

#include "gc.h"
#include "state.h"

struct usp_ruby_thread {
	uint64_t context; // Its rb_execution_context_t.
	uint64_t top_frame, frames_end; // The control frames: an array, innermost first.
	uint64_t values; // The stack of values and environments, outermost first.
	struct usp_ruby_epochs epochs;
	bool collecting; // This thread is in the garbage collector.
	const char *name; // From the code table, or NULL.
};

void usp_ruby_threads_init(struct usp_ruby *ruby);
// `expected` says that the native frames show Ruby code running, so a search is worth its cost.
bool usp_ruby_find_thread(struct usp_ruby *ruby, const struct usp_hold *hold, bool expected,
			  struct usp_ruby_thread *ret);
