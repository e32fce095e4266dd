// Tells which of two lines is running when a frame's pc stands between them.
//
// The loop moves the pc at a jump, and some way into each instruction: before 3.3, at the very end
// of those that call no method, so that a jump first lands short by its own size. The instruction
// before the pc may thus be one that was jumped over, and the one at the pc may be about to be.
// Only the loop's native pc tells.
#pragma once

#include "state.h"

struct usp_ruby_frame;

// ELF addresses. All 0 if the instruction before the pc gives the right line anyway.
struct usp_ruby_boundary {
	uint64_t native_addr; // In the loop.
	uint64_t before, at_pc; // The two instructions' handlers, or 0 where they prove nothing.
};

enum usp_ruby_running {
	USP_RUBY_RUNNING_BEFORE_PC, // As in every caller.
	USP_RUBY_RUNNING_AT_PC,
	USP_RUBY_RUNNING_UNKNOWN,
};

// In the hold. `loop` is the native frame that interprets `top`.
struct usp_ruby_boundary usp_ruby_boundary_read(const struct usp_ruby *ruby,
						const struct usp_hold *hold,
						const struct usp_frame *loop,
						const struct usp_ruby_frame *top);
// In a worker.
enum usp_ruby_running usp_ruby_boundary_judge(const struct usp_ruby *ruby,
					      const struct usp_ruby_boundary *boundary);
