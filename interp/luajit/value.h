// What a call in a trace calls. A trace checks that before it runs the callee's inlined code, so
// the upvalues and tables that lead to the callee still do while that code runs.
#pragma once

#include "stack.h"
#include "sweep.h"

// A function that a trace is running.
struct usp_luajit_scope {
	const struct usp_luajit_frame *frame;
	const struct usp_luajit_sweep *sweep;
	// For the trace's own frame, at the sweep's start. Other frames' locals are in registers.
	const struct usp_luajit_snapshot *snapshot;
	uint64_t base;
};

// Gives the called value with its tag, or false if that cannot be told.
bool usp_luajit_value_called(struct usp_memory *memory, const struct usp_luajit_scope *scope,
			     const struct usp_luajit_site *site, uint64_t *ret);
// If the value is an FFI object, gives its first word: for a C function, its address.
bool usp_luajit_value_foreign(struct usp_memory *memory, uint64_t value, uint64_t *ret);
