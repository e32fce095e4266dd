// The state of one call of the unwinder.
#pragma once

#include "calls.h"
#include "jit.h"

enum { USP_RULE_CACHE_SIZE = 8192, USP_JIT_DEBTS = 31 };

struct usp_cached_rule {
	uint64_t module_id, key;
	struct usp_rule rule;
};

// A return address that leads to the root.
struct usp_search_node {
	uint64_t pc, sp;
	uint64_t fp; // To start with at that slot, or 0.
	uint64_t slot_addr; // Where the search found it, or 0 if only a callee's rule did.
	struct usp_call call;
	uint32_t parent, depth; // The root has no parent, and the depth 1.
	bool is_loose; // Only a jump that cannot be followed leads from the parent's call to here.
	bool has_callee;
	// The computed calls from the root to here that no exact walk has shown to lead where they
	// do, and those of them whose callee such walks have shown to be called from elsewhere.
	uint16_t unseen_calls, stray_calls;
};

struct usp_unwinder {
	struct usp_cached_rule cache[USP_RULE_CACHE_SIZE];
	size_t jit_debts[USP_JIT_DEBTS]; // By the stack, and so by the thread.
	struct usp_flow_graph graph;
	// For searches.
	struct usp_call_cache calls;
	USP_VECTOR(struct usp_search_node) nodes;
	struct usp_map node_indexes; // By pc and sp.
	struct usp_map seen_calls; // Functions, and pairs of a return address and a function.
	unsigned walks_to_note;
};

struct usp_walker {
	struct usp_unwinder *unwinder;
	const struct usp_unwind_request *request;
	struct usp_walk *walk;
	struct usp_regs *regs; // Of the walk's last frame.
	uint64_t pc_mask;
	unsigned stack_switches;
	struct usp_jit_reader jit;
	struct usp_regs spare; // `regs` and `caller` take turns with it.
	bool trusts_tables; // A caller that makes no sense is the stack's fault, and not a rule's.

	// What a step finds.
	struct usp_regs *caller;
	const struct usp_mapping *caller_mapping;
	uint16_t rule_flags;
	uint32_t restored; // A bit for each of the caller's registers that came from the stack.
	bool lacked_frame_pointer; // The tables' rule needed it, and it was unknown.
	bool lacked_frame_record; // With USP_UNWIND_FP only.
};

static inline struct usp_frame *usp_walker_frame(const struct usp_walker *walker)
{
	return &walker->walk->frames[walker->walk->count - 1];
}

// Takes the signature off a return address.
uint64_t usp_pc_mask(const struct usp_unwind_request *request);
// Starts a walk in the caller of an unknown function, for which it adds a stand-in. On arm64 the
// sp may be too low, and the frame pointer must be known.
void usp_walker_init_at_call(struct usp_walker *walker, struct usp_unwinder *unwinder,
			     const struct usp_unwind_request *request, const struct usp_regs *regs,
			     struct usp_walk *walk);
// Adds one frame to the walk.
enum usp_stop usp_walker_advance(struct usp_walker *walker);
// Adds all that are left.
void usp_walker_finish(struct usp_walker *walker);
// Finds the caller of the walk's last frame.
enum usp_stop usp_walker_step(struct usp_walker *walker);
