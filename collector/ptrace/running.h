// The ptrace sampler's dealings with its looks at CPUs: what they are told, and what they bring.
#pragma once

#include "sampler.h"

// Notes what a tick has read of a thread that has run.
void usp_running_note(struct ptrace_source *sampler, struct process *process, struct thread *thread,
		      const struct usp_proc_stat *stat);
// After a tick, tells the looks of the active threads, and starts those that are missing.
void usp_running_publish(struct ptrace_source *sampler);
// The context is the sampler.
void usp_running_take_report(void *context, struct usp_report *report);
// Puts CPU time that no look has met into the profile.
void usp_running_give_up(struct ptrace_source *sampler, const struct process *process,
			 struct thread *thread, int64_t span_ns);
