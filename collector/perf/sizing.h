// How large rings and stack slices can be, within the allowance of locked memory.
#pragma once

#include "collector/session.h"

struct usp_ring_sizes {
	size_t samples, sideband, slice; // In bytes, for each CPU.
	bool cramped; // Far below what the rate calls for.
};

struct usp_ring_sizes usp_ring_sizes_choose(const struct usp_session_options *options,
					    size_t cpu_count);
// For when others have taken part of the allowance. False if they are as small as can be.
bool usp_ring_sizes_shrink(struct usp_ring_sizes *sizes, const struct usp_session_options *options);
