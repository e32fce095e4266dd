// How fast the machine was while a profile was recorded: how much of a fixed reference computation
// it could have done in the target's CPU time. Zeroed storage is no reading.
#pragma once

#include "base/util.h"

struct usp_speed {
	uint64_t reference; // Names the computation's machine code. Only equal ones compare.
	uint64_t time_ns, steps;
};

static inline bool usp_speed_is_known(const struct usp_speed *speed)
{
	return speed->reference && speed->time_ns && speed->steps;
}

// A reading of only a part says nothing of the sum.
static inline void usp_speed_add(struct usp_speed *speed, const struct usp_speed *more)
{
	if (usp_speed_is_known(speed) && usp_speed_is_known(more) &&
	    speed->reference == more->reference) {
		speed->time_ns += more->time_ns;
		speed->steps += more->steps;
	} else {
		*speed = (struct usp_speed){ 0 };
	}
}

// How many times as long the same work took on the later machine, or 0 if that is not known.
static inline double usp_speed_slowdown(const struct usp_speed *before,
					const struct usp_speed *after)
{
	if (!usp_speed_is_known(before) || !usp_speed_is_known(after) ||
	    before->reference != after->reference)
		return 0;
	return (double)after->time_ns / (double)after->steps *
	       ((double)before->steps / (double)before->time_ns);
}
