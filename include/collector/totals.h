// What became of a recording's samples, and why.
#pragma once

#include "unwind/unwind.h"

enum usp_loss {
	USP_LOSS_RING, // The kernel found no room in a ring.
	USP_LOSS_QUEUE, // The workers had fallen too far behind.
	USP_LOSS_ABSENCE, // The ptrace sampler did not get to look for a long time.
	USP_LOSS_COUNT,
};

// Why a sample is [unverified].
enum usp_doubt {
	USP_DOUBT_NONE,
	USP_DOUBT_RAN_ON, // The hold failed.
	USP_DOUBT_NO_HOLD, // None was tried.
	USP_DOUBT_REFUSED,
	USP_DOUBT_NOT_READY,
	USP_DOUBT_INCONSISTENT,
	USP_DOUBT_KERNEL_TICK, // The reader was not there for a tick that the kernel dropped.
	USP_DOUBT_KERNEL_STACK,
	USP_DOUBT_NO_REGISTERS,
	USP_DOUBT_COUNT,
};

// Why time is [unsampled].
enum usp_gap {
	USP_GAP_NONE,
	USP_GAP_NO_TICK,
	USP_GAP_LOST,
	USP_GAP_SWITCHES,
	USP_GAP_ENDED,
	USP_GAP_STOPS,
	USP_GAP_COUNT,
};

// A few words for the summary.
const char *usp_doubt_text(enum usp_doubt doubt);
const char *usp_gap_text(enum usp_gap gap);

// Every sample that was taken is in `samples`, `filtered` or `lost`.
struct usp_totals {
	// `samples` includes the periods of [unsampled] time, as the profile's counts do.
	uint64_t samples, filtered, lost[USP_LOSS_COUNT];
	// Of `samples`, each is in one of these two.
	uint64_t unsampled, by_stop[USP_STOP_COUNT];
	uint64_t by_gap[USP_GAP_COUNT]; // The time of `unsampled`.
	// Of those in `by_stop`. The running ones are all of them, except with --wall.
	uint64_t unverified, by_doubt[USP_DOUBT_COUNT];
	uint64_t running, running_unverified;
	uint64_t repeats; // See struct usp_counts.
	// CPU time, or events, of the filtered samples too. `running_weight` is what the samples
	// stand for: it includes `kernel_weight`, and leaves out `unsampled_weight`.
	uint64_t running_weight, kernel_weight, unsampled_weight;
};

static inline uint64_t usp_totals_lost(const struct usp_totals *totals)
{
	uint64_t sum = 0;
	for (size_t cause = 0; cause < USP_LOSS_COUNT; cause++)
		sum += totals->lost[cause];
	return sum;
}

void usp_totals_add(struct usp_totals *totals, const struct usp_totals *more);
