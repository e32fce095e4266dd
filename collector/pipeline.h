// The worker pool. Samples go in by batches, are resolved in parallel, and reach the tally in the
// order in which they came. One thread at a time may call these.
#pragma once

#include "tally.h"

struct usp_pipeline;

// With a `start_ns` of 0, the profile starts at its first sample.
struct usp_error *usp_pipeline_create(const struct usp_profile_settings *settings,
				      size_t worker_count, uint64_t start_ns,
				      struct usp_pipeline **ret);
void usp_pipeline_destroy(struct usp_pipeline *pipeline);

// Takes over a sample that has its plan. For an offline source it waits while the workers are
// behind; a live one must watch usp_sample_bytes_in_use itself.
void usp_pipeline_submit(struct usp_pipeline *pipeline, struct usp_sample *sample);
// Has `take` take over each sample that is submitted, until it is set to NULL.
void usp_pipeline_divert(struct usp_pipeline *pipeline,
			 void (*take)(void *context, struct usp_sample *sample), void *context);
// The source's period is now this many of the settings'. Samples are counted in the latter.
void usp_pipeline_set_stride(struct usp_pipeline *pipeline, unsigned stride);
// The CPU time of all that has been submitted, which the totals show only later.
uint64_t usp_pipeline_running_weight(const struct usp_pipeline *pipeline);
void usp_pipeline_count_lost(struct usp_pipeline *pipeline, enum usp_loss cause, uint64_t count);
// Hands the batch so far to a worker.
void usp_pipeline_flush(struct usp_pipeline *pipeline);
// How many batches have been handed over.
uint64_t usp_pipeline_batch_count(const struct usp_pipeline *pipeline);
// Waits until so many are in the tally. Any thread, at any time.
void usp_pipeline_await(struct usp_pipeline *pipeline, uint64_t batch_count);
// Waits until all that was submitted is in the tally. That is the caller's until the next submit.
struct usp_tally *usp_pipeline_drain(struct usp_pipeline *pipeline);
// Drains, gives the tally away, and starts a new one.
struct usp_error *usp_pipeline_restart(struct usp_pipeline *pipeline, uint64_t start_ns,
				       struct usp_tally **ret);
// Over all tallies, without waiting for the workers.
struct usp_totals usp_pipeline_totals(struct usp_pipeline *pipeline);
