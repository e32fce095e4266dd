// With `-e '{cycles,cache-misses}:S'` only a group's leader takes samples, and each sample holds
// the running total of every member. It stands for as much of each as has been counted since.
#pragma once

#include "header.h"

struct usp_perf_counters {
	struct usp_cursor rest; // Of the sample in hand.
	size_t skipped_words; // After each id.
	uint64_t thread;
	struct usp_map totals;
};

// Zeroed storage is ready for use.
void usp_perf_counters_deinit(struct usp_perf_counters *counters);
// Starts on a sample that is known to be well formed. False if it holds no group.
bool usp_perf_counters_start(struct usp_perf_counters *counters, const struct perf_event_attr *attr,
			     const struct usp_perf_record *sample, pid_t tid);
// The next member that has counted anything.
bool usp_perf_counters_next(struct usp_perf_counters *counters, uint64_t *event_id_ret,
			    uint64_t *count_ret);
