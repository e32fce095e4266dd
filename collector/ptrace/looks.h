// The errand that samples one CPU without perf events. It wakes there at random moments, and so
// holds the thread that was running. That thread's stack is searched for a system call that a stop
// could disturb. Without one it is stopped, for its registers; otherwise it is read as it stands.
#pragma once

#include "collector/session.h"
#include "tracer.h"
#include "watchlist.h"

// Each report has a sample whose weight is the time that its look stands for. The errand ends when
// no thread has been on the CPU for a while.
bool usp_looks_start(struct usp_tracer *tracer, struct usp_watchlist *list, int cpu,
		     enum usp_hold_mode hold, uint64_t period_ns);
