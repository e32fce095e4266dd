// What events.c, rings.c and attach.c share.
#pragma once

#include "events.h"

// Returns a descriptor, or -1 with errno set.
int usp_perf_open(const struct perf_event_attr *attr, pid_t tid, int cpu, unsigned long flags);
// A disabled event that counts nothing.
struct perf_event_attr usp_perf_dummy_attr(void);

struct usp_error *usp_perf_events_map(struct usp_perf_events *events,
				      const struct usp_session_options *options);
void usp_perf_events_unmap(struct usp_perf_events *events);

// How many are left with events on so many threads, plus one; or 0 if those do not fit.
uint64_t usp_perf_events_spare_descriptors(const struct usp_perf_events *events,
					   size_t thread_count);
// Leaves the list empty.
void usp_close_all(struct usp_ids *fds);
