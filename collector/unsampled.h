// Puts CPU time that no sample stands for into the profile. Only for the tracker's thread.
#pragma once

#include "source.h"

// Each submits the whole periods in `span_ns`, which may be negative, and returns their time.
int64_t usp_unsampled_submit(const struct usp_source_context *context, pid_t pid, pid_t tid,
			     enum usp_gap gap, int64_t span_ns);
// For the time of no one thread. With a `pid` of 0, it is of several processes with that name.
int64_t usp_unsampled_submit_shared(const struct usp_source_context *context, pid_t pid,
				    const char *comm, enum usp_gap gap, int64_t span_ns);
