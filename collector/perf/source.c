// Sampling by perf events: joins the events, their readers and the ordering.
#include "base/clock.h"
#include "ledger.h"
#include "reader.h"
#include "retakes.h"
#include "sideband.h"
#include "stand_ins.h"
#include "target/cgroup.h"
#include "waits.h"

#include <errno.h>
#include <sys/eventfd.h>

// Samples are passed on in batches, which spares the workers' wake-ups.
#define MIN_TICK_NS (10 * USP_MS)
#define MAX_TICK_NS (100 * USP_MS)
enum { SAMPLES_PER_TICK = 128 };
// The sooner a sample is taken again, the likelier it is that its thread is still at the same work.
#define RETAKE_TICK_NS (2 * USP_MS)
#define PURSUIT_TICK_NS (200 * USP_US)
#define CPU_CHECK_PERIOD_NS (2 * USP_SECOND)
#define CLOCK_PERIOD_NS (200 * USP_MS)
enum { CLOCKS_PER_PERIOD = 128 };
#define LAST_STOPS_NS (20 * USP_MS)

struct perf_source {
	struct usp_source source;
	const struct usp_source_context *context;
	struct usp_perf_events events;
	struct usp_reader **readers;
	size_t reader_count;
	int stop_fd;
	struct usp_sideband sideband;
	struct usp_order order;
	uint64_t tick_ns, next_tick_ns, next_batch_ns, next_cpu_check_ns, next_clocks_ns;
	bool has_ledger; // Samples are of a clock.
	struct usp_ledger ledger;
	bool wall, strict;
	struct usp_spared spared;
	struct usp_stand_ins stand_ins;
	struct usp_inspector inspector;
	struct usp_waits waits;
	struct usp_retakes retakes;
};

static struct perf_source *perf_of(struct usp_source *source)
{
	return USP_CONTAINER_OF(source, struct perf_source, source);
}

static void submit(struct usp_stand_ins *stand_ins, struct usp_sample *sample)
{
	struct perf_source *perf = USP_CONTAINER_OF(stand_ins, struct perf_source, stand_ins);
	if (perf->strict)
		usp_retakes_submit(&perf->retakes, sample);
	else
		usp_pipeline_submit(perf->context->pipeline, sample);
}

static void take_timed_stop(struct perf_source *perf, struct usp_happening happening)
{
	usp_tracker_attribute(perf->context->tracker, happening.sample);
	happening.kind = USP_HAPPENED_SAMPLE;
	if (perf->wall)
		usp_waits_take(&perf->waits, &happening);
	usp_stand_ins_take_stop(&perf->stand_ins, happening.sample);
}

static void take_exit(struct perf_source *perf, pid_t tid)
{
	usp_stand_ins_forget(&perf->stand_ins, tid);
	usp_retakes_forget(&perf->retakes, tid);
	usp_inspector_forget(&perf->inspector, tid);
}

static void take_record(struct perf_source *perf, const struct usp_happening *happening)
{
	struct usp_sample *sample =
		happening->kind == USP_HAPPENED_SAMPLE ? happening->sample : NULL;
	if (perf->has_ledger)
		usp_ledger_take(&perf->ledger, happening);
	if (sample && !sample->count) {
		usp_sample_destroy(sample);
		return;
	}
	if (happening->kind == USP_HAPPENED_CLOCK)
		return;
	if (sample)
		usp_tracker_attribute(perf->context->tracker, sample);
	if (perf->wall && !(sample && usp_stand_ins_replace(&perf->stand_ins, sample)))
		usp_waits_take(&perf->waits, happening);
	if (happening->kind == USP_HAPPENED_EXIT)
		take_exit(perf, happening->tid);
	if (sample)
		usp_stand_ins_take(&perf->stand_ins, sample);
}

static void take(void *context, const struct usp_happening *happening)
{
	struct perf_source *perf = context;
	if (happening->kind == USP_HAPPENED_STOP)
		take_timed_stop(perf, *happening);
	else if (happening->kind == USP_HAPPENED_LAST_STOP)
		usp_stand_ins_take_end(&perf->stand_ins, happening->tid, happening->refusal);
	else
		take_record(perf, happening);
}

static void drain_sideband(struct perf_source *perf, uint64_t now_ns)
{
	usp_sideband_drain(&perf->sideband, &perf->events, perf->context->tracker, now_ns,
			   &perf->order.pending);
	perf->source.lost_records = perf->sideband.lost;
}

static void queue_timed_stop(struct perf_source *perf, struct usp_report *report)
{
	struct usp_happening happening = { .tid = report->id };
	if (report->sample) {
		happening.kind = USP_HAPPENED_STOP;
		happening.time_ns = report->sample->time_ns;
		happening.pid = report->sample->pid;
		happening.sample = report->sample;
		happening.sample->weight = report->overhead_ns;
		report->sample = NULL;
	} else if (report->is_last) {
		happening.kind = USP_HAPPENED_LAST_STOP;
		happening.time_ns = usp_now_ns();
		happening.refusal = report->refusal;
	} else {
		return;
	}
	*usp_vector_add(&perf->order.pending) = happening;
}

static void take_report(void *context, struct usp_report *report)
{
	struct perf_source *perf = context;
	if (report->kind == USP_ERRAND_TIMED_STOPS) {
		queue_timed_stop(perf, report);
		return;
	}
	// It may have mapped more, or called exec, on its way to the stop.
	drain_sideband(perf, usp_now_ns());
	const struct usp_sample *sample = usp_inspector_take_stop(&perf->inspector, report);
	usp_waits_take_stop(&perf->waits, report->id, sample);
	usp_retakes_take_stop(&perf->retakes, report, sample);
}

static void poll_tracer(struct perf_source *perf)
{
	perf->inspector.has_other_errands = perf->stand_ins.threads.count;
	usp_tracer_poll(&perf->inspector.tracer, take_report, perf);
}

// The sideband has been drained up to `now_ns`.
static void pass_on(struct perf_source *perf, uint64_t now_ns)
{
	uint64_t horizon_ns = now_ns;
	for (size_t i = 0; i < perf->reader_count; i++) {
		uint64_t read_ns =
			usp_reader_collect(perf->readers[i], now_ns, &perf->order.pending);
		horizon_ns = USP_MIN(horizon_ns, read_ns);
		if (usp_reader_was_overrun(perf->readers[i]))
			usp_ledger_note_loss(&perf->ledger);
	}
	usp_order_release(&perf->order, horizon_ns, take, perf);
	if (perf->order.pending.count)
		horizon_ns = USP_MIN(horizon_ns, perf->order.pending.items[0].time_ns);
	usp_tracker_advance(perf->context->tracker, horizon_ns - !!horizon_ns);
	if (now_ns < perf->next_batch_ns)
		return;
	usp_pipeline_flush(perf->context->pipeline);
	perf->next_batch_ns = now_ns + MIN_TICK_NS;
}

static bool any_reader_is_urgent(const struct perf_source *perf)
{
	for (size_t i = 0; i < perf->reader_count; i++)
		if (usp_reader_is_urgent(perf->readers[i]))
			return true;
	return false;
}

// On a CPU without our events the target runs unseen, and no hold can be proved.
static void check_cpus(struct perf_source *perf, uint64_t now_ns)
{
	USP_CLEANUP(usp_ids_deinit) struct usp_ids cpus = { 0 };
	pid_t pid = perf->context->options->pid;
	size_t covered = 0;
	perf->next_cpu_check_ns = now_ns + CPU_CHECK_PERIOD_NS;
	usp_cgroup_cpus(pid, &cpus);
	usp_vector_each (cpu, &cpus)
		for (size_t i = 0; i < perf->events.cpu_count; i++)
			covered += perf->events.cpus[i].cpu == *cpu;
	if (covered == cpus.count || (pid && !usp_proc_is_alive(pid)))
		return;
	usp_notice("the target has been given CPUs that it did not have at the start; it is not "
		   "sampled there, and no sample can be verified; start the recording again");
	perf->order.blind_until_ns = perf->next_cpu_check_ns + CPU_CHECK_PERIOD_NS;
}

// Samples wait for their stops, and a choice of stops waits for its samples.
static uint64_t tick_at(const struct perf_source *perf, uint64_t now_ns)
{
	bool is_choosing = now_ns < perf->stand_ins.failed_ns + MAX_TICK_NS;
	return is_choosing ? USP_MIN(perf->tick_ns, MIN_TICK_NS) : perf->tick_ns;
}

static uint64_t step(struct usp_source *source)
{
	struct perf_source *perf = perf_of(source);
	uint64_t now_ns = usp_now_ns();
	poll_tracer(perf);
	drain_sideband(perf, now_ns);
	bool is_due = now_ns >= perf->next_tick_ns;
	bool is_urgent =
		any_reader_is_urgent(perf) || usp_tracker_has_backlog(perf->context->tracker);
	if (is_urgent)
		perf->next_batch_ns = now_ns;
	bool waits_are_due = perf->wall && now_ns >= usp_waits_next_tick(&perf->waits);
	if (is_due || is_urgent || waits_are_due)
		pass_on(perf, now_ns);
	if (waits_are_due)
		usp_waits_tick(&perf->waits, now_ns);
	uint64_t waits_ns = perf->wall ? usp_waits_next_tick(&perf->waits) : UINT64_MAX;
	perf->next_tick_ns = USP_MIN(perf->next_tick_ns, now_ns + tick_at(perf, now_ns));
	if (!is_due)
		return USP_MIN(perf->next_tick_ns, waits_ns);
	if (now_ns >= perf->next_cpu_check_ns)
		check_cpus(perf, now_ns);
	if (perf->has_ledger && now_ns >= perf->next_clocks_ns) {
		usp_ledger_read_clocks(&perf->ledger, CLOCKS_PER_PERIOD, &perf->order.pending);
		perf->next_clocks_ns = now_ns + CLOCK_PERIOD_NS;
	}
	bool pursuing = usp_retakes_pursue(&perf->retakes);
	perf->next_tick_ns = now_ns + (pursuing ? PURSUIT_TICK_NS : tick_at(perf, now_ns));
	return USP_MIN(perf->next_tick_ns, waits_ns);
}

static void catch_up(struct usp_source *source)
{
	drain_sideband(perf_of(source), usp_now_ns());
}

static void flush(struct usp_source *source)
{
	struct perf_source *perf = perf_of(source);
	uint64_t now_ns = usp_now_ns();
	poll_tracer(perf);
	drain_sideband(perf, now_ns);
	pass_on(perf, now_ns);
	usp_stand_ins_flush(&perf->stand_ins);
	usp_ledger_flush(&perf->ledger);
	usp_waits_flush(&perf->waits, now_ns);
}

static void let_go(struct usp_source *source)
{
	struct perf_source *perf = perf_of(source);
	usp_tracer_let_go(&perf->inspector.tracer, take_report, perf);
	for (size_t i = 0; i < perf->reader_count; i++)
		usp_reader_let_go(perf->readers[i]);
}

static void stop_readers(struct perf_source *perf)
{
	for (size_t i = 0; i < perf->reader_count; i++)
		usp_reader_ask_to_stop(perf->readers[i]);
	eventfd_write(perf->stop_fd, 1);
	for (size_t i = 0; i < perf->reader_count; i++)
		usp_reader_join(perf->readers[i]);
}

static void destroy_readers(struct perf_source *perf)
{
	while (perf->reader_count)
		usp_reader_destroy(perf->readers[--perf->reader_count]);
}

static struct usp_error *start_readers(struct perf_source *perf)
{
	struct usp_error *error = NULL;
	for (size_t i = 0; !error && i < perf->events.cpu_count; i++) {
		error = usp_reader_create(perf->context, &perf->events, &perf->events.cpus[i],
					  &perf->spared, perf->stop_fd, &perf->readers[i]);
		perf->reader_count += !error;
	}
	return error;
}

static void list_threads(void *context, struct usp_ids *tids)
{
	struct perf_source *perf = context;
	drain_sideband(perf, usp_now_ns());
	usp_tracker_list_threads(perf->context->tracker, tids);
}

// The rings keep the context switches meanwhile, so the ledger and the waits just go on.
static bool set_period(struct usp_source *source, struct usp_source_context *context,
		       uint64_t period_ns)
{
	struct perf_source *perf = perf_of(source);
	if (!usp_perf_events_open_next(&perf->events, context->options, period_ns, list_threads,
				       perf))
		return false;
	usp_tracer_let_go(&perf->inspector.tracer, take_report, perf);
	stop_readers(perf);
	flush(source);
	destroy_readers(perf);
	usp_order_drop_samples(&perf->order);
	usp_perf_events_take_next(&perf->events);
	context->period_ns = period_ns;
	eventfd_t ignored;
	eventfd_read(perf->stop_fd, &ignored);
	struct usp_error *error = start_readers(perf);
	if (error) {
		usp_notice(
			"%s; from here on some CPUs are not sampled, and no sample can be verified",
			error->message);
		perf->order.blind_until_ns = UINT64_MAX;
	}
	usp_error_destroy(error);
	return true;
}

static void finish(struct usp_source *source)
{
	struct perf_source *perf = perf_of(source);
	// What the threads do from here on is no part of the recording.
	if (perf->has_ledger) {
		flush(source);
		usp_ledger_read_clocks(&perf->ledger, SIZE_MAX, &perf->order.pending);
	}
	// Without the events, no switch would be reported against the last samples.
	*usp_vector_add(&perf->order.pending) = (struct usp_happening){
		.time_ns = usp_now_ns(), .kind = USP_HAPPENED_BLINDNESS, .end_ns = UINT64_MAX
	};
	usp_perf_events_disable(&perf->events);
	stop_readers(perf);
	perf->stand_ins.may_stop = false;
	flush(source);
	usp_stand_ins_deinit(&perf->stand_ins);
	usp_ledger_deinit(&perf->ledger);
	uint64_t deadline_ns = usp_now_ns() + LAST_STOPS_NS;
	usp_waits_deinit(&perf->waits);
	while (usp_retakes_pursue(&perf->retakes) && usp_now_ns() < deadline_ns)
		usp_tracer_await(&perf->inspector.tracer, PURSUIT_TICK_NS, take_report, perf);
	usp_retakes_deinit(&perf->retakes);
	usp_tracer_let_go(&perf->inspector.tracer, NULL, NULL);
}

static void destroy(struct usp_source *source)
{
	struct perf_source *perf = perf_of(source);
	stop_readers(perf);
	destroy_readers(perf);
	free(perf->readers);
	usp_ledger_deinit(&perf->ledger);
	usp_waits_deinit(&perf->waits);
	usp_inspector_deinit(&perf->inspector);
	usp_perf_events_deinit(&perf->events);
	usp_sideband_deinit(&perf->sideband);
	usp_happenings_deinit(&perf->order.pending);
	usp_ids_deinit(&source->fds);
	usp_closep(&perf->stop_fd);
	free(perf);
}

static void adopt_waiting_threads(struct perf_source *perf, const struct usp_ids *pids)
{
	usp_vector_each (pid, pids) {
		USP_CLEANUP(usp_ids_deinit) struct usp_ids tids = { 0 };
		usp_proc_threads(*pid, &tids);
		usp_vector_each (tid, &tids)
			usp_waits_adopt(&perf->waits, *pid, *tid);
	}
}

static void adopt_clocks(struct perf_source *perf, const struct usp_ids *pids)
{
	const struct usp_session_options *options = perf->context->options;
	if (options->target == USP_TARGET_COMMAND)
		usp_ledger_adopt(&perf->ledger, options->pid, options->pid);
	usp_vector_each (pid, pids) {
		USP_CLEANUP(usp_ids_deinit) struct usp_ids tids = { 0 };
		usp_proc_threads(*pid, &tids);
		usp_vector_each (tid, &tids)
			usp_ledger_adopt(&perf->ledger, *pid, *tid);
	}
}

static uint64_t choose_tick(const struct perf_source *perf)
{
	uint64_t period_ns = USP_SECOND / perf->context->options->rate_hz;
	uint64_t tick_ns = USP_MIN(USP_MAX(SAMPLES_PER_TICK * period_ns, MIN_TICK_NS), MAX_TICK_NS);
	if (perf->strict)
		tick_ns = USP_MIN(tick_ns, USP_MAX(period_ns, RETAKE_TICK_NS));
	return tick_ns;
}

static struct usp_error *start(struct perf_source *perf)
{
	const struct usp_source_context *context = perf->context;
	struct usp_perf_events *events = &perf->events;
	USP_CLEANUP(usp_ids_deinit) struct usp_ids pids = { 0 };
	struct usp_error *error = usp_perf_events_init(events, context->options);
	if (error || (error = usp_perf_events_attach(events, context->options, &pids)))
		return error;
	// After the sideband has begun, so that no change falls between the two. With -a or
	// --cgroup, a process is read when it is first heard of.
	usp_vector_each (pid, &pids)
		usp_tracker_scan(context->tracker, *pid, 0);
	if (context->options->target == USP_TARGET_COMMAND)
		usp_tracker_expect(context->tracker, context->options->pid);

	if ((perf->stop_fd = eventfd(0, EFD_CLOEXEC)) < 0)
		return usp_error_os(errno, "cannot create an eventfd");
	perf->readers = usp_zalloc(events->cpu_count, sizeof(*perf->readers));
	if ((error = start_readers(perf)))
		return error;
	for (size_t i = 0; i < events->cpu_count; i++)
		*usp_vector_add(&perf->source.fds) = events->cpus[i].sideband.ring.fd;
	perf->source.may_lock_memory = events->may_lock_more;
	*usp_vector_add(&perf->source.fds) = perf->inspector.tracer.report_fd;
	if (perf->has_ledger)
		adopt_clocks(perf, &pids);
	usp_perf_events_enable(events);
	if (perf->wall)
		adopt_waiting_threads(perf, &pids);
	return NULL;
}

struct usp_error *usp_perf_source_create(const struct usp_source_context *context,
					 struct usp_source **ret)
{
	struct perf_source *perf = usp_zalloc(1, sizeof(*perf));
	perf->source = (struct usp_source){
		.step = step,
		.catch_up = catch_up,
		.flush = flush,
		.let_go = let_go,
		.set_period = set_period,
		.finish = finish,
		.destroy = destroy,
		.pauses = &perf->inspector.tracer.pauses,
	};
	perf->context = context;
	perf->stop_fd = -1;
	perf->wall = context->options->profile.wall;
	perf->strict = context->options->hold == USP_HOLD_PTRACE;
	perf->has_ledger = context->options->event->is_clock;
	perf->ledger.context = context;
	perf->tick_ns = choose_tick(perf);
	usp_waits_init(&perf->waits, context, &perf->inspector);
	perf->retakes = (struct usp_retakes){ .context = context, .inspector = &perf->inspector };
	perf->stand_ins = (struct usp_stand_ins){
		.context = context,
		.tracer = &perf->inspector.tracer,
		.counts = &perf->source.holds,
		.spared = &perf->spared,
		// A stop is a sample of time, and of nothing else.
		.may_stop = usp_hold_may_stop(context->options->hold) && perf->has_ledger,
		.submit = submit,
	};
	struct usp_error *error = usp_source_inspector_init(context, &perf->inspector);
	if (!error)
		error = start(perf);
	if (error)
		destroy(&perf->source);
	else
		*ret = &perf->source;
	return error;
}
