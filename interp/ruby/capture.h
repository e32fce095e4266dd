// What a hold leaves for a worker.
#pragma once

#include "boundary.h"
#include "function.h"
#include "gc.h"
#include "root.h"

struct usp_ruby_frame {
	struct usp_ruby_control control;
	struct usp_ruby_function function;
};

struct usp_ruby_capture {
	const char *thread_name;
	bool call_stored_pc; // The innermost frame is compiled, and stored its pc for a call to C.
	struct usp_ruby_boundary boundary; // Of the innermost frame.
	bool collecting;
	bool truncated;
	struct usp_ruby_stack_start stack_start; // Unless tables have shown the root.
	bool in_c; // The innermost control frame, shown or not, is not of Ruby code.
	struct usp_ruby_frame frames[]; // Innermost first.
};

// Whether the frame's pc points among its instructions, or just past the last.
static inline bool usp_ruby_pc_is_inside(const struct usp_ruby_frame *frame)
{
	return frame->control.pc - frame->function.addr <= frame->function.position_count * 8;
}

static inline uint32_t usp_ruby_position(const struct usp_ruby_frame *frame)
{
	return (frame->control.pc - frame->function.addr) / 8;
}

void usp_ruby_cache_init(struct usp_ruby *ruby);
// Fills in the function of each frame, from the cache where that is known to be right.
// Overwrites the scratch buffer.
bool usp_ruby_identify(struct usp_ruby *ruby, const struct usp_hold *hold,
		       struct usp_ruby_epochs epochs, struct usp_ruby_frame *frames, size_t count);
