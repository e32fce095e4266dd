// Shares one thread's time off the CPU among the stacks that were read, for --wall.
//
// The kernel's clocks give the time exactly, but only some waits are read, and a long one is
// likelier to be. So waits of about the same length form a stratum. Its time goes to the stacks
// read in it and to no others, each weighed by the inverse of the chance that it was read.
#pragma once

#include "base/buffer.h"
#include "base/clock.h"

// No tick can miss a wait of this length, so it is in no stratum.
#define USP_LONG_WAIT_NS (45 * USP_US << 10)
// The key of time for which there is no fair sample.
#define USP_NO_STACK UINT64_C(0)

enum {
	// Those below this are by length, and each spans a factor of two.
	USP_STRATUM_WAITING = 11, // Waits of unknown length.
	USP_STRATUM_COUNT,
};

// What the reads say of one stack in one stratum. All are estimates in nanoseconds, or 0.
struct usp_evidence {
	uint64_t key;
	double hit_ns; // Its part of the stratum's time, as far as that can be read.
	double known_ns; // Its time that is certain, and so is no part of the stratum's.
	// Two ways to tell whose time the hits have missed. The first is all of its time, judged
	// by the reads at the start of a wait. The second is hits that came just before the end.
	double early_ns, late_ns;
};

struct usp_stratum {
	uint64_t since_ns; // Or 0 while it is empty.
	int64_t time_ns;
	size_t hit_count;
	double variance; // Of the sum of the hits. Who adds evidence adds to it.
	double early_variance; // The same of `early_ns`.
	double excused_ns; // Time for which a tick came too late to be fair.
	USP_VECTOR(struct usp_evidence) stacks;
};

// How a wait came to be read.
struct usp_reading {
	uint64_t key;
	uint64_t tick_ns, end_ns; // The instant that was sampled, and when the read was done.
	uint64_t slot_end_ns; // No other tick fell before this.
	double weight_ns; // The tick's slot, over the chance that the tick chose this thread.
};

// Zeroed storage is an empty one.
void usp_stratum_deinit(struct usp_stratum *stratum);
void usp_stratum_add_time(struct usp_stratum *stratum, int64_t span_ns, uint64_t end_ns);
void usp_stratum_add_evidence(struct usp_stratum *stratum, const struct usp_evidence *evidence);
// Whether it has enough hits to be shared out, or has waited long enough for them.
bool usp_stratum_is_due(const struct usp_stratum *stratum, uint64_t now_ns);
// Gives all of its time away, and empties it.
void usp_stratum_settle(struct usp_stratum *stratum,
			void (*give)(void *context, uint64_t key, int64_t span_ns), void *context);

// Adds a wait that has ended to one of USP_STRATUM_COUNT strata. `reading` is NULL if it was not
// read. Returns the time that goes at once to its stack, or to none if it was not read.
int64_t usp_strata_add_wait(struct usp_stratum *strata, uint64_t start_ns, uint64_t end_ns,
			    const struct usp_reading *reading);
