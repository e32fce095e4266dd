// A source of live samples. The session's tracker thread drives it, under the session's lock.
#pragma once

#include "collector/session.h"
#include "pipeline.h"
#include "ptrace/inspector.h"
#include "tracker.h"

struct usp_source_context {
	const struct usp_session_options *options;
	uint64_t period_ns; // The options' period, or for now a multiple of it.
	struct usp_tracker *tracker;
	struct usp_pipeline *pipeline;
	int wake_fd; // An eventfd that has `step` called soon.
};

struct usp_error *usp_source_inspector_init(const struct usp_source_context *context,
					    struct usp_inspector *inspector);
// Attaching takes descriptors for each thread on each CPU. Fork a command before this.
struct usp_error *usp_source_raise_file_limit(void);

// Embed one to implement it.
struct usp_source {
	// Does what is due, and returns when to be called again. It is called sooner if one of
	// `fds` becomes readable.
	uint64_t (*step)(struct usp_source *source);
	// Tells the tracker of all processes that have begun or ended. Not on the tracker's thread.
	void (*catch_up)(struct usp_source *source);
	// Submits all that it can, including waits that still go on. Nor is this.
	void (*flush)(struct usp_source *source);
	// Leaves no thread stopped or traced.
	void (*let_go)(struct usp_source *source);
	// Goes on at another period, which it stores in its own context. False if it cannot.
	bool (*set_period)(struct usp_source *source, struct usp_source_context *context,
			   uint64_t period_ns);
	// Stops sampling and submits the rest.
	void (*finish)(struct usp_source *source);
	void (*destroy)(struct usp_source *source);
	struct usp_ids fds;
	bool may_lock_memory; // To wait for them.
	uint64_t lost_records; // Of mappings, forks and exits.
	const struct usp_pauses *pauses;
	struct usp_hold_counts holds;
};

// The error's os_code is not 0 where sampling by ptrace could do instead.
struct usp_error *usp_perf_source_create(const struct usp_source_context *context,
					 struct usp_source **ret);
struct usp_error *usp_ptrace_source_create(const struct usp_source_context *context,
					   struct usp_source **ret);
