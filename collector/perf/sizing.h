// How large rings and stack slices can be, within the allowance of locked memory.
#pragma once

#include "memlock.h"

enum { USP_MAX_LANES = 16 };

struct usp_ring_sizes {
	size_t samples, sideband, slice; // In bytes.
	size_t lanes; // How many rings of samples each CPU has.
	bool has_probes; // Whether their rings may be mapped too.
	bool is_rationed; // The kernel would allow more.
	bool cramped; // Far below what the rate calls for.
};

size_t usp_fault_ring_size(void);
// `thread_count` is of those that get events of their own, not by inheritance. False if
// even the smallest rings would take too much from the user's other programs.
bool usp_ring_sizes_choose(const struct usp_session_options *options,
			   const struct usp_memlock *memlock, size_t cpu_count, size_t thread_count,
			   struct usp_ring_sizes *ret);
// For each CPU.
size_t usp_ring_sizes_locked(const struct usp_ring_sizes *sizes);
// For when others have taken part of the allowance. False if they are as small as can be.
bool usp_ring_sizes_shrink(struct usp_ring_sizes *sizes, const struct usp_session_options *options);
