// Plays a recording's records into the tracker and the pipeline, as the live collector does.
#pragma once

#include "../pipeline.h"
#include "../tracker.h"
#include "chain.h"
#include "collector/perf_data.h"
#include "counters.h"
#include "origin.h"
#include "rounds.h"

// Zeroed storage, with `name` and `options` set, is ready for records.
struct usp_replay {
	const char *name;
	const struct usp_perf_data_settings *options;
	struct usp_perf_header header;
	struct usp_perf_origin origin;
	uint64_t malformed_count, unmapped_count;
	uint64_t last_time_ns; // Of the record taken last.
	uint64_t delivered_ns; // Of the last to have left the queue.

	// The rest starts at the first of the kernel's records, when a pipe has named its events.
	size_t event; // The chosen one.
	char *value_name;
	struct usp_fixed_label host;
	struct usp_profile_settings settings;
	struct usp_pipeline *pipeline;
	struct usp_tracker *tracker;
	struct usp_symbolizer *symbolizer;
	struct usp_chain_judge judge;
	struct usp_rounds rounds;
	struct usp_perf_counters counters;
	USP_VECTOR(uint64_t) kernel_chain;
	bool has_foreign_stacks;
	uint64_t lost_records, lost_samples, next_trim_ns;
};

void usp_replay_deinit(struct usp_replay *replay);
struct usp_error *usp_replay_take(struct usp_replay *replay, const struct usp_perf_record *record);
struct usp_error *usp_replay_finish(struct usp_replay *replay, struct usp_profile **ret);
