// One stop of one thread, from the seize to the detach. Between stops, a thread's signals, job
// control and debuggers know nothing of us. If we die, the kernel lets it go.
// All calls come from one thread. Only its end lets go of a thread that has not stopped.
#pragma once

#include "../sample.h"

#include <time.h>

struct usp_stopped_thread {
	pid_t pid, tid;
	struct usp_regs regs;
	bool is_32_bit;
	bool in_system_call;
	long call_number; // -1 outside a system call, and on arm64 where it is not known.
	bool was_waiting; // We woke it from a system call that had not finished.
	int signal; // The one that was on its way to the thread, or 0.
	bool is_group_stop;
};

// Whether the stop may have ended a large read or write early.
bool usp_stop_cut_transfer(const struct usp_stopped_thread *thread);

enum usp_stop_state { USP_STOP_AWAITED, USP_STOP_MADE, USP_STOP_ENDED };

struct usp_stopper {
	pid_t child; // Whose exit status is not ours to collect, or 0.
	timer_t timer;
	bool has_timer;
	int schedstat_fd;
	uint64_t queued_ns, stopped_ns;
	pid_t pid, tid; // Of the thread that is seized, or 0.
};

// Cuts short a sleep or a wait of a thread that has a stopper.
#define USP_NUDGE_SIGNAL SIGRTMIN

// Call it before the first stopper's thread starts.
void usp_stoppers_prepare(void);
void usp_stopper_init(struct usp_stopper *stopper, pid_t child);
void usp_stopper_deinit(struct usp_stopper *stopper);

// Whether a thread of the process may be traced, without stopping any: 0, or an errno. Any thread.
int usp_stopper_probe(pid_t pid);

// Traces the thread, which runs on. Returns 0 or an errno.
int usp_stopper_seize(struct usp_stopper *stopper, pid_t pid, pid_t tid);
void usp_stopper_interrupt(const struct usp_stopper *stopper);
// Waits for a few milliseconds at most. A system call that the stop has made fail is set to start
// again.
enum usp_stop_state usp_stopper_await(struct usp_stopper *stopper, struct usp_stopped_thread *ret);
// Lets the stopped thread go on, with that signal or with 0. Returns how long it stood.
uint64_t usp_stopper_release(struct usp_stopper *stopper, int signal);
