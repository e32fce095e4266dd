// What the tracker's files share.
#pragma once

#include "roster.h"
#include "tracker.h"

struct usp_prepare_request {
	struct usp_plan *plan;
	pid_t tid;
};

// Where a process has many mappings, those that it adds in a row go into one plan, from the time of
// the first. No sample can have been in them too early.
struct usp_growth {
	struct usp_space *space; // NULL between such rows.
	pid_t pid;
	uint64_t time_ns;
	USP_VECTOR(struct usp_mapping) added;
};

struct usp_tracker {
	bool offline;
	struct usp_module_cache *modules;
	struct usp_roster roster;
	struct usp_growth growth;

	USP_VECTOR(struct usp_prepare_request) requests; // Under the roster's lock.
	struct usp_live live;
};

static inline struct usp_process *usp_tracker_process(const struct usp_tracker *tracker, pid_t pid)
{
	return usp_map_pointer(&tracker->roster.processes, pid);
}

// Gives the process a plan with no mappings, as after an exec.
struct usp_process *usp_tracker_start_image(struct usp_tracker *tracker, pid_t pid,
					    const char *comm, uint64_t time_ns);
// Readies a plan that is not published yet for one of its mappings.
void usp_tracker_adopt(struct usp_tracker *tracker, struct usp_plan *plan,
		       const struct usp_mapping *mapping);
void usp_tracker_prepare_runtime(struct usp_tracker *tracker, const struct usp_plan *plan,
				 pid_t tid, struct usp_interp *interp);
