// Sampling without perf events. A timer looks at the threads; one that is running is stopped, and
// its sample stands for the CPU time that it has used since its last.
#include "base/clock.h"
#include "births.h"
#include "waits.h"

#include <sys/prctl.h>

// A thread that has not run for this long is left alone until its process's clock gives it away.
#define IDLE_AFTER_NS (200 * USP_MS)
#define BATCH_PERIOD_NS (30 * USP_MS)
// One stack cannot stand for more CPU time than this, or than MAX_PASSED_PERIODS twice.
#define MAX_WEIGHT_NS (250 * USP_MS)
#define MIN_TICK_NS (200 * USP_US)
// With --wall, all threads are watched this often at any rate. Until an idle one is found to have
// woken, its time goes to the wait that it has left.
#define MAX_ROUND_GAP_NS (10 * USP_MS)
// From the reading of a wait to the second look at it.
#define SECOND_LOOK_NS (15 * USP_US)
// For this long after one of its few threads has ended, every tick looks for a process's new ones.
#define TURNOVER_NS (200 * USP_MS)

enum {
	CENSUS_REST_FACTOR = 10,
	// See sample_stop.
	MAX_PASSED_PERIODS = 32,
	MAX_LAST_SEARCHES = 16,
	MAX_FEW_THREADS = 64,
};

struct thread {
	pid_t tid;
	struct usp_polled_waits waits; // With --wall.
	struct usp_proc_times times; // At the last look.
	uint64_t looked_ns, ran_ns;
	uint64_t asked_ns; // For its last stop.
	int64_t owed_cpu_ns;
	bool is_new, is_active;
};

struct process {
	pid_t pid;
	clockid_t clock;
	int64_t explained_ns; // How much of its CPU time the looks at its threads have seen.
	uint64_t census_allowed_ns;
	uint64_t ended_ns; // When a thread of it last did.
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
	// With --wall there are more ticks than samples. Those between only look for waits.
	struct usp_ticker ticker;
	struct usp_tick tick; // The last one.
	bool only_looks; // That one is between samples, and stops no running thread.
	uint64_t next_round_ns;
	size_t turn; // Of the active threads, for a tick that looks at only one.
	struct usp_ids just_read; // The pid and tid of each new wait that this tick has read.
};

static struct ptrace_source *sampler_of(struct usp_source *source)
{
	return USP_CONTAINER_OF(source, struct ptrace_source, source);
}

static uint64_t tick_ns_of(const struct ptrace_source *sampler)
{
	return USP_MAX(sampler->period_ns, MIN_TICK_NS);
}

static struct thread *find_thread(const struct ptrace_source *sampler, pid_t pid, pid_t tid)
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

// Returns false if the thread has ended.
static bool book_and_read(struct ptrace_source *sampler, struct process *process,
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

static void activate(struct process *process, struct thread *thread)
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
	if (!book_and_read(sampler, process, thread, &has_run))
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
		activate(process, thread);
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

static void visit_stop(void *context, const struct usp_stopped_thread *stopped)
{
	struct ptrace_source *sampler = context;
	struct process *process = usp_map_pointer(&sampler->processes, stopped->pid);
	struct thread *thread = find_thread(sampler, stopped->pid, stopped->tid);
	struct usp_proc_times times;
	uint64_t start_ns = usp_now_ns();
	if (!thread || stopped->ended ||
	    !usp_task_files_times(&sampler->inspector.files, stopped->pid, stopped->tid, &times))
		return;
	activate(process, thread);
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

static void end_thread(struct ptrace_source *sampler, struct process *process, pid_t tid)
{
	release_thread(sampler, process, usp_map_pointer(&process->threads, tid));
	usp_map_remove(&process->threads, tid);
	process->ended_ns = usp_now_ns();
	usp_tracker_note_exit(sampler->context->tracker, tid, process->ended_ns);
}

static void add_thread(struct ptrace_source *sampler, struct process *process, pid_t tid)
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

static void end_active_thread(struct ptrace_source *sampler, struct process *process, size_t index)
{
	end_thread(sampler, process, process->active.items[index]);
	process->active.items[index] = process->active.items[--process->active.count];
}

static bool is_among(const struct usp_ids *ids, pid_t id)
{
	usp_vector_each (each, ids)
		if (*each == id)
			return true;
	return false;
}

// A thread that lives briefly is over before a sample's tick would find it. Its end must be seen
// as promptly as its birth, or its life would seem longer than it was.
static void follow_turnover(struct ptrace_source *sampler, struct process *process)
{
	USP_CLEANUP(usp_ids_deinit) struct usp_ids tids = { 0 };
	usp_proc_threads(process->pid, &tids);
	for (size_t i = process->active.count; i--;)
		if (!is_among(&tids, process->active.items[i]))
			end_active_thread(sampler, process, i);
	usp_vector_each (tid, &tids) {
		struct usp_proc_stat stat;
		if (usp_map_find(&process->threads, *tid) ||
		    !usp_proc_stat(process->pid, *tid, &stat) || usp_proc_is_dead(&stat))
			continue;
		add_thread(sampler, process, *tid);
		struct thread *thread = usp_map_pointer(&process->threads, *tid);
		if (!thread)
			continue;
		usp_tracker_note_thread(sampler->context->tracker, process->pid, *tid, stat.comm,
					thread->looked_ns);
		activate(process, thread);
		bool has_run;
		book_and_read(sampler, process, thread, &has_run);
	}
}

static void look_for_wait(struct ptrace_source *sampler, struct process *process, size_t index)
{
	pid_t tid = process->active.items[index];
	bool has_run;
	if (usp_inspector_needs_rest(&sampler->inspector, process->pid))
		return;
	if (!book_and_read(sampler, process, usp_map_pointer(&process->threads, tid), &has_run))
		end_active_thread(sampler, process, index);
	if (usp_now_ns() < process->ended_ns + TURNOVER_NS &&
	    process->threads.count < MAX_FEW_THREADS)
		follow_turnover(sampler, process);
}

// Looks at one active thread, each in turn: a look at a second would come late.
static void tick_for_waits(struct ptrace_source *sampler)
{
	size_t count = 0;
	usp_map_each (entry, &sampler->processes)
		count += ((struct process *)entry->pointer)->active.count;
	size_t index = count ? sampler->turn++ % count : 0;
	usp_map_each (entry, &sampler->processes) {
		struct process *process = entry->pointer;
		if (index < process->active.count) {
			look_for_wait(sampler, process, index);
			return;
		}
		index -= process->active.count;
	}
}

static void look_again(struct ptrace_source *sampler)
{
	struct usp_ids *ids = &sampler->just_read;
	const struct timespec pause = usp_timespec(SECOND_LOOK_NS);
	// Sleeping may cost us the CPU for long, which a thread that stops must not wait for.
	if (sampler->inspector.tracer.pending.count)
		ids->count = 0;
	// A sleep, because its timer ends the sleeps on this CPU that are in their slack, as the
	// tick's did.
	if (ids->count)
		nanosleep(&pause, NULL);
	for (size_t i = 0; i < ids->count; i += 2) {
		struct thread *thread = find_thread(sampler, ids->items[i], ids->items[i + 1]);
		if (thread)
			usp_polled_waits_look_again(&thread->waits, thread->times.runs,
						    &sampler->inspector);
	}
	ids->count = 0;
}

static void tick_for_wall(struct ptrace_source *sampler, uint64_t now_ns)
{
	sampler->tick = usp_ticker_take(&sampler->ticker, now_ns);
	sampler->only_looks = now_ns < sampler->next_tick_ns;
	if (!sampler->only_looks) {
		// A program that keeps step with the period would always be stopped in one place.
		uint64_t tick_ns = tick_ns_of(sampler);
		tick_ns = tick_ns / 2 + usp_ticker_draw(&sampler->ticker, tick_ns);
		sampler->next_tick_ns = USP_MAX(sampler->next_tick_ns + tick_ns, now_ns);
	}
	if (sampler->only_looks && now_ns < sampler->next_round_ns) {
		tick_for_waits(sampler);
	} else {
		tick(sampler);
		sampler->next_round_ns = now_ns + MAX_ROUND_GAP_NS;
	}
	uint64_t end_ns = usp_now_ns();
	look_again(sampler);
	usp_ticker_advance(&sampler->ticker, now_ns, end_ns);
}

static uint64_t step(struct usp_source *source)
{
	struct ptrace_source *sampler = sampler_of(source);
	usp_tracer_poll(&sampler->inspector.tracer, visit_stop, sampler);
	uint64_t now_ns = usp_now_ns();
	if (sampler->wall && now_ns >= sampler->ticker.next.time_ns) {
		tick_for_wall(sampler, now_ns);
	} else if (!sampler->wall && now_ns >= sampler->next_tick_ns) {
		tick(sampler);
		uint64_t tick_ns = tick_ns_of(sampler);
		sampler->next_tick_ns =
			USP_MAX(sampler->next_tick_ns + tick_ns, now_ns + tick_ns / 2);
	}
	if (now_ns >= sampler->next_batch_ns) {
		usp_pipeline_flush(sampler->context->pipeline);
		sampler->next_batch_ns = now_ns + BATCH_PERIOD_NS;
	}
	return sampler->wall ? sampler->ticker.next.time_ns : sampler->next_tick_ns;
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
		usp_map_each (entry, &process->threads) {
			struct thread *thread = entry->pointer;
			book_idle(sampler, process, thread);
			usp_polled_waits_flush(&thread->waits);
		}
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
	usp_ids_deinit(&sampler->just_read);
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

	};
	sampler->context = context;
	sampler->wall = context->options->profile.wall;
	sampler->period_ns = context->options->profile.period;
	usp_ticker_init(&sampler->ticker, tick_ns_of(sampler), usp_now_ns());
	struct usp_error *error = start(sampler);
	if (error)
		destroy(&sampler->source);
	else
		*ret = &sampler->source;
	return error;
}
