// Whether a thread's signals let it be traced, and stopped by a timer, without its noticing.
#pragma once

#include "../ptrace/task_files.h"
#include "collector/holds.h"

// The signal that the timer may send. With 0, the refusal is USP_REFUSAL_NONE if the thread is
// gone.
int usp_consent_signal(struct usp_task_files *files, pid_t pid, pid_t tid,
		       enum usp_stop_refusal *refusal_ret);
// Whether the kernel would have dropped the signal, had the thread not been traced.
bool usp_consent_ignores(struct usp_task_files *files, pid_t pid, pid_t tid, int signal);
