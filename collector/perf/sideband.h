// Feeds the tracker with the mappings, forks, execs and exits of all CPUs, in time order.
#pragma once

#include "../tracker.h"
#include "events.h"
#include "order.h"

struct usp_sideband_entry {
	uint64_t time_ns;
	size_t offset, size;
};

// Zeroed storage is a new one.
struct usp_sideband {
	struct usp_buffer bytes;
	USP_VECTOR(struct usp_sideband_entry) entries;
	uint64_t drained_until_ns;
	uint64_t lost; // Records.
};

void usp_sideband_deinit(struct usp_sideband *sideband);
// Applies every record from before `now_ns`, which was read before the call. Whatever led to such a
// record is in a ring by then. Appends the threads' exits to `exits`.
void usp_sideband_drain(struct usp_sideband *sideband, struct usp_perf_events *events,
			struct usp_tracker *tracker, uint64_t now_ns, struct usp_happenings *exits);
