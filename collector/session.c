#include "base/clock.h"
#include "governor.h"
#include "perf/hold.h"
#include "source.h"
#include "tree_time.h"
#include "unsampled.h"
#include "waiter.h"

#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>

#define TRIM_PERIOD_NS (5 * USP_SECOND)
#define RENEW_PERIOD_NS (50 * USP_MS)
#define CAUGHT_UP_NS (10 * USP_MS)

enum { MAX_CATCH_UP_ROUNDS = 4 };

// A worker resolves some 200,000 samples a second.
enum { CPUS_PER_WORKER = 16, MAX_WORKERS = 8 };

enum { MIN_REST_PERIODS = 3, RUNNING_REST_DIVISOR = 50 };

const char *const usp_hold_names[] = { "auto", "preempt", "ptrace", "none", NULL };

struct usp_session {
	struct usp_session_options options;
	struct usp_symbolizer *symbolizer;
	uint64_t time_at_start_ns, time_used_ns;
	char comm[USP_COMM_SIZE]; // Of the root of the process tree.
	bool by_ptrace, running;
	pthread_t thread;
	atomic_bool stopping, suspending;
	sem_t resumed;
	uint64_t stopped_ns;
	clockid_t caller_clock;

	pthread_mutex_t lock; // Guards the rest.
	struct usp_source_context context;
	struct usp_source *source;
	struct usp_governor governor;
	unsigned most_stride;
};

static void suspend_process(void)
{
	sigset_t signals;
	sigemptyset(&signals);
	sigaddset(&signals, SIGTSTP);
	raise(SIGTSTP);
	pthread_sigmask(SIG_UNBLOCK, &signals, NULL);
	pthread_sigmask(SIG_BLOCK, &signals, NULL);
}

static struct usp_costs read_costs(const struct usp_session *session, uint64_t target_ns)
{
	// Naming and writing cost the same at any rate. So does following the target, and with
	// --wall reading its waits, but the ptrace sampler's ticks do not.
	const bool tracker_is_fixed = !session->by_ptrace || session->options.profile.wall;
	const uint64_t fixed_ns = usp_clock_ns(session->caller_clock) +
				  (tracker_is_fixed ? usp_clock_ns(CLOCK_THREAD_CPUTIME_ID) : 0);
	return (struct usp_costs){
		.wall_ns = usp_now_ns(),
		.target_ns = target_ns,
		.fixed_ns = fixed_ns,
		.sampling_ns = usp_clock_ns(CLOCK_PROCESS_CPUTIME_ID) - fixed_ns,
	};
}

static void govern(struct usp_session *session)
{
	struct usp_governor *governor = &session->governor;
	const struct usp_session_options *options = &session->options;
	const uint64_t target_ns = usp_pipeline_running_weight(session->context.pipeline);
	if (!usp_governor_is_due(governor, usp_now_ns(), target_ns))
		return;
	const struct usp_costs costs = read_costs(session, target_ns);
	const unsigned stride = usp_governor_judge(governor, &costs), old = governor->stride;
	if (stride == old)
		return;
	if (!session->source->set_period(session->source, &session->context,
					 stride * options->profile.period)) {
		usp_governor_rest(governor);
		if (stride > old)
			usp_notice(
				"the overhead is over %d%%, but the rate cannot be lowered while the "
				"target runs: it has too many threads, or is undumpable; give a lower -F",
				USP_MAX_OVERHEAD_PERCENT);
		return;
	}
	const struct usp_costs after =
		read_costs(session, usp_pipeline_running_weight(session->context.pipeline));
	usp_governor_change(governor, stride, &after);
	usp_pipeline_set_stride(session->context.pipeline, stride);
	session->most_stride = USP_MAX(session->most_stride, stride);
	if (stride > old)
		usp_notice(
			"the overhead is over %d%%, so the rate is lowered to %u Hz, and each sample counts %u times; -F keeps a rate as it is",
			USP_MAX_OVERHEAD_PERCENT, options->rate_hz / stride, stride);
}

static void *drive(void *argument)
{
	struct usp_session *session = argument;
	struct usp_source *source = session->source;
	struct usp_tracker *tracker = session->context.tracker;
	pthread_setname_np(pthread_self(), "usp-tracker");
	// A plan is wanted before the next sample, and a look at a thread is wanted on time.
	usp_ask_to_preempt();
	prctl(PR_SET_TIMERSLACK, 1);
	*usp_vector_add(&source->fds) = session->context.wake_fd;
	struct usp_waiter *waiter =
		usp_waiter_create(source->fds.items, source->fds.count, source->may_lock_memory);
	uint64_t trim_ns = usp_now_ns() + TRIM_PERIOD_NS, renew_ns = 0;
	const bool is_governed =
		session->options.may_lower_rate && session->options.event->is_clock;
	const struct usp_costs costs = read_costs(session, 0);
	usp_governor_init(&session->governor, session->options.rate_hz, &costs);
	for (;;) {
		eventfd_t ignored;
		eventfd_read(session->context.wake_fd, &ignored);
		if (session->stopping)
			break;
		pthread_mutex_lock(&session->lock);
		if (atomic_exchange(&session->suspending, false)) {
			source->let_go(source);
			suspend_process();
			sem_post(&session->resumed);
		}
		uint64_t step_ns = source->step(source);
		uint64_t prepare_ns = usp_tracker_prepare(tracker, false);
		if (is_governed)
			govern(session);
		if (usp_now_ns() >= renew_ns) {
			usp_tracker_renew_codes(tracker);
			renew_ns = usp_now_ns() + RENEW_PERIOD_NS;
		}
		if (usp_now_ns() >= trim_ns || usp_tracker_wants_trim(tracker)) {
			usp_tracker_trim(tracker);
			trim_ns = usp_now_ns() + TRIM_PERIOD_NS;
		}
		pthread_mutex_unlock(&session->lock);
		usp_waiter_wait(waiter, USP_MIN(step_ns, prepare_ns));
	}
	usp_waiter_destroy(waiter);
	pthread_mutex_lock(&session->lock);
	source->finish(source);
	pthread_mutex_unlock(&session->lock);
	return NULL;
}

static bool has_cpu_time(const struct usp_session *session)
{
	return session->options.pid && session->options.event->is_clock;
}

static uint64_t time_used_ns(const struct usp_session *session, bool with_zombies)
{
	uint64_t now_ns =
		usp_tree_time_ns(session->context.tracker, session->options.pid, with_zombies);
	return now_ns - USP_MIN(now_ns, session->time_at_start_ns);
}

// A process uses CPU time before its events start and after they have ended. Only the clocks of the
// whole tree still show that once it is gone. `used_ns` was read before the source was flushed.
static void submit_rest(struct usp_session *session, uint64_t used_ns)
{
	const struct usp_source_context *context = &session->context;
	// What a switch takes is part of a wait.
	if (session->options.profile.wall)
		return;
	usp_pipeline_drain(context->pipeline);
	const struct usp_totals totals = usp_pipeline_totals(context->pipeline);
	int64_t rest_ns = (int64_t)(used_ns - totals.running_weight - totals.unsampled_weight);
	// While the threads run, each may owe a little.
	uint64_t least_ns = MIN_REST_PERIODS * context->period_ns +
			    (session->running ? used_ns / RUNNING_REST_DIVISOR : 0);
	if (rest_ns > (int64_t)least_ns)
		usp_unsampled_submit_shared(
			context, session->options.pid, session->comm,
			usp_totals_lost(&totals) * session->options.profile.period >
					(uint64_t)rest_ns / 2
				? USP_GAP_LOST
				: USP_GAP_ENDED,
			rest_ns);
}

static void note_name(struct usp_session *session)
{
	struct usp_proc_stat stat;
	if (usp_proc_stat(session->options.pid, 0, &stat))
		memcpy(session->comm, stat.comm, sizeof(session->comm));
}

static const char *limit_of_stops(enum usp_hold_mode hold)
{
	if (hold == USP_HOLD_PTRACE)
		return "";
	if (hold != USP_HOLD_AUTO || usp_arch_host()->link_reg != USP_REG_COUNT)
		return "; native frames, LuaJIT and BEAM need --hold=ptrace here, whose stops can cut "
		       "a large read or write short";
	return "; it stops no thread that may be in a read or write, so Go, coroutines and some "
	       "generated code have frames only with --hold=ptrace";
}

static struct usp_error *open_source(struct usp_session *session)
{
	const struct usp_session_options *options = &session->options;
	struct usp_error *refusal = usp_perf_source_create(&session->context, &session->source);
	if (!refusal || !refusal->os_code || !options->pid || !options->event->is_clock)
		return refusal;
	struct usp_error *error = usp_ptrace_source_create(&session->context, &session->source);
	if (error)
		error = usp_error_wrap(error, "%s; nor can ptrace stand in", refusal->message);
	else
		usp_notice(
			"%s; sampling with ptrace instead, which misses the shortest processes%s",
			refusal->message, limit_of_stops(options->hold));
	usp_error_destroy(refusal);
	session->by_ptrace = true;
	return error;
}

static void describe_values(struct usp_session_options *options)
{
	struct usp_profile_settings *profile = &options->profile;
	bool is_clock = options->event->is_clock;
	profile->value_name = profile->wall ? "wall" : is_clock ? "cpu" : options->event->name;
	profile->value_unit = is_clock ? "nanoseconds" : "count";
	profile->period = is_clock ? USP_SECOND / options->rate_hz : 0;
}

static struct usp_error *start(struct usp_session *session)
{
	struct usp_source_context *context = &session->context;
	const struct usp_profile_settings *settings = &session->options.profile;
	context->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (context->wake_fd < 0)
		return usp_error_os(errno, "cannot create an eventfd");
	size_t workers = USP_MIN(1 + sysconf(_SC_NPROCESSORS_ONLN) / CPUS_PER_WORKER, MAX_WORKERS);
	struct usp_error *error = usp_source_raise_file_limit();
	if (error ||
	    (error = usp_pipeline_create(settings, workers, usp_now_ns(), &context->pipeline)) ||
	    (error = open_source(session)))
		return error;
	note_name(session);
	if (has_cpu_time(session))
		session->time_at_start_ns =
			usp_tree_time_ns(context->tracker, session->options.pid,
					 session->options.target != USP_TARGET_COMMAND);
	usp_notices_make_wait(true);
	int code = pthread_create(&session->thread, NULL, drive, session);
	session->running = !code;
	usp_notices_make_wait(session->running);
	return code ? usp_error_os(code, "cannot start the tracker thread") : NULL;
}

struct usp_error *usp_session_create(const struct usp_session_options *options,
				     struct usp_session **ret)
{
	struct usp_session *session = usp_zalloc(1, sizeof(*session));
	const struct usp_module_search *search = &session->options.profile.search;
	session->options = *options;
	describe_values(&session->options);
	pthread_mutex_init(&session->lock, NULL);
	sem_init(&session->resumed, 0, 0);
	session->symbolizer = usp_symbolizer_create(search->debug_dirs, search->debug_dir_count);
	session->context.options = &session->options;
	session->context.period_ns = session->options.profile.period;
	pthread_getcpuclockid(pthread_self(), &session->caller_clock);
	session->context.tracker = usp_tracker_create(search);
	struct usp_error *error = start(session);
	if (error)
		usp_session_destroy(session);
	else
		*ret = session;
	return error;
}

void usp_session_destroy(struct usp_session *session)
{
	if (!session)
		return;
	usp_session_stop(session);
	if (session->source)
		session->source->destroy(session->source);
	usp_pipeline_destroy(session->context.pipeline);
	usp_tracker_destroy(session->context.tracker);
	usp_symbolizer_destroy(session->symbolizer);
	usp_closep(&session->context.wake_fd);
	sem_destroy(&session->resumed);
	pthread_mutex_destroy(&session->lock);
	free(session);
}

void usp_session_stop(struct usp_session *session)
{
	if (!session->running)
		return;
	pthread_mutex_lock(&session->lock);
	if (has_cpu_time(session))
		session->time_used_ns = time_used_ns(session, true);
	pthread_mutex_unlock(&session->lock);
	session->stopping = true;
	session->stopped_ns = usp_now_ns();
	eventfd_write(session->context.wake_fd, 1);
	pthread_join(session->thread, NULL);
	session->running = false;
	note_name(session);
	if (has_cpu_time(session))
		submit_rest(session, session->time_used_ns);
	usp_pipeline_drain(session->context.pipeline);
	usp_notices_make_wait(false);
}

void usp_session_suspend(struct usp_session *session)
{
	if (!session || !session->running) {
		suspend_process();
		return;
	}
	// Only the thread that traces can let go.
	session->suspending = true;
	eventfd_write(session->context.wake_fd, 1);
	while (sem_wait(&session->resumed) != 0)
		continue;
}

struct usp_session_status usp_session_status(struct usp_session *session)
{
	USP_CLEANUP(usp_ids_deinit) struct usp_ids pids = { 0 };
	pthread_mutex_lock(&session->lock);
	// A caller that has just seen the command end must find it gone here too.
	if (session->running)
		session->source->catch_up(session->source);
	usp_tracker_list(session->context.tracker, &pids);
	struct usp_session_status status = {
		.totals = usp_pipeline_totals(session->context.pipeline),
		.process_count = pids.count,
		.lost_records = session->source->lost_records,
		.by_ptrace = session->by_ptrace,
		.pauses = *session->source->pauses,
		.holds = session->source->holds,
		.cpu_ns = session->time_used_ns,
		.lowest_rate_hz =
			session->most_stride ? session->options.rate_hz / session->most_stride : 0,
	};
	pthread_mutex_unlock(&session->lock);
	usp_notices_show();
	return status;
}

// A worker can take seconds over a file, and sampling would stand still if we waited under the
// lock.
static void let_workers_catch_up(struct usp_session *session)
{
	for (int round = 0; session->running && round < MAX_CATCH_UP_ROUNDS; round++) {
		pthread_mutex_lock(&session->lock);
		usp_pipeline_flush(session->context.pipeline);
		const uint64_t batch_count = usp_pipeline_batch_count(session->context.pipeline);
		pthread_mutex_unlock(&session->lock);
		const uint64_t start_ns = usp_now_ns();
		usp_pipeline_await(session->context.pipeline, batch_count);
		if (usp_now_ns() < start_ns + CAUGHT_UP_NS)
			return;
	}
}

struct usp_error *usp_session_profile(struct usp_session *session, enum usp_detail detail,
				      bool restart, struct usp_profile **ret)
{
	struct usp_pipeline *pipeline = session->context.pipeline;
	struct usp_tally *tally = NULL;
	struct usp_error *error = NULL;
	let_workers_catch_up(session);
	pthread_mutex_lock(&session->lock);
	uint64_t end_ns = session->running ? usp_now_ns() : session->stopped_ns;
	bool settles = session->running && restart && has_cpu_time(session);
	uint64_t used_ns = settles ? time_used_ns(session, false) : 0;
	if (session->running)
		session->source->flush(session->source);
	if (settles) {
		note_name(session);
		submit_rest(session, used_ns);
	}
	if (restart)
		error = usp_pipeline_restart(pipeline, end_ns, &tally);
	else
		tally = usp_tally_snapshot(usp_pipeline_drain(pipeline));

	pthread_mutex_unlock(&session->lock);
	if (error)
		return error;

	tally->end_ns = end_ns;
	tally->is_last = !session->running;

	error = usp_tally_export(tally, session->symbolizer, detail, ret);
	if (!error)
		(*ret)->start_unix_ns =
			(int64_t)(usp_clock_ns(CLOCK_REALTIME) - (usp_now_ns() - tally->start_ns));
	usp_tally_destroy(tally);
	return error;
}
