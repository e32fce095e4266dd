// Stops single threads for a moment. A thread is traced only from the request to the end of the
// visit, so between visits its signals, job control and debuggers know nothing of us. If we die,
// the kernel lets it go. All calls but _init and _deinit come from one thread.
#pragma once

#include "base/error.h"
#include "base/map.h"
#include "unwind/arch.h"

#include <pthread.h>
#include <sys/types.h>

struct usp_stopped_thread {
	pid_t pid, tid;
	bool ended; // Then nothing below is set.
	struct usp_regs regs;
	bool is_32_bit;
	bool in_system_call;
	bool was_waiting; // We woke it from a system call that had not finished.
};

struct usp_tracer {
	int signal_fd; // Readable when a thread may have stopped.
	pid_t child; // Whose exit status is not ours to collect, or 0.
	struct usp_map pending; // Each tid's pid. Changed under the lock, for the reaper's sake.
	pthread_mutex_t lock;
	pthread_cond_t ending;
	pthread_t reaper;
	bool has_reaper, is_ending;
};

// SIGCHLD must be blocked in every thread.
struct usp_error *usp_tracer_init(struct usp_tracer *tracer, pid_t child);
// Threads that have not stopped yet are let go when the tracing thread ends.
void usp_tracer_deinit(struct usp_tracer *tracer);

// Whether a thread of the process may be traced, without stopping any: 0, or an errno. Any thread.
int usp_tracer_probe(pid_t pid);
// Returns 0, also if the thread was asked before, or an errno.
int usp_tracer_interrupt(struct usp_tracer *tracer, pid_t pid, pid_t tid);
// Visits each thread that has stopped or ended, and lets it go. It does not wait.
void usp_tracer_poll(struct usp_tracer *tracer,
		     void (*visit)(void *context, const struct usp_stopped_thread *thread),
		     void *context);

static inline bool usp_tracer_awaits(const struct usp_tracer *tracer, pid_t tid)
{
	return usp_map_find(&tracer->pending, tid);
}
