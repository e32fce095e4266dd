// The state of one call of the unwinder.
#pragma once

#include "jit.h"

enum { USP_RULE_CACHE_SIZE = 8192 };

struct usp_cached_rule {
	uint64_t module_id, key;
	struct usp_rule rule;
};

struct usp_unwinder {
	struct usp_cached_rule cache[USP_RULE_CACHE_SIZE];
	struct usp_jit_cache jit;
	struct usp_flow_graph graph;
};

struct usp_walker {
	struct usp_unwinder *unwinder;
	const struct usp_unwind_request *request;
	struct usp_walk *walk;
	struct usp_regs *regs; // Of the walk's last frame.
	uint64_t pc_mask;
	unsigned stack_switches;
	struct usp_jit_reader jit;

	// What a step finds.
	struct usp_regs *caller;
	const struct usp_mapping *caller_mapping;
	uint16_t rule_flags;
	bool lacked_frame_record; // With USP_UNWIND_FP only.
};

static inline struct usp_frame *usp_walker_frame(const struct usp_walker *walker)
{
	return &walker->walk->frames[walker->walk->count - 1];
}

// Finds the caller of the walk's last frame.
enum usp_stop usp_walker_step(struct usp_walker *walker);
