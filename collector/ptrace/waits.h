// --wall without perf events. The scheduler's statistics give a thread's time off the CPU between
// two looks, but not the length of any wait. So a look at a random moment stands for the time until
// the next. It belongs to the tracker's thread.
#pragma once

#include "../account.h"
#include "../ticker.h"

struct usp_polled_waits {
	struct usp_account account;
	bool is_read; // The account's wait went on at the last look.
	bool was_blocked; // The last look found it in a wait, read or not.
	bool is_fair; // That look's tick did not wait for the thread to block.
	uint64_t short_waits_ns; // When it was last seen to make short waits.
	bool ended_soon; // The wait ended just after it was read.
	int64_t still_ns; // How long it has not run, while its wait has not been read.
	// Time that it has waited for a CPU or stood in a stop, for its next running sample.
	int64_t delayed_ns;
};

// What a thread did between two looks.
struct usp_interval {
	uint64_t start_ns, end_ns;
	int64_t cpu_ns, runnable_ns;
	uint64_t runs;
};

// Books an interval that ends with a look of `tick`, or with one of no tick for NULL.
void usp_polled_waits_book(struct usp_polled_waits *waits, const struct usp_interval *interval,
			   const struct usp_tick *tick, struct usp_ticker *ticker);
// After that, samples the thread for the tick. Returns whether a second look is wanted.
bool usp_polled_waits_look(struct usp_polled_waits *waits, const struct usp_tick *tick,
			   struct usp_inspector *inspector);
// Notes, a moment after it was read, whether the wait is over. `runs` is of the first look.
void usp_polled_waits_look_again(struct usp_polled_waits *waits, uint64_t runs,
				 struct usp_inspector *inspector);
// Submits all that has been booked.
void usp_polled_waits_flush(struct usp_polled_waits *waits);

// Tells of time in a stop, which the clocks show as a wait.
void usp_polled_waits_note_stop(struct usp_polled_waits *waits, int64_t span_ns);
// Takes a sample of CPU time, or NULL when no more will come.
void usp_polled_waits_take_running(struct usp_polled_waits *waits, const struct usp_sample *sample);
