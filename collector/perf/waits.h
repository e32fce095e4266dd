// --wall with perf events: context switches time each wait, and its stack is read once.
// It belongs to the tracker's thread.
#pragma once

#include "../account.h"
#include "../ptrace/inspector.h"
#include "order.h"

struct usp_waits {
	const struct usp_source_context *context;
	struct usp_inspector *inspector;
	struct usp_map threads;
	struct usp_ids unread; // Threads that have blocked since the last tick.
};

// Submits what is owed up to now.
void usp_waits_deinit(struct usp_waits *waits);
// For a thread that was there before the events: it waits until a switch says otherwise.
void usp_waits_adopt(struct usp_waits *waits, pid_t pid, pid_t tid);
// Takes happenings in time order. A sample has its plan, and stays the caller's.
void usp_waits_take(struct usp_waits *waits, const struct usp_happening *happening);
// Once a period: reads the threads that have blocked and still wait.
void usp_waits_read(struct usp_waits *waits);
// Tells of a stop. The sample may be NULL, and stays the caller's.
void usp_waits_take_stop(struct usp_waits *waits, pid_t tid, const struct usp_sample *sample);
// Pays for the waits that still go on, up to `now_ns`.
void usp_waits_flush(struct usp_waits *waits, uint64_t now_ns);
