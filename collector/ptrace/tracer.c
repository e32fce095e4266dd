#include "tracer.h"

#include "../perf/hold.h"
#include "base/clock.h"

#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>

#define LET_GO_PERIOD_NS USP_MS

enum {
	// Beside one for each CPU. Each has a kit of about a megabyte.
	MAX_THREAD_ERRANDS = 64,
	// An errand that has not ended after so many periods is being kept from its CPU.
	PERIODS_TO_MOVE = 20,
};

static uint64_t key_of(enum usp_errand_kind kind, int id)
{
	return (uint64_t)kind << 32 | (uint32_t)id;
}

struct usp_error *usp_tracer_init(struct usp_tracer *tracer,
				  const struct usp_stack_settings *settings,
				  struct usp_tracker *tracker, int wake_fd, pid_t child)
{
	*tracer = (struct usp_tracer){
		.settings = *settings,
		.tracker = tracker,
		.wake_fd = wake_fd,
		.child = child,
		.report_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
	};
	pthread_mutex_init(&tracer->lock, NULL);
	if (tracer->report_fd < 0)
		return usp_error_os(errno, "cannot create an eventfd");
	usp_stoppers_prepare();
	return NULL;
}

void usp_tracer_deinit(struct usp_tracer *tracer)
{
	usp_tracer_let_go(tracer, NULL, NULL);
	usp_vector_each (kit, &tracer->kits) {
		usp_capturer_destroy((*kit)->capturer);
		usp_second_opinion_deinit(&(*kit)->opinion);
		free(*kit);
	}
	free(tracer->kits.items);
	free(tracer->reports.items);
	usp_map_deinit(&tracer->errands);
	pthread_mutex_destroy(&tracer->lock);
	usp_closep(&tracer->report_fd);
}

static void *run(void *argument)
{
	struct usp_errand *errand = argument;
	pthread_setname_np(pthread_self(), "usp-tracer");
	usp_ask_to_preempt();
	prctl(PR_SET_TIMERSLACK, 1);
	usp_stopper_init(&errand->stopper, errand->tracer->child);
	struct usp_report last = { .is_last = true };
	errand->run(errand, &last);
	usp_stopper_deinit(&errand->stopper);
	usp_errand_report(errand, last, true);
	return NULL;
}

static struct usp_kit *take_kit(struct usp_tracer *tracer)
{
	if (tracer->kits.count)
		return tracer->kits.items[--tracer->kits.count];
	struct usp_kit *kit = usp_zalloc(1, sizeof(*kit));
	kit->capturer = usp_capturer_create(&tracer->settings, tracer->tracker, tracer->wake_fd);
	return kit;
}

static bool has_room(const struct usp_tracer *tracer, enum usp_errand_kind kind)
{
	size_t count = 0;
	usp_map_each (entry, &tracer->errands)
		count += ((const struct usp_errand *)entry->pointer)->kind != USP_ERRAND_LOOKS;
	return kind == USP_ERRAND_LOOKS || count < MAX_THREAD_ERRANDS;
}

bool usp_tracer_start(struct usp_tracer *tracer, struct usp_errand *errand)
{
	if (!usp_tracer_runs(tracer, errand->kind, errand->id) && has_room(tracer, errand->kind)) {
		errand->tracer = tracer;
		errand->kit = take_kit(tracer);
		if (pthread_create(&errand->thread, NULL, run, errand) == 0) {
			usp_map_put(&tracer->errands, key_of(errand->kind, errand->id))->pointer =
				errand;
			return true;
		}
		*usp_vector_add(&tracer->kits) = errand->kit;
	}
	free(errand);
	return false;
}

bool usp_tracer_runs(const struct usp_tracer *tracer, enum usp_errand_kind kind, int id)
{
	return usp_map_find(&tracer->errands, key_of(kind, id));
}

static void cancel(struct usp_errand *errand)
{
	errand->is_cancelled = true;
	pthread_kill(errand->thread, USP_NUDGE_SIGNAL);
}

void usp_tracer_cancel(struct usp_tracer *tracer, enum usp_errand_kind kind, int id)
{
	struct usp_errand *errand = usp_map_pointer(&tracer->errands, key_of(kind, id));
	if (errand)
		cancel(errand);
}

static void move_here(const struct usp_errand *errand)
{
	cpu_set_t here;
	CPU_ZERO(&here);
	CPU_SET(sched_getcpu(), &here);
	pthread_setaffinity_np(errand->thread, sizeof(here), &here);
}

static void end_errand(struct usp_tracer *tracer, const struct usp_report *last)
{
	struct usp_errand *errand = usp_map_pointer(&tracer->errands, key_of(last->kind, last->id));
	pthread_join(errand->thread, NULL);
	usp_capturer_trim(errand->kit->capturer);
	*usp_vector_add(&tracer->kits) = errand->kit;
	usp_map_remove(&tracer->errands, key_of(last->kind, last->id));
	free(errand);
}

void usp_tracer_poll(struct usp_tracer *tracer, usp_report_visit *visit, void *context)
{
	if (!tracer->errands.count)
		return;
	eventfd_t ignored;
	pthread_mutex_lock(&tracer->lock);
	eventfd_read(tracer->report_fd, &ignored);
	__typeof__(tracer->reports) reports = tracer->reports;
	memset(&tracer->reports, 0, sizeof(tracer->reports));
	pthread_mutex_unlock(&tracer->lock);
	usp_vector_each (report, &reports) {
		if (report->is_last)
			end_errand(tracer, report);
		if (report->pause_ns)
			usp_pauses_add(&tracer->pauses, report->pause_ns);
		if (visit)
			visit(context, report);
		usp_sample_destroy(report->sample);
	}
	free(reports.items);
}

void usp_tracer_await(struct usp_tracer *tracer, uint64_t span_ns, usp_report_visit *visit,
		      void *context)
{
	const struct timespec timeout = usp_timespec(span_ns);
	ppoll(&(struct pollfd){ .fd = tracer->report_fd, .events = POLLIN }, 1, &timeout, NULL);
	usp_tracer_poll(tracer, visit, context);
}

void usp_tracer_let_go(struct usp_tracer *tracer, usp_report_visit *visit, void *context)
{
	// A nudge is in vain if it comes just before a sleep.
	for (unsigned round = 1; tracer->errands.count; round++) {
		usp_map_each (entry, &tracer->errands) {
			cancel(entry->pointer);
			if (round % PERIODS_TO_MOVE == 0)
				move_here(entry->pointer);
		}
		usp_tracer_await(tracer, LET_GO_PERIOD_NS, visit, context);
	}
}

void usp_errand_report(struct usp_errand *errand, struct usp_report report, bool is_urgent)
{
	struct usp_tracer *tracer = errand->tracer;
	report.kind = errand->kind;
	report.id = errand->id;
	pthread_mutex_lock(&tracer->lock);
	*usp_vector_add(&tracer->reports) = report;
	// Under the lock, or the signal could be left over when the last errand has been ended.
	if (is_urgent)
		eventfd_write(tracer->report_fd, 1);
	pthread_mutex_unlock(&tracer->lock);
}

void usp_errand_sleep(const struct usp_errand *errand, uint64_t until_ns)
{
	const struct timespec due = usp_timespec(until_ns);
	while (!errand->is_cancelled &&
	       clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &due, NULL) == EINTR)
		continue;
}

enum usp_stop_state usp_errand_await(struct usp_errand *errand, uint64_t span_ns,
				     struct usp_stopped_thread *ret)
{
	const uint64_t deadline_ns = usp_now_ns() + span_ns;
	enum usp_stop_state state;
	do
		state = usp_stopper_await(&errand->stopper, ret);
	while (state == USP_STOP_AWAITED && !errand->is_cancelled && usp_now_ns() < deadline_ns);
	return state;
}

void usp_errand_capture(struct usp_errand *errand, struct usp_report *report, int signal)
{
	const struct usp_stopped_thread *thread = &report->thread;
	struct usp_kit *kit = errand->kit;
	struct usp_sample draft = {
		.time_ns = usp_now_ns(),
		.pid = thread->pid,
		.tid = thread->tid,
		.activity = thread->was_waiting ? USP_ACTIVITY_WAITING : USP_ACTIVITY_RUNNING,
		.held = true,
		.arch = usp_arch_host(),
		.regs = thread->regs,
		.is_32_bit = thread->is_32_bit,
	};
	usp_capture_stopped(kit->capturer, &draft);
	report->pause_ns = 1 + usp_stopper_release(&errand->stopper, signal);
	if (!draft.capture_plan)
		return;
	const struct usp_step_hook libunwind = usp_second_opinion_hook(&kit->opinion, thread->tid);
	report->sample = usp_capture_finish(kit->capturer, &draft, &libunwind);
}
