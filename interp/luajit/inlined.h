// The frames of a thread that is in a trace.
#pragma once

#include "callout.h"

enum {
	// A trace has 256 slots, and a frame takes two.
	USP_LUAJIT_SNAPSHOT_FRAMES_MAX = 128,
	USP_LUAJIT_INLINED_MAX = USP_LUAJIT_SNAPSHOT_FRAMES_MAX + USP_LUAJIT_WAY_MAX,
};

struct usp_luajit_inlined {
	struct usp_luajit_frame frames[USP_LUAJIT_INLINED_MAX]; // Innermost first.
	size_t count;
	struct usp_luajit_place rest; // Where the walk goes on, on the Lua stack itself.
};

// Finds the frames that are sure to be running at `offset` in a trace's machine code, from the
// innermost to the one at `stack->jit_base`. `callee` is NULL if the sample fell in the trace
// itself.
bool usp_luajit_inlined_find(const struct usp_luajit_layout *layout,
			     const struct usp_luajit_stack *stack,
			     const struct usp_luajit_trace *trace, uint64_t offset,
			     const struct usp_luajit_callee *callee,
			     struct usp_luajit_inlined *ret);
