// Chooses by how much to lower the rate, so that unspool's CPU time stays under 5% of the target's.
// It only does arithmetic.
#pragma once

#include "base/util.h"

// Clocks, in nanoseconds.
struct usp_costs {
	uint64_t wall_ns, target_ns;
	uint64_t sampling_ns, fixed_ns; // Our CPU time that falls with the rate, and the rest.
};

enum { USP_GOVERNOR_WINDOWS = 3 };

// Its sums are in units of what is allowed.
struct usp_governor {
	unsigned stride, max_stride; // The period is this many times the usual one.
	struct usp_costs last;
	double debt_ns; // What has been spent beyond the limit.
	double sampling[USP_GOVERNOR_WINDOWS]; // In the last windows.
	size_t window_count; // Since the last change.
	double allowed_ns, sampling_ns, fixed_ns; // These fade.
	double sampling_before; // Before the last change, if that lowered the rate; or 0.
	uint64_t changed_ns, patience_ns, resting_until_ns;
};

void usp_governor_init(struct usp_governor *governor, unsigned rate_hz,
		       const struct usp_costs *now);
// The target's time comes in batches, and a window ends with one.
bool usp_governor_is_due(const struct usp_governor *governor, uint64_t now_ns, uint64_t target_ns);
// Ends a window, and returns the stride that it wants.
unsigned usp_governor_judge(struct usp_governor *governor, const struct usp_costs *now);
// Tells it that another stride is in force, or that none could be.
void usp_governor_change(struct usp_governor *governor, unsigned stride,
			 const struct usp_costs *now);
void usp_governor_rest(struct usp_governor *governor);
