// What ticks.c, which takes the records, shares with alarms.c, which plans the reader's sleep.
#pragma once

#include "base/clock.h"
#include "ticks.h"

// The least that it takes a thread to get back to its code.
#define MIN_LATENCY_NS (10 * USP_US)

enum {
	// From a look to its probe's tick, in latencies. A system call that delays the look by less
	// than this leaves the tick where it is.
	REACH = 10,
	FITFUL_REACHES = 3,
	PROMPT = 3, // Nearly every wake-up takes fewer latencies.
};

static inline uint64_t period(const struct usp_ticks *ticks)
{
	return ticks->timers.period_ns;
}

static inline uint64_t latency(const struct usp_ticks *ticks)
{
	return USP_MAX(ticks->promptness.usual_ns, MIN_LATENCY_NS);
}

static inline uint64_t reach(const struct usp_ticks *ticks)
{
	return USP_MAX(REACH * latency(ticks), 2 * ticks->events->min_probe_ns);
}

static inline bool drops_ticks(const struct usp_ticks *ticks)
{
	return ticks->events->sample_attr.exclude_kernel;
}

// The reader cannot come each time that such a thread wakes. No tick would fall in the first part
// of its work, and after so short a nap the scheduler would often refuse.
static inline bool is_fitful(const struct usp_ticks *ticks, const struct usp_timer *timer)
{
	if (!timer || !timer->nap_ns ||
	    (float)timer->awake_ns > 4 * timer->burst_ns + (float)reach(ticks))
		return false;
	return USP_MIN(timer->burst_ns, timer->nap_ns) < 1.5F * (float)reach(ticks) &&
	       timer->burst_ns < (float)(8 * reach(ticks));
}

// A timer runs for a moment before each switch in, and after each switch out.
static inline uint64_t most_run(const struct usp_ticks *ticks, const struct usp_probe *probe)
{
	return probe->ran_ns + probe->runs * latency(ticks) / 2;
}

// Returns how many looks were due before that time.
uint32_t usp_ticks_pass_looks(struct usp_ticks *ticks, uint64_t time_ns);
