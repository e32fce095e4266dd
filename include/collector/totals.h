#pragma once

#include "unwind/unwind.h"

enum usp_loss {
	USP_LOSS_RING, // The kernel found no room in a ring.
	USP_LOSS_QUEUE, // The workers had fallen too far behind.
	USP_LOSS_ABSENCE, // The ptrace sampler did not get to look for a long time.
	USP_LOSS_COUNT,
};

// Every sample that was taken is in `samples`, `filtered` or `lost`.
struct usp_totals {
	uint64_t samples, filtered, lost[USP_LOSS_COUNT];
	// Of `samples`:
	uint64_t unverified, by_stop[USP_STOP_COUNT];
	uint64_t refused; // Unverified because the target's memory may not be read.
	uint64_t running_weight;
};

static inline uint64_t usp_totals_lost(const struct usp_totals *totals)
{
	uint64_t sum = 0;
	for (size_t cause = 0; cause < USP_LOSS_COUNT; cause++)
		sum += totals->lost[cause];
	return sum;
}

void usp_totals_add(struct usp_totals *totals, const struct usp_totals *more);
