#include "sampler.h"

// A thread that has not run for this long is left alone until its process's clock gives it away.
#define IDLE_AFTER_NS (200 * USP_MS)
// One stack cannot stand for more CPU time than this, or than MAX_PASSED_PERIODS twice.
#define MAX_WEIGHT_NS (250 * USP_MS)

enum {
	CENSUS_REST_FACTOR = 10,
	// See sample_stop.
	MAX_PASSED_PERIODS = 32,
};

struct thread *usp_sampler_find_thread(const struct ptrace_source *sampler, pid_t pid, pid_t tid)
{
	const struct process *process = usp_map_pointer(&sampler->processes, pid);
	return process ? usp_map_pointer(&process->threads, tid) : NULL;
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
	thread->owed_cpu_ns += interval.cpu_ns;
	process->explained_ns += interval.cpu_ns;
	if (sampler->wall)
		usp_polled_waits_book(&thread->waits, &interval, tick, &sampler->ticker);
	thread->times = *times;
	thread->looked_ns = interval.end_ns;
	if (has_run)
		thread->ran_ns = interval.end_ns;
	return has_run;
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
	if (!usp_proc_stat(process->pid, tid, &stat) || usp_proc_is_dead(&stat))
		return false;
	usp_tracker_note_thread(sampler->context->tracker, process->pid, tid, stat.comm,
				thread->looked_ns);
	if (stat.state == 'R') {
		thread->ran_ns = thread->looked_ns;
		// One that has only just left a wait has no CPU time to show.
		if (!thread->waits.is_read && !sampler->only_looks) {
			usp_inspector_interrupt(&sampler->inspector, process->pid, tid);
			thread->asked_ns = usp_now_ns();
		}
	}
	if (thread->ran_ns == thread->looked_ns)
		usp_sampler_activate(process, thread);
	return true;
}

static void sample_stop(struct ptrace_source *sampler, struct thread *thread,
			const struct usp_stopped_thread *stopped, bool had_cpu)
{
	int64_t period_ns = (int64_t)sampler->period_ns;
	int64_t count = (thread->owed_cpu_ns + period_ns / 2) / period_ns;
	if (count > USP_MAX((int64_t)MAX_WEIGHT_NS / period_ns, 2 * MAX_PASSED_PERIODS)) {
		if (sampler->wall)
			usp_account_owe(&thread->waits.account, NULL, USP_ACTIVITY_RUNNING,
					(count - 1) * period_ns, thread->looked_ns);
		else
			usp_pipeline_count_lost(sampler->context->pipeline, USP_LOSS_ABSENCE,
						count - 1);
		thread->owed_cpu_ns -= (count - 1) * period_ns;
		count = 1;
	}
	// A sleeper that was waiting for a CPU stops as it leaves its sleep, where it spent none.
	bool just_woke = stopped->was_waiting || (stopped->in_system_call && !had_cpu);
	bool shows_cpu = count > 0 && (!just_woke || count >= MAX_PASSED_PERIODS);
	bool shows_queue = !had_cpu && usp_polled_waits_wants_stop(&thread->waits, stopped);
	if (!shows_cpu && !shows_queue)
		return;
	struct usp_sample *sample = usp_inspect_stopped(&sampler->inspector, stopped);
	if (sample && shows_queue)
		usp_polled_waits_take_stop(&thread->waits, sample, tick_ns_of(sampler));
	// A half-built frame is gone by the next look.
	if (!sample || !shows_cpu ||
	    (usp_capture_in_doubt(sample) && count < MAX_PASSED_PERIODS / 4)) {
		usp_sample_destroy(sample);
		return;
	}
	sample->activity = USP_ACTIVITY_RUNNING;
	sample->in_kernel = stopped->in_system_call;
	sample->count = count;
	sample->weight = sample->count * sampler->period_ns;
	thread->owed_cpu_ns -= (int64_t)sample->weight;
	usp_polled_waits_take_running(&thread->waits, sample);
	usp_pipeline_submit(sampler->context->pipeline, sample);
}

void usp_sampler_visit_stop(void *context, const struct usp_stopped_thread *stopped)
{
	struct ptrace_source *sampler = context;
	struct process *process = usp_map_pointer(&sampler->processes, stopped->pid);
	struct thread *thread = usp_sampler_find_thread(sampler, stopped->pid, stopped->tid);
	struct usp_proc_times times;
	uint64_t start_ns = usp_now_ns();
	if (!thread || stopped->ended ||
	    !usp_task_files_times(&sampler->inspector.files, stopped->pid, stopped->tid, &times))
		return;
	usp_sampler_activate(process, thread);
	if (thread->waits.account.wants_stop) {
		struct usp_sample *sample = usp_inspect_stopped(&sampler->inspector, stopped);
		usp_account_take_stop(&thread->waits.account, sample);
		usp_sample_destroy(sample);
		return;
	}
	bool had_cpu = times.runs == thread->times.runs;
	if (had_cpu)
		start_ns = thread->asked_ns;
	book(sampler, process, thread, &times, NULL);
	sample_stop(sampler, thread, stopped, had_cpu);
	if (sampler->wall && !stopped->was_waiting && (had_cpu || !stopped->in_system_call))
		usp_polled_waits_note_stop(&thread->waits, (int64_t)(usp_now_ns() - start_ns));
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
	if (sampler->wall && thread->owed_cpu_ns > 0)
		usp_account_owe(&thread->waits.account, NULL, USP_ACTIVITY_RUNNING,
				thread->owed_cpu_ns, thread->looked_ns);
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
		thread->owed_cpu_ns =
			(int64_t)USP_MIN(times.cpu_ns, thread->looked_ns - sampler->start_ns);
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
	usp_vector_each (tid, &tids) {
		if (!look(sampler, process, usp_map_pointer(&process->threads, *tid)))
			usp_sampler_end_thread(sampler, process, *tid);
		if (sampler->inspector.tracer.pending.count)
			usp_tracer_poll(&sampler->inspector.tracer, usp_sampler_visit_stop,
					sampler);
	}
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
