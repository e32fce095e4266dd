// Puts what the rings say into one order, and gives each sample the final word on its hold.
#pragma once

#include "../sample.h"

enum usp_happening_kind {
	USP_HAPPENED_SAMPLE,
	USP_HAPPENED_SWITCH_IN,
	USP_HAPPENED_PREEMPTION,
	USP_HAPPENED_BLOCKING,
	USP_HAPPENED_EXIT,
	USP_HAPPENED_CLOCK, // A thread's CPU clock was read.
	USP_HAPPENED_STOP, // A timed stop gave a sample.
	USP_HAPPENED_LAST_STOP, // A thread's timed stops have ended.
	USP_HAPPENED_BLINDNESS, // A ring was full, so switches may be missing.
};

struct usp_happening {
	uint64_t time_ns;
	pid_t pid, tid;
	enum usp_happening_kind kind;
	union {
		struct usp_sample *sample; // Owned.
		uint64_t clock_ns;
		int refusal;
		uint64_t end_ns; // Of the blindness.
	};
};

struct usp_happenings {
	struct usp_happening *items;
	size_t count, capacity;
};

// Destroys the samples that are still in it.
void usp_happenings_deinit(struct usp_happenings *happenings);

// Zeroed storage is an empty one.
struct usp_order {
	struct usp_happenings pending; // Add to it in any order.
	uint64_t blind_until_ns;
};

// For those of a period that no longer holds.
void usp_order_drop_samples(struct usp_order *order);
// Passes on, in time order, what happened before `horizon_ns`, up to which all rings have been
// read. A sample whose reads reach past it waits, and so does all that follows. `take` owns each
// sample that it is given.
void usp_order_release(struct usp_order *order, uint64_t horizon_ns,
		       void (*take)(void *context, const struct usp_happening *happening),
		       void *context);
