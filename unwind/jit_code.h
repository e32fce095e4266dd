// What the instructions of generated code say of its frames. They are read from the target.
#pragma once

#include "flow.h"

struct usp_jit_finding {
	struct usp_rule rule; // Of kind USP_RULE_NONE if they do not settle it.
	uint64_t addr; // For jit_code.c.
	bool sets_frame_pointer; // It is about to, so the present one is its caller's.
	bool uses_frame_pointer; // It finds its variables, or its sp, by the present one.
	bool drops_link; // It overwrites the link register without having saved it.
};

// Lasts for one walk.
struct usp_jit_reader {
	size_t *debt; // What this stack's holds have spent in vain, and not yet earned back.
	struct usp_flow_graph *graph;
	const struct usp_unwind_request *request;
	size_t spent; // Instructions.
};

// Tells how the walk has ended.
void usp_jit_settle(const struct usp_jit_reader *reader, bool is_whole);

// Each finds nothing if the code cannot be read, or the walk has read too much of it. All threads
// remember what any has found.

bool usp_jit_follows_call(const struct usp_jit_reader *reader, uint64_t addr);
// Follows the code from the frame's pc: a few dozen instructions, or with `far` some hundreds.
struct usp_jit_finding usp_jit_look_ahead(struct usp_jit_reader *reader,
					  const struct usp_frame *frame, bool far);
// Follows it to the frame's pc from the target of the call that ends at `return_pc`.
struct usp_rule usp_jit_rule_since_call(struct usp_jit_reader *reader,
					const struct usp_frame *frame, uint64_t return_pc);
// The same from the nearest code before the pc that looks like a prologue.
struct usp_rule usp_jit_rule_since_prologue(struct usp_jit_reader *reader,
					    const struct usp_frame *frame);
// The rule for the body of the function with that prologue, if it keeps a frame pointer and
// branches as far as the pc. One analysis serves all its addresses.
struct usp_rule usp_jit_rule_of_function(struct usp_jit_reader *reader,
					 const struct usp_frame *frame);
