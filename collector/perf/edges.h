// The stack of a timed stop's tick that falls in the kernel, where no signal comes. A thread that
// naps spends most of its kernel time on its way into a wait and out of it, and a wait can be read
// at leisure. The *edge* of a wait is the CPU time on either side in which ticks hardly ever find
// the thread in its own code. So it has made no other call there. Times are of the thread's CPU
// time.
#pragma once

#include "../sample.h"

// Zeroed storage is a new one.
struct usp_edges {
	uint64_t width_ns, max_width_ns;
	uint64_t tick_ns;
	struct usp_sample *wait; // One on whose edge that tick lies, or NULL.
};

void usp_edges_deinit(struct usp_edges *edges);
// `lag_ns` is how long it takes from a tick to a stop, which shows the speed of the machine.
void usp_edges_expect(struct usp_edges *edges, uint64_t tick_ns, uint64_t lag_ns);
// How soon the thread may be in such a wait, or 0 if there is no need to look.
uint64_t usp_edges_next_look(const struct usp_edges *edges, uint64_t count_ns);
bool usp_edges_want_wait(const struct usp_edges *edges, uint64_t count_ns);
// Takes over the sample.
void usp_edges_take_wait(struct usp_edges *edges, struct usp_sample *wait);
void usp_edges_take_user_tick(struct usp_edges *edges);
// Gives the sample of the wait, or NULL.
struct usp_sample *usp_edges_take_kernel_tick(struct usp_edges *edges);
