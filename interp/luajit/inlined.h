// The frames of a thread that is in a trace.
#pragma once

#include "stack.h"

enum {
	USP_LUAJIT_INLINED_MAX = 128, // A trace has 256 slots, and a frame takes two.
};

// What the trace was doing when the sample was taken.
enum usp_luajit_work {
	USP_LUAJIT_WORK_OWN,
	USP_LUAJIT_WORK_HELPER, // It had called a routine of LuaJIT's.
	USP_LUAJIT_WORK_FOREIGN, // It had called another library.
};

struct usp_luajit_inlined {
	struct usp_luajit_frame frames[USP_LUAJIT_INLINED_MAX]; // Innermost first.
	size_t count;
	struct usp_luajit_place rest; // Where the walk goes on, on the Lua stack itself.
};

// Finds the frames that are sure to be running at `offset` in a trace's machine code, from the
// innermost to the one at `stack->jit_base`. `spare` is overwritten.
bool usp_luajit_inlined_find(const struct usp_luajit_layout *layout,
			     const struct usp_luajit_stack *stack,
			     const struct usp_luajit_trace *trace, uint64_t offset,
			     enum usp_luajit_work work, struct usp_luajit_inlined *spare,
			     struct usp_luajit_inlined *ret);
