// The ptrace sampler's table of processes and threads, and its readings of their clocks. The
// samples of running threads come from looks.h.
#pragma once

#include "base/clock.h"
#include "births.h"
#include "waits.h"
#include "watchlist.h"
#include "weights.h"

#define MIN_TICK_NS (200 * USP_US)
// Between two readings of all the clocks.
#define MIN_ROUND_GAP_NS USP_MS

struct thread {
	pid_t tid;
	struct usp_polled_waits waits; // With --wall.
	struct usp_proc_times times; // At the last look.
	uint64_t looked_ns, ran_ns;
	struct usp_weights weights;
	uint64_t kernel_ns; // At the last look that found it to have run.
	struct usp_watched watched; // Zeroed until then.
	unsigned stack_tries;
	bool is_new, is_active;
};

struct process {
	pid_t pid;
	clockid_t clock;
	int64_t explained_ns; // How much of its CPU time the looks at its threads have seen.
	uint64_t census_allowed_ns;
	uint64_t ended_ns; // When a thread of it last did.
	uint64_t refreshed_tick, code_kib; // Of its mappings.
	struct usp_map threads;
	struct usp_ids active;
};

struct ptrace_source {
	struct usp_source source;
	const struct usp_source_context *context;
	struct usp_inspector inspector;
	struct usp_births births;
	struct usp_map processes;
	struct usp_watchlist watchlist;
	struct usp_watched_threads next_watched;
	struct usp_map foreign_cpus; // Until when each is taken to be outside our cpuset.
	uint64_t tick_count;
	bool wall, awaits_exec;
	struct usp_proc_stat before_exec;
	uint64_t start_ns, period_ns, next_tick_ns, next_batch_ns;
	// With --wall there are more ticks than samples. Those between only look for waits.
	struct usp_ticker ticker;
	struct usp_tick tick; // The last one.
	uint64_t next_round_ns;
	size_t turn; // Of the active threads, for a tick that looks at only one.
	struct usp_ids just_read; // The pid and tid of each new wait that this tick has read.
};

static inline uint64_t tick_ns_of(const struct ptrace_source *sampler)
{
	return USP_MAX(sampler->period_ns, MIN_TICK_NS);
}

struct thread *usp_sampler_find_thread(const struct ptrace_source *sampler, pid_t pid, pid_t tid);
void usp_sampler_add_process(struct ptrace_source *sampler, pid_t pid);
void usp_sampler_add_thread(struct ptrace_source *sampler, struct process *process, pid_t tid);
void usp_sampler_end_thread(struct ptrace_source *sampler, struct process *process, pid_t tid);
void usp_sampler_activate(struct process *process, struct thread *thread);
// Counts CPU time as lost, and returns true, if it is too long for one sample to stand for.
bool usp_sampler_lose_if_absent(struct ptrace_source *sampler, struct thread *thread,
				int64_t span_ns);
// These return false if the thread has ended.
bool usp_sampler_book(struct ptrace_source *sampler, struct process *process,
		      struct thread *thread);
bool usp_sampler_book_and_read(struct ptrace_source *sampler, struct process *process,
			       struct thread *thread, bool *has_run_ret);
// Until its exec, the command is a copy of ourselves.
bool usp_sampler_command_has_begun(struct ptrace_source *sampler);
// Looks at every process.
void usp_sampler_tick(struct ptrace_source *sampler);
void usp_sampler_flush(struct ptrace_source *sampler);
void usp_sampler_release_all(struct ptrace_source *sampler);
