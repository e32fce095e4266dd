// --wall with perf events: context switches time each wait, and ticks choose those that are read.
// It belongs to the tracker's thread.
#pragma once

#include "../account.h"
#include "../ticker.h"
#include "order.h"

struct usp_waits {
	const struct usp_source_context *context;
	struct usp_inspector *inspector;
	struct usp_map threads;
	struct usp_ids unread; // Threads that may be in a wait that has not been read.
	struct usp_ticker ticker;
};

void usp_waits_init(struct usp_waits *waits, const struct usp_source_context *context,
		    struct usp_inspector *inspector);
// Submits what is owed up to now. It may be called twice.
void usp_waits_deinit(struct usp_waits *waits);
// For a thread that was there before the events: it waits until a switch says otherwise.
void usp_waits_adopt(struct usp_waits *waits, pid_t pid, pid_t tid);
// Takes happenings in time order. A sample has its plan, and stays the caller's.
void usp_waits_take(struct usp_waits *waits, const struct usp_happening *happening);

static inline uint64_t usp_waits_next_tick(const struct usp_waits *waits)
{
	return waits->ticker.next.time_ns;
}

// Reads some threads that wait. Call it when that tick is due, as soon as the happenings up to
// `now_ns` have been taken: each microsecond between the two puts short waits out of reach.
void usp_waits_tick(struct usp_waits *waits, uint64_t now_ns);
// Tells of a stop. The sample may be NULL, and stays the caller's.
void usp_waits_take_stop(struct usp_waits *waits, pid_t tid, const struct usp_sample *sample);
// Submits what is owed up to `now_ns`, also for the waits that still go on.
void usp_waits_flush(struct usp_waits *waits, uint64_t now_ns);
