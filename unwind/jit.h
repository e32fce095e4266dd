// Frames in code that no readable file holds.
#pragma once

#include "flow.h"

enum { USP_JIT_CACHE_SIZE = 1024 };

// One thread's. Zeroed storage is an empty one.
struct usp_jit_cache {
	// By a hash of the code around the pc, since a JIT reuses addresses.
	struct {
		uint64_t key;
		struct usp_rule rule;
	} rules[USP_JIT_CACHE_SIZE];
	// Return addresses in functions that keep a frame record. Whatever the JIT puts there next
	// will keep one too, so their code is not read again.
	uint64_t framed[4 * USP_JIT_CACHE_SIZE];
};

// Reads the code near the frame's pc, if it can, to tell whether the frame pointer is the frame's
// own yet. Quick enough for a hold.
struct usp_rule usp_jit_rule(struct usp_jit_cache *cache, struct usp_flow_graph *graph,
			     const struct usp_unwind_request *request,
			     const struct usp_frame *frame, const struct usp_regs *regs);
