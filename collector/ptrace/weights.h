// Weighs the samples of one thread, without perf events. A look stands for its share of a CPU's
// time, which gives a thread its due only on average. The thread's clocks keep the sum true.
#pragma once

#include "../sample.h"

// Zeroed storage is a new one.
struct usp_weights {
	int64_t owed_ns; // CPU time that it has used, less that of its samples.
	int64_t total_ns;
	int64_t fraction_ns; // Of a period, from its last sample.
	// Of late: its kernel time, and the time of the looks whose stack showed a system call.
	uint64_t kernel_ns, calling_ns, recent_ns;
	uint64_t calm_ns; // Its CPU time since its kernel time last grew.
};

void usp_weights_add_time(struct usp_weights *weights, int64_t cpu_ns);
void usp_weights_add_kernel_time(struct usp_weights *weights, uint64_t kernel_ns);
// Whether the system calls on its stacks are in progress, and not the remains of earlier ones. The
// kernel's clock has to show most of their time, but for `lag_ns`.
bool usp_weights_explain_calls(const struct usp_weights *weights, uint64_t lag_ns);
// Turns the time that a look stands for into the sample's count and weight, which may be 0.
void usp_weights_weigh(struct usp_weights *weights, struct usp_sample *sample, int64_t period_ns);
// What it is owed beyond anything that chance explains, with looks `gap_ns` apart.
int64_t usp_weights_excess(const struct usp_weights *weights, int64_t gap_ns);
