// The errand that stops one thread once, wherever it is.
#pragma once

#include "target/system_calls.h"
#include "tracer.h"

// Whether the kernel would restart the blocked thread's call so that the program cannot tell.
bool usp_wait_survives_stop(pid_t pid, pid_t tid, const struct usp_blocked_call *call);

// With a `wait`, the thread is stopped only if it is still in that. The report's refusal is an
// errno.
bool usp_interrupt_start(struct usp_tracer *tracer, pid_t pid, pid_t tid,
			 const struct usp_blocked_call *wait);
