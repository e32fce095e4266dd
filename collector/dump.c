#include "collector/dump.h"

#include "base/clock.h"
#include "pipeline.h"
#include "ptrace/inspector.h"

#include <signal.h>

// A running thread may be caught with a frame half built.
enum { MAX_TRIES = 20 };

struct dump {
	struct usp_tracker *tracker;
	struct usp_inspector inspector;
	struct usp_pipeline *pipeline;
	struct usp_error *error;
	pid_t pid, tid;
	struct usp_sample *sample; // The best of the current thread so far.
};

static void take_stop(void *context, const struct usp_stopped_thread *thread)
{
	struct dump *dump = context;
	struct usp_sample *sample =
		thread->tid == dump->tid ? usp_inspect_stopped(&dump->inspector, thread) : NULL;
	if (!sample)
		return;
	if (dump->sample && dump->sample->activity == USP_ACTIVITY_WAITING &&
	    thread->in_system_call)
		sample->activity = USP_ACTIVITY_WAITING;
	usp_sample_destroy(dump->sample);
	dump->sample = sample;
}

static void inspect(struct dump *dump)
{
	bool wants_stop;
	dump->sample = usp_inspect_blocked(&dump->inspector, dump->pid, dump->tid, &wants_stop);
	if (dump->sample && !wants_stop)
		return;
	for (int try = 0; try < MAX_TRIES; try++) {
		if (!usp_inspector_interrupt(&dump->inspector, dump->pid, dump->tid))
			return;
		uint64_t deadline_ns = usp_now_ns() + USP_STOP_PATIENCE_NS;
		while (usp_tracer_awaits(&dump->inspector.tracer, dump->tid) &&
		       usp_now_ns() < deadline_ns)
			usp_inspector_await(&dump->inspector, USP_MS, take_stop, dump);
		if (!dump->sample || dump->sample->activity == USP_ACTIVITY_WAITING ||
		    !usp_capture_in_doubt(dump->sample))
			return;
		usleep(100);
	}
}

static struct usp_error *inspect_threads(struct dump *dump)
{
	USP_CLEANUP(usp_ids_deinit) struct usp_ids tids = { 0 };
	if (!usp_tracker_scan(dump->tracker, dump->pid, usp_now_ns()))
		return usp_error_format("process %d has ended", dump->pid);
	usp_proc_threads(dump->pid, &tids);
	bool any_seen = false;
	usp_vector_each (tid, &tids) {
		struct usp_proc_stat stat;
		dump->tid = *tid;
		if (!usp_proc_stat(dump->pid, *tid, &stat) || usp_proc_is_dead(&stat))
			continue;
		inspect(dump);
		any_seen |= dump->sample != NULL;
		struct usp_sample *sample = dump->sample;
		if (!sample) {
			sample = usp_tracker_blank_sample(dump->tracker, dump->pid, *tid);
			sample->activity =
				stat.state == 'R' ? USP_ACTIVITY_RUNNING : USP_ACTIVITY_WAITING;
		}
		sample->count = sample->weight = 1;
		usp_pipeline_submit(dump->pipeline, sample);
	}
	return any_seen ? NULL
			: usp_error_format("cannot read any thread of process %d; 'unspool doctor "
					   "-p %d' tells why",
					   dump->pid, dump->pid);
}

static void *trace(void *argument)
{
	struct dump *dump = argument;
	dump->error = inspect_threads(dump);
	return NULL;
}

// The tracer is a thread of its own, because only its end lets go of one that never stopped.
static struct usp_error *run_tracer(struct dump *dump)
{
	pthread_t thread;
	usp_notices_make_wait(true);
	int code = pthread_create(&thread, NULL, trace, dump);
	if (!code)
		pthread_join(thread, NULL);
	usp_notices_make_wait(false);
	return code ? usp_error_os(code, "cannot start a thread") : dump->error;
}

struct usp_error *usp_dump_process(pid_t pid, const struct usp_profile_settings *wanted,
				   struct usp_profile **ret)
{
	struct usp_profile_settings settings = *wanted;
	settings.value_name = "threads";
	settings.value_unit = "count";
	settings.wall = true;
	// Ctrl-Z has to wait, or a thread might stay stopped with us.
	sigset_t suspension, earlier;
	sigemptyset(&suspension);
	sigaddset(&suspension, SIGTSTP);
	pthread_sigmask(SIG_BLOCK, &suspension, &earlier);
	struct dump dump = { .tracker = usp_tracker_create(&settings.search), .pid = pid };
	struct usp_error *error =
		usp_inspector_init(&dump.inspector, &settings.stacks, dump.tracker, -1, 0);
	dump.inspector.reads_mappings = true;
	if (!error && !(error = usp_pipeline_create(&settings, 1, 0, &dump.pipeline)) &&
	    !(error = run_tracer(&dump))) {
		struct usp_symbolizer *symbolizer = usp_symbolizer_create(
			settings.search.debug_dirs, settings.search.debug_dir_count);
		error = usp_tally_export(usp_pipeline_drain(dump.pipeline), symbolizer,
					 USP_DETAIL_LINES, ret);
		usp_symbolizer_destroy(symbolizer);
	}
	usp_pipeline_destroy(dump.pipeline);
	usp_inspector_deinit(&dump.inspector);
	usp_tracker_destroy(dump.tracker);
	pthread_sigmask(SIG_SETMASK, &earlier, NULL);
	return error;
}
