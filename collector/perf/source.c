// Sampling by perf events: joins the events, their readers and the ordering.
#include "base/clock.h"
#include "reader.h"
#include "sideband.h"

#include <errno.h>
#include <sys/eventfd.h>

// Samples are passed on in batches, which spares the workers' wake-ups.
#define MIN_TICK_NS (10 * USP_MS)
#define MAX_TICK_NS (100 * USP_MS)
enum {
	SAMPLES_PER_TICK = 32
};

struct perf_source {
	struct usp_source source;
	const struct usp_source_context *context;
	struct usp_perf_events events;
	struct usp_reader **readers;
	size_t reader_count;
	int stop_fd;
	struct usp_sideband sideband;
	struct usp_order order;
	uint64_t tick_ns, next_tick_ns;
};

static struct perf_source *perf_of(struct usp_source *source)
{
	return USP_CONTAINER_OF(source, struct perf_source, source);
}

static void take(void *context, const struct usp_happening *happening)
{
	struct perf_source *perf = context;
	if (happening->kind != USP_HAPPENED_SAMPLE)
		return;
	usp_tracker_attribute(perf->context->tracker, happening->sample);
	usp_pipeline_submit(perf->context->pipeline, happening->sample);
}

static void drain_sideband(struct perf_source *perf, uint64_t now_ns)
{
	usp_sideband_drain(&perf->sideband, &perf->events, perf->context->tracker, now_ns, NULL);
	perf->source.lost_records = perf->sideband.lost;
}

// The sideband has been drained up to `now_ns`.
static void pass_on(struct perf_source *perf, uint64_t now_ns)
{
	uint64_t horizon_ns = now_ns;
	for (size_t i = 0; i < perf->reader_count; i++) {
		uint64_t read_ns =
			usp_reader_collect(perf->readers[i], now_ns, &perf->order.pending);
		horizon_ns = USP_MIN(horizon_ns, read_ns);
	}
	usp_order_release(&perf->order, horizon_ns, take, perf);
	if (perf->order.pending.count)
		horizon_ns = USP_MIN(horizon_ns, perf->order.pending.items[0].time_ns);
	usp_tracker_advance(perf->context->tracker, horizon_ns - !!horizon_ns);
	usp_pipeline_flush(perf->context->pipeline);
}

static uint64_t step(struct usp_source *source)
{
	struct perf_source *perf = perf_of(source);
	uint64_t now_ns = usp_now_ns();
	drain_sideband(perf, now_ns);
	if (now_ns >= perf->next_tick_ns || usp_sample_bytes_in_use() >= USP_READER_URGENT_BYTES) {
		pass_on(perf, now_ns);
		perf->next_tick_ns = now_ns + perf->tick_ns;
	}
	return perf->next_tick_ns;
}

static void catch_up(struct usp_source *source)
{
	drain_sideband(perf_of(source), usp_now_ns());
}

static void flush(struct usp_source *source)
{
	uint64_t now_ns = usp_now_ns();
	drain_sideband(perf_of(source), now_ns);
	pass_on(perf_of(source), now_ns);
}

static void stop_readers(struct perf_source *perf)
{
	for (size_t i = 0; i < perf->reader_count; i++)
		usp_reader_ask_to_stop(perf->readers[i]);
	eventfd_write(perf->stop_fd, 1);
	for (size_t i = 0; i < perf->reader_count; i++)
		usp_reader_join(perf->readers[i]);
}

static void finish(struct usp_source *source)
{
	struct perf_source *perf = perf_of(source);
	// Without the events, no switch would be reported against the last samples.
	*usp_vector_add(&perf->order.pending) = (struct usp_happening){
		.time_ns = usp_now_ns(), .kind = USP_HAPPENED_BLINDNESS, .end_ns = UINT64_MAX
	};
	usp_perf_events_disable(&perf->events);
	stop_readers(perf);
	flush(source);
}

static void destroy(struct usp_source *source)
{
	struct perf_source *perf = perf_of(source);
	stop_readers(perf);
	for (size_t i = 0; i < perf->reader_count; i++)
		usp_reader_destroy(perf->readers[i]);
	free(perf->readers);
	usp_perf_events_deinit(&perf->events);
	usp_sideband_deinit(&perf->sideband);
	usp_happenings_deinit(&perf->order.pending);
	usp_ids_deinit(&source->fds);
	usp_closep(&perf->stop_fd);
	free(perf);
}

static struct usp_error *start(struct perf_source *perf)
{
	const struct usp_source_context *context = perf->context;
	struct usp_perf_events *events = &perf->events;
	USP_CLEANUP(usp_ids_deinit) struct usp_ids pids = { 0 };
	struct usp_error *error = usp_perf_events_init(events, context->options);
	if (error || (error = usp_perf_events_attach(events, context->options, &pids)))
		return error;
	perf->source.sees_kernel = !events->sample_attr.exclude_kernel;
	// After the sideband has begun, so that no change falls between the two. With -a or
	// --cgroup, a process is read when it is first heard of.
	usp_vector_each (pid, &pids)
		usp_tracker_scan(context->tracker, *pid, 0);
	if (context->options->target == USP_TARGET_COMMAND)
		usp_tracker_expect(context->tracker, context->options->pid);

	if ((perf->stop_fd = eventfd(0, EFD_CLOEXEC)) < 0)
		return usp_error_os(errno, "cannot create an eventfd");
	perf->readers = usp_zalloc(events->cpu_count, sizeof(*perf->readers));
	for (size_t i = 0; i < events->cpu_count; i++, perf->reader_count++) {
		*usp_vector_add(&perf->source.fds) = events->cpus[i].sideband.fd;
		if ((error = usp_reader_create(context, events, &events->cpus[i], perf->stop_fd,
					       &perf->readers[i])))
			return error;
	}
	usp_perf_events_enable(events);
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
		.finish = finish,
		.destroy = destroy,
	};
	perf->context = context;
	perf->stop_fd = -1;
	perf->tick_ns = SAMPLES_PER_TICK * USP_SECOND / context->options->rate_hz;
	perf->tick_ns = USP_MIN(USP_MAX(perf->tick_ns, MIN_TICK_NS), MAX_TICK_NS);
	struct usp_error *error = start(perf);
	if (error)
		destroy(&perf->source);
	else
		*ret = &perf->source;
	return error;
}
