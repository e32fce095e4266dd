// Where to search for the stack of a thread whose registers are unknown. A thread's samples show
// which stacks it uses, and how deep it usually is in them.
#pragma once

#include "sample.h"

void usp_stack_hints_init(struct usp_memo *hints);
// Notes where the walk of a sample with registers lay. Any thread.
void usp_stack_hints_note(struct usp_image *image, pid_t tid, const struct usp_walk *walk);
// How far above `sp` the thread's stack is known to end, or 0. Any thread.
uint64_t usp_stack_hints_depth(const struct usp_image *image, pid_t tid, uint64_t sp);

// Fills the draft's walk and search, and leaves the part of the stack that was searched in `room`,
// as the slice of the request's memory. False if nothing was found.
bool usp_stack_search(struct usp_unwinder *unwinder, const struct usp_unwind_request *request,
		      struct usp_buffer *room, struct usp_sample *draft);

struct usp_stack_bounds {
	uint64_t low, high;
	uint64_t far_page; // A page in use far below these, or 0. Ruby touches its stack's last.
};

// The same for all that a thread has ever used of its stack, which also tells the risk of a stop.
bool usp_stack_search_all(struct usp_unwinder *unwinder, const struct usp_unwind_request *request,
			  struct usp_buffer *room, struct usp_sample *draft,
			  struct usp_stack_bounds bounds, const struct usp_fragile_sites *sites);
