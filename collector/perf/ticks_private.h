// What ticks.c, which takes the records, shares with alarms.c, which plans the reader's sleep.
#pragma once

#include "base/clock.h"
#include "ticks.h"

// The least that it takes a thread to get back to its code.
#define MIN_LATENCY_NS (10 * USP_US)

// Nothing but the scheduler's ways decides this part of a reach.
#define BASE_REACH_NS (50 * USP_US)

enum {
	LATENCIES_PER_REACH = 5,
	FITFUL_REACHES = 3,
	MIN_FITFUL_NAPS = 8, // A thread also blocks as it starts, and as it moves to another CPU.
	PROMPT = 3, // Nearly every wake-up takes fewer latencies.
};

static inline uint64_t period(const struct usp_ticks *ticks)
{
	return ticks->timers.period_ns;
}

static inline uint64_t latency(const struct usp_ticks *ticks)
{
	// Without probes the reader seldom wakes by its timer, and a bad first estimate would last.
	uint64_t usual_ns = ticks->promptness.usual_ns;
	if (ticks->sample_delay_ns)
		usual_ns = USP_MIN(usual_ns, ticks->sample_delay_ns);
	return USP_MAX(usual_ns, MIN_LATENCY_NS);
}

// From a look to its probe's tick. A system call that delays the look by less than this leaves the
// tick where it is.
static inline uint64_t reach(const struct usp_ticks *ticks)
{
	return USP_MAX(BASE_REACH_NS + LATENCIES_PER_REACH * latency(ticks),
		       2 * ticks->events->min_probe_ns);
}

static inline bool drops_ticks(const struct usp_ticks *ticks)
{
	return ticks->events->sample_attr.exclude_kernel;
}

// The reader cannot come each time that such a thread wakes. No tick would fall in the first part
// of its work, and after so short a nap the scheduler would often refuse.
static inline bool is_fitful(const struct usp_ticks *ticks, const struct usp_timer *timer)
{
	if (!timer || timer->naps < MIN_FITFUL_NAPS ||
	    (float)timer->awake_ns > 4 * timer->burst_ns + (float)reach(ticks))
		return false;
	return USP_MIN(timer->burst_ns, timer->nap_ns) < (float)(BASE_REACH_NS + reach(ticks)) &&
	       timer->burst_ns < (float)(8 * reach(ticks));
}

// A timer runs for a moment before each switch in, and after each switch out.
static inline uint64_t most_run(const struct usp_ticks *ticks, const struct usp_probe *probe)
{
	return probe->ran_ns + probe->runs * latency(ticks) / 2;
}

// Returns how many looks were due before that time.
uint32_t usp_ticks_pass_looks(struct usp_ticks *ticks, uint64_t time_ns);
// The doorbell rings when any thread of the target comes to this CPU.
void usp_ticks_set_doorbell(struct usp_ticks *ticks, bool is_on);
