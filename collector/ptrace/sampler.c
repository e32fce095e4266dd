#include "running.h"

// A thread that has not run for this long is left alone until its process's clock gives it away.
#define IDLE_AFTER_NS (200 * USP_MS)
// If a thread has run for this long and so many periods since we looked, we were not running.
#define ABSENCE_NS (250 * USP_MS)

enum { CENSUS_REST_FACTOR = 10, ABSENCE_PERIODS = 64 };

struct thread *usp_sampler_find_thread(const struct ptrace_source *sampler, pid_t pid, pid_t tid)
{
	const struct process *process = usp_map_pointer(&sampler->processes, pid);
	return process ? usp_map_pointer(&process->threads, tid) : NULL;
}

bool usp_sampler_lose_if_absent(struct ptrace_source *sampler, struct thread *thread,
				int64_t span_ns)
{
	span_ns = USP_MIN(span_ns, thread->weights.owed_ns);
	if (span_ns <= (int64_t)USP_MAX(ABSENCE_NS, ABSENCE_PERIODS * sampler->period_ns))
		return false;
	thread->weights.owed_ns -= span_ns;
	if (sampler->wall)
		usp_account_owe(&thread->waits.account, NULL, USP_ACTIVITY_RUNNING, span_ns,
				thread->looked_ns);
	else
		usp_pipeline_count_lost(sampler->context->pipeline, USP_LOSS_ABSENCE,
					span_ns / sampler->period_ns);
	return true;
}

// Books what the thread has done since the last look. `tick` is NULL unless it is a tick's look.
// Returns whether it has run.
static bool book(struct ptrace_source *sampler, struct process *process, struct thread *thread,
		 const struct usp_proc_times *times, const struct usp_tick *tick)
{
	const struct usp_interval interval = {
		.start_ns = thread->looked_ns,
		.end_ns = usp_now_ns(),
		.cpu_ns = (int64_t)(times->cpu_ns - thread->times.cpu_ns),
		.runnable_ns = (int64_t)(times->runnable_ns - thread->times.runnable_ns),
		.runs = times->runs - thread->times.runs,
	};
	bool has_run = interval.cpu_ns || interval.runs || thread->is_new;
	thread->is_new = false;
	usp_weights_add_time(&thread->weights, interval.cpu_ns);
	if (tick)
		usp_sampler_lose_if_absent(sampler, thread, interval.cpu_ns);
	process->explained_ns += interval.cpu_ns;
	if (sampler->wall)
		usp_polled_waits_book(&thread->waits, &interval, tick, &sampler->ticker);
	thread->times = *times;
	thread->looked_ns = interval.end_ns;
	if (has_run)
		thread->ran_ns = interval.end_ns;
	return has_run;
}

bool usp_sampler_book(struct ptrace_source *sampler, struct process *process, struct thread *thread)
{
	struct usp_proc_times times;
	if (!usp_task_files_times(&sampler->inspector.files, process->pid, thread->tid, &times))
		return false;
	book(sampler, process, thread, &times, NULL);
	return true;
}

bool usp_sampler_book_and_read(struct ptrace_source *sampler, struct process *process,
			       struct thread *thread, bool *has_run_ret)
{
	struct usp_proc_times times;
	// Opening and closing the files of a crowd in turn would push out those that are in use.
	if (thread->is_active ? !usp_task_files_times(&sampler->inspector.files, process->pid,
						      thread->tid, &times)
			      : !usp_proc_times(process->pid, thread->tid, &times))
		return false;
	*has_run_ret = book(sampler, process, thread, &times, &sampler->tick);
	if (sampler->wall &&
	    usp_polled_waits_look(&thread->waits, &sampler->tick, &sampler->inspector)) {
		*usp_vector_add(&sampler->just_read) = process->pid;
		*usp_vector_add(&sampler->just_read) = thread->tid;
	}
	return true;
}

void usp_sampler_activate(struct process *process, struct thread *thread)
{
	if (!thread->is_active)
		*usp_vector_add(&process->active) = thread->tid;
	thread->is_active = true;
}

// Returns false if the thread has ended.
static bool look(struct ptrace_source *sampler, struct process *process, struct thread *thread)
{
	pid_t tid = thread->tid;
	struct usp_proc_stat stat;
	bool has_run;
	if (!usp_sampler_book_and_read(sampler, process, thread, &has_run))
		return false;
	if (!has_run && !thread->is_active && tid != process->pid)
		return true;
	if (!(thread->is_active
		      ? usp_task_files_stat(&sampler->inspector.files, process->pid, tid, &stat)
		      : usp_proc_stat(process->pid, tid, &stat)) ||
	    usp_proc_is_dead(&stat))
		return false;
	usp_tracker_note_thread(sampler->context->tracker, process->pid, tid, stat.comm,
				thread->looked_ns);
	if (stat.state == 'R')
		thread->ran_ns = thread->looked_ns;
	// The first look at a crowd finds most of it idle.
	if (stat.state == 'R' || (has_run && thread->weights.total_ns))
		usp_running_note(sampler, process, thread, &stat);
	if (thread->ran_ns == thread->looked_ns)
		usp_sampler_activate(process, thread);
	if (thread->weights.owed_ns > (int64_t)ABSENCE_NS)
		usp_running_give_up(
			sampler, process, thread,
			usp_weights_excess(&thread->weights,
					   (int64_t)(ABSENCE_NS / 8 + sampler->period_ns)));
	return true;
}

// For a thread that is taken not to have run since the last look.
static void book_idle(struct ptrace_source *sampler, struct process *process, struct thread *thread)
{
	if (!thread->is_active || thread->waits.is_read)
		book(sampler, process, thread, &thread->times, NULL);
}

static void release_thread(struct ptrace_source *sampler, struct process *process,
			   struct thread *thread)
{
	book_idle(sampler, process, thread);
	usp_polled_waits_take_running(&thread->waits, NULL);
	usp_polled_waits_flush(&thread->waits);
	usp_running_give_up(sampler, process, thread,
			    thread->weights.owed_ns - (int64_t)(2 * sampler->period_ns));
	if (sampler->wall && thread->weights.owed_ns > 0)
		usp_account_owe(&thread->waits.account, NULL, USP_ACTIVITY_RUNNING,
				thread->weights.owed_ns, thread->looked_ns);
	usp_account_deinit(&thread->waits.account);
	usp_inspector_forget(&sampler->inspector, thread->tid);
	free(thread);
}

void usp_sampler_end_thread(struct ptrace_source *sampler, struct process *process, pid_t tid)
{
	release_thread(sampler, process, usp_map_pointer(&process->threads, tid));
	usp_map_remove(&process->threads, tid);
	process->ended_ns = usp_now_ns();
	usp_tracker_note_exit(sampler->context->tracker, tid, process->ended_ns);
}

void usp_sampler_add_thread(struct ptrace_source *sampler, struct process *process, pid_t tid)
{
	struct usp_proc_times times;
	if (!usp_proc_times(process->pid, tid, &times))
		return;
	struct thread *thread = usp_zalloc(1, sizeof(*thread));
	thread->tid = tid;
	usp_account_init(&thread->waits.account, sampler->context, process->pid, tid);
	thread->times = times;
	thread->looked_ns = thread->ran_ns = usp_now_ns();
	// One that was born while we watched owes all its time. A zombie has been here before.
	struct usp_proc_stat stat;
	if (sampler->start_ns && usp_proc_stat(process->pid, tid, &stat) &&
	    !usp_proc_is_dead(&stat))
		usp_weights_add_time(
			&thread->weights,
			(int64_t)USP_MIN(times.cpu_ns, thread->looked_ns - sampler->start_ns));
	// One look is enough to tell whether it is idle.
	thread->is_new = true;
	usp_map_put(&process->threads, tid)->pointer = thread;
}

// Looks at every thread that the ticks do not.
static void take_census(struct ptrace_source *sampler, struct process *process)
{
	USP_CLEANUP(usp_ids_deinit) struct usp_ids tids = { 0 };
	uint64_t start_ns = usp_now_ns();
	usp_proc_threads(process->pid, &tids);
	usp_vector_each (tid, &tids)
		if (!usp_map_find(&process->threads, *tid))
			usp_sampler_add_thread(sampler, process, *tid);
	tids.count = 0;
	usp_map_each (entry, &process->threads)
		if (!((struct thread *)entry->pointer)->is_active)
			*usp_vector_add(&tids) = (pid_t)entry->key;
	usp_vector_each (tid, &tids)
		if (!look(sampler, process, usp_map_pointer(&process->threads, *tid)))
			usp_sampler_end_thread(sampler, process, *tid);
	uint64_t end_ns = usp_now_ns();
	process->census_allowed_ns = end_ns + (end_ns - start_ns) * CENSUS_REST_FACTOR;
}

static void look_at_active(struct ptrace_source *sampler, struct process *process)
{
	size_t kept = 0;
	for (size_t i = 0; i < process->active.count; i++) {
		pid_t tid = process->active.items[i];
		struct thread *thread = usp_map_pointer(&process->threads, tid);
		// A crowd's members are dropped sooner, or a tick would never end.
		uint64_t idle_ns = IDLE_AFTER_NS / (1 + process->active.count / 8);
		if (!look(sampler, process, thread))
			usp_sampler_end_thread(sampler, process, tid);
		else if (thread->looked_ns - thread->ran_ns <= idle_ns ||
			 thread->waits.account.wants_stop)
			process->active.items[kept++] = tid;
		else
			thread->is_active = false;
	}
	process->active.count = kept;
}

// Returns false if the process has ended.
static bool watch(struct ptrace_source *sampler, struct process *process)
{
	if (usp_inspector_needs_rest(&sampler->inspector, process->pid))
		return true;
	// The clock is read first, so that whatever it counts a look after it must have seen.
	uint64_t clock_ns = usp_clock_ns(process->clock);
	look_at_active(sampler, process);
	bool unexplained = !clock_ns || (int64_t)clock_ns > process->explained_ns;
	if (!process->threads.count ||
	    (unexplained && usp_now_ns() >= process->census_allowed_ns)) {
		take_census(sampler, process);
		process->explained_ns = (int64_t)clock_ns;
	}
	return process->threads.count;
}

void usp_sampler_add_process(struct ptrace_source *sampler, pid_t pid)
{
	clockid_t clock;
	if (clock_getcpuclockid(pid, &clock) != 0 ||
	    !usp_tracker_scan(sampler->context->tracker, pid, usp_now_ns()))
		return;
	struct process *process = usp_zalloc(1, sizeof(*process));
	process->pid = pid;
	process->clock = clock;
	usp_map_put(&sampler->processes, pid)->pointer = process;
}

static void release_process(struct ptrace_source *sampler, struct process *process)
{
	usp_map_each (entry, &process->threads)
		release_thread(sampler, process, entry->pointer);
	usp_map_deinit(&process->threads);
	usp_ids_deinit(&process->active);
	free(process);
}

bool usp_sampler_command_has_begun(struct ptrace_source *sampler)
{
	struct usp_proc_stat stat;
	pid_t pid = sampler->context->options->pid;
	if (usp_proc_stat(pid, 0, &stat) && stat.stack_addr == sampler->before_exec.stack_addr &&
	    strcmp(stat.comm, sampler->before_exec.comm) == 0)
		return false;
	sampler->awaits_exec = false;
	sampler->start_ns = usp_now_ns();
	usp_sampler_add_process(sampler, pid);
	return true;
}

void usp_sampler_tick(struct ptrace_source *sampler)
{
	struct usp_tracker *tracker = sampler->context->tracker;
	if (sampler->awaits_exec && !usp_sampler_command_has_begun(sampler))
		return;
	sampler->tick_count++;
	USP_CLEANUP(usp_ids_deinit) struct usp_ids pids = { 0 };
	usp_births_find(&sampler->births, &sampler->processes, &pids);
	usp_vector_each (pid, &pids)
		usp_sampler_add_process(sampler, *pid);
	pids.count = 0;
	usp_map_each (entry, &sampler->processes)
		if (!watch(sampler, entry->pointer))
			*usp_vector_add(&pids) = (pid_t)entry->key;
	usp_vector_each (pid, &pids) {
		release_process(sampler, usp_map_pointer(&sampler->processes, *pid));
		usp_map_remove(&sampler->processes, *pid);
		// It ends the threads that the tracker saw and we never did.
		usp_tracker_scan(tracker, *pid, usp_now_ns());
	}
	usp_running_publish(sampler);
	usp_tracker_advance(tracker, usp_now_ns());
	if (!sampler->start_ns)
		sampler->start_ns = usp_now_ns();
}

void usp_sampler_flush(struct ptrace_source *sampler)
{
	usp_map_each (process_entry, &sampler->processes) {
		struct process *process = process_entry->pointer;
		usp_map_each (entry, &process->threads) {
			struct thread *thread = entry->pointer;
			book_idle(sampler, process, thread);
			usp_polled_waits_flush(&thread->waits);
		}
	}
}

void usp_sampler_release_all(struct ptrace_source *sampler)
{
	usp_map_each (entry, &sampler->processes)
		release_process(sampler, entry->pointer);
	usp_map_deinit(&sampler->processes);
}
