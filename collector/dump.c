#include "collector/dump.h"

#include "base/clock.h"
#include "perf/hold.h"
#include "resolve.h"
#include "source.h"
#include "waiter.h"

#include <errno.h>
#include <signal.h>
#include <sys/eventfd.h>

// For the threads that run. The first samples also work out the rules that later ones need.
#define SAMPLING_NS (500 * USP_MS)
#define STEP_NS (2 * USP_MS)

enum { MAX_SAMPLES = 60, MAX_TRIES_IN_WAIT = 3 };

// Each is worth more than all before it.
enum merit { HAS_FRAMES = 1, IS_EXACT = 2, IS_WHOLE = 4, IS_VERIFIED = 8, PERFECT = 15 };

struct thread {
	pid_t tid;
	bool was_running, is_settled;
	struct usp_sample *best;
	unsigned merit, sample_count;
};

struct dump {
	struct usp_session_options options;
	struct usp_source_context context;
	struct usp_inspector inspector;
	struct usp_resolver *resolver;
	struct usp_places places;
	struct usp_pauses pauses;
	USP_VECTOR(struct thread) threads;
};

static struct thread *find_thread(const struct dump *dump, pid_t tid)
{
	usp_vector_each (thread, &dump->threads)
		if (thread->tid == tid)
			return thread;
	return NULL;
}

static void replace_best(struct thread *thread, struct usp_sample *sample)
{
	usp_sample_destroy(thread->best);
	thread->best = sample;
}

static void take_stop(void *context, struct usp_report *report)
{
	struct dump *dump = context;
	const struct usp_sample *sample = usp_inspector_take_stop(&dump->inspector, report);
	struct thread *thread = find_thread(dump, report->id);
	if (!sample || (usp_capture_in_doubt(sample) && !usp_capture_in_doubt(thread->best)))
		return;
	replace_best(thread, usp_sample_create(sample));
	thread->best->activity = USP_ACTIVITY_WAITING;
}

static void read_if_blocked(struct dump *dump, struct thread *thread)
{
	const pid_t pid = dump->options.pid;
	bool wants_stop;
	struct usp_sample *sample =
		usp_inspect_blocked(&dump->inspector, pid, thread->tid, &wants_stop);
	if (!sample)
		return;
	replace_best(thread, sample);
	thread->is_settled = true;
	for (int try = 0; wants_stop && try < MAX_TRIES_IN_WAIT &&
			  usp_inspector_stop_in_wait(&dump->inspector, pid, thread->tid);
	     try++) {
		while (usp_inspector_awaits(&dump->inspector, thread->tid))
			usp_tracer_await(&dump->inspector.tracer, USP_SECOND, take_stop, dump);
		usp_tracker_prepare(dump->context.tracker, true);
		wants_stop = usp_capture_in_doubt(thread->best);
	}
}

static void take_sample(void *context, struct usp_sample *sample)
{
	struct dump *dump = context;
	struct thread *thread = find_thread(dump, sample->tid);
	if (!thread || thread->is_settled || sample->gap) {
		usp_sample_destroy(sample);
		return;
	}
	dump->places.count = 0;
	const struct usp_resolved resolved = usp_resolve(dump->resolver, sample, &dump->places);
	const bool has_frames = resolved.depth > sample->in_kernel;
	const unsigned merit = !has_frames
				       ? 0
				       : HAS_FRAMES | (sample->search.first_proved ? 0 : IS_EXACT) |
						 (resolved.stop == USP_STOP_ROOT ? IS_WHOLE : 0) |
						 (resolved.doubt ? 0 : IS_VERIFIED);
	thread->is_settled = merit == PERFECT || ++thread->sample_count == MAX_SAMPLES;
	if (merit >= thread->merit) {
		thread->merit = merit;
		replace_best(thread, sample);
	} else {
		usp_sample_destroy(sample);
	}
}

// A thread that naps may be easier to read then.
static bool awaits_samples(struct dump *dump)
{
	bool awaits = false;
	usp_vector_each (thread, &dump->threads) {
		if (thread->was_running && !thread->is_settled)
			read_if_blocked(dump, thread);
		awaits |= thread->was_running && !thread->is_settled;
	}
	return awaits;
}

static void sample_running_threads(struct dump *dump)
{
	struct usp_source *source = NULL;
	usp_error_destroy(usp_source_raise_file_limit());
	usp_error_destroy(usp_perf_source_create(&dump->context, &source));
	if (!source)
		usp_error_destroy(usp_ptrace_source_create(&dump->context, &source));
	if (!source)
		return;
	dump->inspector.has_other_errands = true;
	usp_ask_to_preempt();
	usp_pipeline_divert(dump->context.pipeline, take_sample, dump);
	*usp_vector_add(&source->fds) = dump->context.wake_fd;
	struct usp_waiter *waiter = usp_waiter_create(source->fds.items, source->fds.count, false);
	const uint64_t deadline_ns = usp_now_ns() + SAMPLING_NS;
	do {
		eventfd_t ignored;
		eventfd_read(dump->context.wake_fd, &ignored);
		const uint64_t step_ns = source->step(source);
		usp_tracker_prepare(dump->context.tracker, true);
		usp_waiter_wait(waiter, USP_MIN(step_ns, usp_now_ns() + STEP_NS));
		source->flush(source);
	} while (awaits_samples(dump) && usp_now_ns() < deadline_ns);
	usp_waiter_destroy(waiter);
	source->finish(source);
	dump->pauses = *source->pauses;
	source->destroy(source);
	usp_pipeline_divert(dump->context.pipeline, NULL, NULL);
}

// Returns whether any has a stack.
static bool submit_threads(struct dump *dump)
{
	bool any_seen = false;
	usp_vector_each (thread, &dump->threads) {
		struct usp_sample *sample = thread->best;
		any_seen |= sample != NULL;
		if (!sample && (sample = usp_tracker_blank_sample(dump->context.tracker,
								  dump->options.pid, thread->tid)))
			sample->activity =
				thread->was_running ? USP_ACTIVITY_RUNNING : USP_ACTIVITY_WAITING;
		if (!sample)
			continue;
		if (sample->was_searched && !thread->merit && dump->options.hold == USP_HOLD_AUTO)
			usp_notice(
				"a running thread was not stopped, since that might disturb a system "
				"call; --hold=ptrace stops it all the same");
		sample->count = sample->weight = 1;
		usp_pipeline_submit(dump->context.pipeline, sample);
	}
	return any_seen;
}

static struct usp_error *inspect_threads(struct dump *dump)
{
	const pid_t pid = dump->options.pid;
	USP_CLEANUP(usp_ids_deinit) struct usp_ids tids = { 0 };
	if (!usp_tracker_scan(dump->context.tracker, pid, usp_now_ns()))
		return usp_error_format("process %d has ended", pid);
	usp_proc_threads(pid, &tids);
	usp_vector_each (tid, &tids) {
		struct usp_proc_stat stat;
		if (!usp_proc_stat(pid, *tid, &stat) || usp_proc_is_dead(&stat))
			continue;
		struct thread *thread = usp_vector_add(&dump->threads);
		*thread = (struct thread){ .tid = *tid };
		read_if_blocked(dump, thread);
		// Where waits may not be read, only the state tells.
		thread->was_running = stat.state == 'R' || stat.stack_addr;
	}
	if (awaits_samples(dump))
		sample_running_threads(dump);
	return submit_threads(dump)
		       ? NULL
		       : usp_error_format("cannot read any thread of process %d; 'unspool doctor "
					  "-p %d' tells why",
					  pid, pid);
}

static struct usp_error *take_dump(struct dump *dump, struct usp_profile **ret)
{
	const struct usp_profile_settings *settings = &dump->options.profile;
	struct usp_profile_settings counted = *settings;
	counted.value_name = "threads";
	counted.value_unit = "count";
	counted.period = 0;
	counted.wall = true;
	struct usp_error *error = usp_pipeline_create(&counted, 1, 0, &dump->context.pipeline);
	if (error)
		return error;
	usp_notices_make_wait(true);
	error = inspect_threads(dump);
	usp_notices_make_wait(false);
	if (!error) {
		struct usp_symbolizer *symbolizer = usp_symbolizer_create(
			settings->search.debug_dirs, settings->search.debug_dir_count);
		error = usp_tally_export(usp_pipeline_drain(dump->context.pipeline), symbolizer,
					 USP_DETAIL_LINES, ret);
		usp_symbolizer_destroy(symbolizer);
	}
	usp_pipeline_destroy(dump->context.pipeline);
	return error;
}

struct usp_error *usp_dump_process(pid_t pid, const struct usp_profile_settings *settings,
				   enum usp_hold_mode hold, struct usp_profile **ret,
				   struct usp_pauses *pauses_ret)
{
	struct dump dump = {
		.options = { .target = USP_TARGET_PROCESS,
			     .pid = pid,
			     .event = usp_events,
			     .rate_hz = USP_COMMAND_RATE_HZ,
			     .hold = hold,
			     .profile = *settings },
		.context = { .options = &dump.options,
			     .wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK) },
	};
	if (dump.context.wake_fd < 0)
		return usp_error_os(errno, "cannot create an eventfd");
	dump.context.period_ns = dump.options.profile.period = USP_SECOND / USP_COMMAND_RATE_HZ;
	dump.context.tracker = usp_tracker_create(&settings->search);
	dump.resolver = usp_resolver_create(&settings->stacks, false);
	// Ctrl-Z has to wait, or a thread might stay stopped with us.
	sigset_t suspension, earlier;
	sigemptyset(&suspension);
	sigaddset(&suspension, SIGTSTP);
	pthread_sigmask(SIG_BLOCK, &suspension, &earlier);
	struct usp_error *error =
		usp_inspector_init(&dump.inspector, &settings->stacks, dump.context.tracker, -1, 0);
	dump.inspector.reads_mappings = true;
	dump.inspector.may_stop = usp_hold_may_stop(hold);
	if (!error)
		error = take_dump(&dump, ret);
	*pauses_ret = dump.pauses;
	usp_pauses_merge(pauses_ret, &dump.inspector.tracer.pauses);
	usp_inspector_deinit(&dump.inspector);
	usp_resolver_destroy(dump.resolver);
	usp_tracker_destroy(dump.context.tracker);
	free(dump.places.items);
	free(dump.threads.items);
	close(dump.context.wake_fd);
	pthread_sigmask(SIG_SETMASK, &earlier, NULL);
	return error;
}
