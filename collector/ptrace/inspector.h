// Takes samples of threads that do not move: blocked ones, read without their knowing, and ones
// stopped through ptrace. It belongs to the tracker's thread.
#pragma once

#include "../capture.h"
#include "base/clock.h"
#include "second_opinion.h"
#include "task_files.h"
#include "tracer.h"

// A thread in an uninterruptible sleep does not stop, and one that waits for a CPU does so late.
#define USP_STOP_PATIENCE_NS (500 * USP_MS)

struct usp_inspector {
	struct usp_tracker *tracker;
	struct usp_capturer *capturer;
	struct usp_tracer tracer;
	struct usp_second_opinion opinion;
	struct usp_task_files files;
	// With no perf records to tell of new mappings, they are read again whenever the process
	// has had a page fault, without which no new code can run.
	bool reads_mappings;
	struct usp_map map_readings; // By pid.
	struct usp_map woken; // For each tid, the registers at the stop that we woke it for.
	// What stops have shown, by the part of a waiting stack that can be unwound without it.
	struct usp_map frame_pointers;
	struct usp_map stopped_stacks; // The hashes of the whole stacks at those stops.
	struct usp_map wanted_frames; // For each tid that wants a stop, the frames in that part.
};

// See usp_capturer_create for `wake_fd`, and struct usp_tracer for `child`.
struct usp_error *usp_inspector_init(struct usp_inspector *inspector,
				     const struct usp_stack_settings *settings,
				     struct usp_tracker *tracker, int wake_fd, pid_t child);
// Due after a failure too.
void usp_inspector_deinit(struct usp_inspector *inspector);

// These give a held sample with its plan, for the caller to weigh; or NULL.
// NULL also if the thread is not blocked, or woke during the read. `wants_stop_ret` says that the
// stack needs more registers than a blocked thread shows.
struct usp_sample *usp_inspect_blocked(struct usp_inspector *inspector, pid_t pid, pid_t tid,
				       bool *wants_stop_ret);
// Call it from a visit of the inspector's tracer.
struct usp_sample *usp_inspect_stopped(struct usp_inspector *inspector,
				       const struct usp_stopped_thread *thread);

// Whether the thread is in a wait now, and may be read there.
bool usp_inspector_is_blocked(struct usp_inspector *inspector, pid_t pid, pid_t tid);
// Whether the process's maps are so costly to read that a sample had better wait.
bool usp_inspector_needs_rest(const struct usp_inspector *inspector, pid_t pid);
// Asks for a stop. False, with a notice unless the thread is gone, if that is not allowed.
bool usp_inspector_interrupt(struct usp_inspector *inspector, pid_t pid, pid_t tid);
// Waits up to `span_ns` for all the stops that were asked for, and visits them.
void usp_inspector_await(struct usp_inspector *inspector, uint64_t span_ns,
			 void (*visit)(void *context, const struct usp_stopped_thread *thread),
			 void *context);
void usp_inspector_forget(struct usp_inspector *inspector, pid_t tid);
