// Says when to look for waits, for --wall. Time is cut into slots, each with one tick at a random
// place, so that no program can keep step with the ticks. The shorter the target's waits, the
// shorter the slots, whatever the rate of samples, up to a bound on the cost.
#pragma once

#include "base/util.h"

struct usp_tick {
	uint64_t time_ns;
	uint64_t slot_ns, slot_end_ns;
	// It came late, most often because a thread kept the CPU until it blocked.
	bool is_late;
};

struct usp_ticker {
	struct usp_tick next;
	uint64_t start_ns, max_slot_ns, random;
	uint64_t delay_ns; // The median from a tick's time until we run.
	double cost_ns; // The mean of a tick.
	double demand; // The ticks that the recent waits called for.
};

// No slot is longer than `max_slot_ns`.
void usp_ticker_init(struct usp_ticker *ticker, uint64_t max_slot_ns, uint64_t now_ns);
// Tells of waits that have ended: how many, and their time together.
void usp_ticker_note_waits(struct usp_ticker *ticker, uint64_t count, uint64_t span_ns);
// Takes the tick that is due. Its time is the one at which a prompt wake-up would have got here.
struct usp_tick usp_ticker_take(struct usp_ticker *ticker, uint64_t now_ns);
// Plans the next one, after the work of a tick that was taken at `taken_ns`.
void usp_ticker_advance(struct usp_ticker *ticker, uint64_t taken_ns, uint64_t now_ns);
// A random number below `bound`.
uint64_t usp_ticker_draw(struct usp_ticker *ticker, uint64_t bound);
