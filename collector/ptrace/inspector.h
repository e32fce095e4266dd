// Takes samples of threads that do not move: blocked ones, read without their knowing, and ones
// stopped through ptrace. It belongs to the tracker's thread.
#pragma once

#include "../capture.h"
#include "base/clock.h"
#include "task_files.h"
#include "tracer.h"

struct usp_inspector {
	struct usp_tracker *tracker;
	struct usp_capturer *capturer;
	struct usp_tracer tracer;
	bool may_stop;
	bool has_other_errands; // Some of the tracer's are not the inspector's.
	struct usp_task_files files;
	// With no perf records to tell of new mappings, they are read again whenever the process
	// has had a page fault, without which no new code can run.
	bool reads_mappings;
	struct usp_map map_readings; // By pid.
	struct usp_map woken; // For each tid, the registers at the stop that we woke it for.
	// What stops have shown, by the part of a waiting stack that can be unwound without it.
	struct usp_map frame_pointers;
	struct usp_map stopped_stacks; // The hashes of the whole stacks at those stops.
	uint64_t next_search_ns, search_rest; // After one that found no frame pointer.
	struct usp_map wanted_frames; // For each tid that wants a stop, the frames in that part.
};

// See usp_capturer_create for `wake_fd`, and struct usp_stopper for `child`.
struct usp_error *usp_inspector_init(struct usp_inspector *inspector,
				     const struct usp_stack_settings *settings,
				     struct usp_tracker *tracker, int wake_fd, pid_t child);
// Due after a failure too.
void usp_inspector_deinit(struct usp_inspector *inspector);

// Gives a held sample with its plan, for the caller to weigh. NULL if the thread is not blocked, or
// woke during the read. `wants_stop_ret` says that the stack needs more registers than a blocked
// thread shows.
struct usp_sample *usp_inspect_blocked(struct usp_inspector *inspector, pid_t pid, pid_t tid,
				       bool *wants_stop_ret);
// Asks for a stop of a blocked thread. False where its wait might not survive one.
bool usp_inspector_stop_in_wait(struct usp_inspector *inspector, pid_t pid, pid_t tid);
// Takes the report of a USP_ERRAND_STOP. Gives its sample, with a plan; or NULL.
const struct usp_sample *usp_inspector_take_stop(struct usp_inspector *inspector,
						 const struct usp_report *report);
// Gives a plan to an errand's sample. False if the mappings were changing under it.
bool usp_inspector_attribute(struct usp_inspector *inspector, struct usp_sample *sample);

// Whether the thread is in a wait now, and may be read there.
bool usp_inspector_is_blocked(struct usp_inspector *inspector, pid_t pid, pid_t tid);
// False if the process is gone.
bool usp_inspector_refresh_mappings(struct usp_inspector *inspector, pid_t pid, pid_t tid);
// Whether the process's maps are so costly to read that a sample had better wait.
bool usp_inspector_needs_rest(const struct usp_inspector *inspector, pid_t pid);
// Has the next refresh read them.
void usp_inspector_forget_mappings(struct usp_inspector *inspector, pid_t pid);
void usp_inspector_forget(struct usp_inspector *inspector, pid_t tid);

static inline bool usp_inspector_awaits(const struct usp_inspector *inspector, pid_t tid)
{
	return usp_tracer_runs(&inspector->tracer, USP_ERRAND_STOP, tid);
}
