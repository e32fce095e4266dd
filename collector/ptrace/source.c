// Sampling without perf events. A timer looks at the threads; one that is running is stopped, and
// its sample stands for the CPU time that it has used since its last.
#include "../account.h"
#include "base/clock.h"
#include "births.h"

#include <sys/prctl.h>

// A thread that has not run for this long is left alone until its process's clock gives it away.
#define IDLE_AFTER_NS (200 * USP_MS)
#define BATCH_PERIOD_NS (30 * USP_MS)
// One stack cannot stand for more CPU time than this, or than MAX_PASSED_PERIODS twice.
#define MAX_WEIGHT_NS (250 * USP_MS)
#define MIN_TICK_NS (200 * USP_US)

enum {
	CENSUS_REST_FACTOR = 10,
	// See visit_stop.
	MAX_PASSED_PERIODS = 32,
	MAX_LAST_SEARCHES = 16,
};

struct thread {
	struct usp_account account;
	struct usp_proc_times times; // At the last look.
	uint64_t looked_ns, ran_ns;
	int64_t owed_cpu_ns;
	bool is_active;
};

struct process {
	pid_t pid;
	clockid_t clock;
	int64_t explained_ns; // How much of its CPU time the looks at its threads have seen.
	uint64_t census_allowed_ns;
	struct usp_map threads;
	struct usp_ids active;
};

struct ptrace_source {
	struct usp_source source;
	const struct usp_source_context *context;
	struct usp_inspector inspector;
	struct usp_births births;
	struct usp_map processes;
	bool wall, awaits_exec;
	struct usp_proc_stat before_exec;
	uint64_t start_ns, period_ns, next_tick_ns, next_batch_ns;
};

static struct ptrace_source *sampler_of(struct usp_source *source)
{
	return USP_CONTAINER_OF(source, struct ptrace_source, source);
}

// Books what the thread has done since the last look. Returns whether it has run.
static bool book(struct ptrace_source *sampler, struct process *process, struct thread *thread,
		 const struct usp_proc_times *times)
{
	uint64_t now_ns = usp_now_ns();
	int64_t cpu_ns = (int64_t)(times->cpu_ns - thread->times.cpu_ns);
	int64_t runnable_ns = (int64_t)(times->runnable_ns - thread->times.runnable_ns);
	// From the wake-up to the CPU, a thread still stands in its wait.
	if (thread->account.is_read)
		runnable_ns = 0;
	bool has_run = cpu_ns || times->runs != thread->times.runs;
	thread->owed_cpu_ns += cpu_ns;
	process->explained_ns += cpu_ns;
	if (sampler->wall) {
		struct usp_account *account = &thread->account;
		usp_account_add_runnable(account, sampler->context, runnable_ns, now_ns);
		account->waiting_ns += (int64_t)(now_ns - thread->looked_ns) - cpu_ns - runnable_ns;
		if (thread->account.is_read || !thread->account.wants_stop)
			usp_account_pay_wait(account, sampler->context, thread->account.is_read,
					     now_ns);
	}
	thread->times = *times;
	thread->looked_ns = now_ns;
	if (has_run) {
		thread->ran_ns = now_ns;
		thread->account.is_read = false;
	}
	return has_run;
}

static void activate(struct process *process, struct thread *thread)
{
	if (!thread->is_active)
		*usp_vector_add(&process->active) = thread->account.tid;
	thread->is_active = true;
}

// Returns false if the thread has ended.
static bool look(struct ptrace_source *sampler, struct process *process, struct thread *thread)
{
	pid_t tid = thread->account.tid;
	struct usp_proc_times times;
	struct usp_proc_stat stat;
	if (!usp_proc_times(process->pid, tid, &times))
		return false;
	if (!book(sampler, process, thread, &times) && !thread->is_active && tid != process->pid)
		return true;
	if (!usp_proc_stat(process->pid, tid, &stat) || usp_proc_is_dead(&stat))
		return false;
	usp_tracker_note_thread(sampler->context->tracker, process->pid, tid, stat.comm,
				thread->looked_ns);
	if (stat.state == 'R') {
		thread->ran_ns = thread->looked_ns;
		usp_inspector_interrupt(&sampler->inspector, process->pid, tid);
	} else if (sampler->wall && !thread->account.is_read) {
		usp_account_read_wait(&thread->account, &sampler->inspector);
	}
	if (thread->ran_ns == thread->looked_ns)
		activate(process, thread);
	return true;
}

static void visit_stop(void *context, const struct usp_stopped_thread *stopped)
{
	struct ptrace_source *sampler = context;
	struct process *process = usp_map_pointer(&sampler->processes, stopped->pid);
	struct thread *thread = process ? usp_map_pointer(&process->threads, stopped->tid) : NULL;
	struct usp_proc_times times;
	if (!thread || stopped->ended || !usp_proc_times(stopped->pid, stopped->tid, &times))
		return;
	bool had_cpu = times.runs == thread->times.runs, was_for_wait = thread->account.wants_stop;
	book(sampler, process, thread, &times);
	thread->account.wants_stop = false;
	activate(process, thread);
	if (was_for_wait) {
		// Only to have its registers remembered: the next look reads the wait with them.
		usp_sample_destroy(usp_inspect_stopped(&sampler->inspector, stopped));
		return;
	}
	int64_t period_ns = (int64_t)sampler->period_ns;
	int64_t count = (thread->owed_cpu_ns + period_ns / 2) / period_ns;
	if (count > USP_MAX((int64_t)MAX_WEIGHT_NS / period_ns, 2 * MAX_PASSED_PERIODS)) {
		usp_pipeline_count_lost(sampler->context->pipeline, USP_LOSS_ABSENCE, count - 1);
		thread->owed_cpu_ns -= (count - 1) * period_ns;
		count = 1;
	}
	// A sleeper that was waiting for a CPU stops as it leaves its sleep, where it spent none.
	bool just_woke = stopped->was_waiting || (stopped->in_system_call && !had_cpu);
	if (count <= 0 || (just_woke && count < MAX_PASSED_PERIODS))
		return;
	struct usp_sample *sample = usp_inspect_stopped(&sampler->inspector, stopped);
	// A half-built frame is gone by the next look.
	if (!sample || (usp_capture_in_doubt(sample) && count < MAX_PASSED_PERIODS / 4)) {
		usp_sample_destroy(sample);
		return;
	}
	sample->activity = USP_ACTIVITY_RUNNING;
	sample->count = count;
	sample->weight = sample->count * sampler->period_ns;
	thread->owed_cpu_ns -= (int64_t)sample->weight;
	usp_account_pay_runnable(&thread->account, sampler->context, sample);
	usp_pipeline_submit(sampler->context->pipeline, sample);
}

// For a thread that is taken not to have run since the last look.
static void book_idle(struct ptrace_source *sampler, struct process *process, struct thread *thread)
{
	if (!thread->is_active || thread->account.is_read)
		book(sampler, process, thread, &thread->times);
}

static void release_thread(struct ptrace_source *sampler, struct process *process,
			   struct thread *thread)
{
	book_idle(sampler, process, thread);
	usp_account_close(&thread->account, sampler->context);
	usp_inspector_forget(&sampler->inspector, thread->account.tid);
	free(thread);
}

static void end_thread(struct ptrace_source *sampler, struct process *process, pid_t tid)
{
	release_thread(sampler, process, usp_map_pointer(&process->threads, tid));
	usp_map_remove(&process->threads, tid);
	usp_tracker_note_exit(sampler->context->tracker, tid, usp_now_ns());
}

static void add_thread(struct ptrace_source *sampler, struct process *process, pid_t tid)
{
	struct usp_proc_times times;
	if (!usp_proc_times(process->pid, tid, &times))
		return;
	struct thread *thread = usp_zalloc(1, sizeof(*thread));
	thread->account = (struct usp_account){ .pid = process->pid, .tid = tid };
	thread->times = times;
	thread->looked_ns = thread->ran_ns = usp_now_ns();
	// One that was born while we watched owes all its time.
	if (sampler->start_ns)
		thread->owed_cpu_ns =
			(int64_t)USP_MIN(times.cpu_ns, thread->looked_ns - sampler->start_ns);
	// One look is enough to tell whether it is idle.
	thread->times.runs--;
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
			add_thread(sampler, process, *tid);
	tids.count = 0;
	usp_map_each (entry, &process->threads)
		if (!((struct thread *)entry->pointer)->is_active)
			*usp_vector_add(&tids) = (pid_t)entry->key;
	usp_vector_each (tid, &tids) {
		if (!look(sampler, process, usp_map_pointer(&process->threads, *tid)))
			end_thread(sampler, process, *tid);
		if (sampler->inspector.tracer.pending.count)
			usp_tracer_poll(&sampler->inspector.tracer, visit_stop, sampler);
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
			end_thread(sampler, process, tid);
		else if (thread->looked_ns - thread->ran_ns <= idle_ns ||
			 thread->account.wants_stop)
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

static void add_process(struct ptrace_source *sampler, pid_t pid)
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

// Until its exec, the command is a copy of ourselves.
static bool command_has_begun(struct ptrace_source *sampler)
{
	struct usp_proc_stat stat;
	pid_t pid = sampler->context->options->pid;
	if (usp_proc_stat(pid, 0, &stat) && stat.stack_addr == sampler->before_exec.stack_addr &&
	    strcmp(stat.comm, sampler->before_exec.comm) == 0)
		return false;
	sampler->awaits_exec = false;
	sampler->start_ns = usp_now_ns();
	add_process(sampler, pid);
	return true;
}

static void tick(struct ptrace_source *sampler)
{
	struct usp_tracker *tracker = sampler->context->tracker;
	if (sampler->awaits_exec && !command_has_begun(sampler))
		return;
	USP_CLEANUP(usp_ids_deinit) struct usp_ids pids = { 0 };
	usp_births_find(&sampler->births, &sampler->processes, &pids);
	usp_vector_each (pid, &pids)
		add_process(sampler, *pid);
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

static uint64_t step(struct usp_source *source)
{
	struct ptrace_source *sampler = sampler_of(source);
	usp_tracer_poll(&sampler->inspector.tracer, visit_stop, sampler);
	uint64_t now_ns = usp_now_ns();
	if (now_ns >= sampler->next_tick_ns) {
		tick(sampler);
		uint64_t tick_ns = USP_MAX(sampler->period_ns, MIN_TICK_NS);
		sampler->next_tick_ns =
			USP_MAX(sampler->next_tick_ns + tick_ns, now_ns + tick_ns / 2);
	}
	if (now_ns >= sampler->next_batch_ns) {
		usp_pipeline_flush(sampler->context->pipeline);
		sampler->next_batch_ns = now_ns + BATCH_PERIOD_NS;
	}
	return sampler->next_tick_ns;
}

static void catch_up(struct usp_source *source)
{
	struct ptrace_source *sampler = sampler_of(source);
	const struct usp_session_options *options = sampler->context->options;
	struct usp_proc_stat stat;
	if (!usp_proc_stat(options->pid, options->pid, &stat) || usp_proc_is_dead(&stat))
		usp_tracker_note_exit(sampler->context->tracker, options->pid, usp_now_ns());
	// The last known process may have left a child since the tick, and that one another.
	bool is_settled = sampler->awaits_exec && !command_has_begun(sampler);
	for (int round = 0; !is_settled && round < MAX_LAST_SEARCHES; round++) {
		USP_CLEANUP(usp_ids_deinit) struct usp_ids pids = { 0 };
		usp_tracker_list(sampler->context->tracker, &pids);
		if (pids.count)
			return;
		is_settled = usp_births_search(&sampler->births, &sampler->processes, &pids);
		usp_vector_each (pid, &pids)
			add_process(sampler, *pid);
	}
}

static void flush(struct usp_source *source)
{
	struct ptrace_source *sampler = sampler_of(source);
	usp_map_each (process_entry, &sampler->processes) {
		struct process *process = process_entry->pointer;
		usp_map_each (entry, &process->threads)
			book_idle(sampler, process, entry->pointer);
	}
}

static void let_go(struct usp_source *source)
{
	usp_inspector_await(&sampler_of(source)->inspector, USP_STOP_PATIENCE_NS, visit_stop,
			    sampler_of(source));
}

static void release_all(struct ptrace_source *sampler)
{
	usp_map_each (entry, &sampler->processes)
		release_process(sampler, entry->pointer);
	usp_map_deinit(&sampler->processes);
}

static void finish(struct usp_source *source)
{
	release_all(sampler_of(source));
}

static void destroy(struct usp_source *source)
{
	struct ptrace_source *sampler = sampler_of(source);
	release_all(sampler);
	usp_inspector_deinit(&sampler->inspector);
	usp_ids_deinit(&source->fds);
	free(sampler);
}

static struct usp_error *start(struct ptrace_source *sampler)
{
	const struct usp_session_options *options = sampler->context->options;
	struct usp_error *error = usp_source_inspector_init(sampler->context, &sampler->inspector);
	if (error)
		return error;
	int code = usp_tracer_probe(options->pid);
	if (code)
		return usp_error_os(code,
				    "cannot trace process %d ('unspool doctor -p %d' tells why)",
				    options->pid, options->pid);
	sampler->inspector.reads_mappings = true;
	*usp_vector_add(&sampler->source.fds) = sampler->inspector.tracer.signal_fd;
	sampler->awaits_exec = options->target == USP_TARGET_COMMAND;
	if (sampler->awaits_exec) {
		usp_proc_stat(options->pid, 0, &sampler->before_exec);
		// A daemon's parent is often gone before a tick could see whose child it was.
		prctl(PR_SET_CHILD_SUBREAPER, 1);
		sampler->births.adopter = getpid();
		return NULL;
	}
	USP_CLEANUP(usp_ids_deinit) struct usp_ids pids = { 0 };
	usp_proc_tree(options->pid, &pids);
	usp_vector_each (pid, &pids)
		add_process(sampler, *pid);
	return NULL;
}

struct usp_error *usp_ptrace_source_create(const struct usp_source_context *context,
					   struct usp_source **ret)
{
	struct ptrace_source *sampler = usp_zalloc(1, sizeof(*sampler));
	sampler->source = (struct usp_source){
		.step = step,
		.catch_up = catch_up,
		.flush = flush,
		.let_go = let_go,
		.finish = finish,
		.destroy = destroy,
		.sees_kernel = true,
	};
	sampler->context = context;
	sampler->wall = context->options->profile.wall;
	sampler->period_ns = context->options->profile.period;
	struct usp_error *error = start(sampler);
	if (error)
		destroy(&sampler->source);
	else
		*ret = &sampler->source;
	return error;
}
