// The walk down a coroutine's Lua stack.
#pragma once

#include "prefetch.h"
#include "proto.h"
#include "thread.h"
#include "trace.h"

struct usp_luajit_stack {
	struct usp_luajit_prefetch *prefetch;
	struct usp_memory *memory; // That of `prefetch`.
	const struct usp_luajit_thread *thread;
	uint64_t prefetched_addr; // What the frames above it refer to has been fetched.
	// Optional: frames that exist only in a trace, laid over the stack from `jit_base`.
	const struct usp_luajit_snapshot *snapshot;
	uint64_t jit_base;
};

// A frame to be read. The walk is over at the thread's `bottom`.
struct usp_luajit_place {
	uint64_t base;
	uint64_t pc; // 0 if unknown.
};

enum usp_luajit_caller {
	USP_LUAJIT_CALLER_LUA, // By a call, or as a metamethod.
	USP_LUAJIT_CALLER_PCALL,
	USP_LUAJIT_CALLER_C, // The frame is the last that its C frame runs.
};

struct usp_luajit_frame {
	struct usp_luajit_proto proto; // Of another function, only `bytecode_addr`.
	uint64_t base, function, link; // The last two as they are on the stack.
	uint32_t position;
	uint8_t id; // LJ_ID_*, or a built-in function's.
	uint8_t caller; // enum usp_luajit_caller.
};

// Fills in the parts of a frame that its function decides.
bool usp_luajit_function_read(struct usp_memory *memory, uint64_t value,
			      struct usp_luajit_frame *frame);

// Fetches what the frames just below `base` refer to, unless that has been done.
void usp_luajit_stack_prefetch(struct usp_luajit_stack *stack, uint64_t base);
// Reads the frame at `*place`, and moves that to its caller. False if it cannot be a frame.
bool usp_luajit_stack_next(const struct usp_luajit_stack *stack, struct usp_luajit_place *place,
			   struct usp_luajit_frame *ret);
// A quick usp_luajit_stack_next for recursion. False unless the frame is just like `last`, its
// callee.
bool usp_luajit_stack_repeat(const struct usp_luajit_stack *stack, struct usp_luajit_place *place,
			     const struct usp_luajit_frame *last, struct usp_luajit_frame *ret);
// Moves `*place` to where a link leads, without a look at the function.
bool usp_luajit_stack_follow(const struct usp_luajit_stack *stack, uint64_t link,
			     struct usp_luajit_place *place);
