// Sampling without perf events: starts the sampler, and times its ticks.
#include "running.h"
#include "wall.h"

#include <sys/prctl.h>

#define BATCH_PERIOD_NS (30 * USP_MS)

enum { MAX_LAST_SEARCHES = 16 };

static struct ptrace_source *sampler_of(struct usp_source *source)
{
	return USP_CONTAINER_OF(source, struct ptrace_source, source);
}

static uint64_t step(struct usp_source *source)
{
	struct ptrace_source *sampler = sampler_of(source);
	usp_tracer_poll(&sampler->inspector.tracer, usp_running_take_report, sampler);
	uint64_t now_ns = usp_now_ns();
	if (sampler->wall && now_ns >= sampler->ticker.next.time_ns) {
		usp_sampler_tick_for_wall(sampler, now_ns);
	} else if (!sampler->wall && now_ns >= sampler->next_tick_ns) {
		usp_sampler_tick(sampler);
		// We disturb the looks, and must not do so in step with the program.
		uint64_t tick_ns = USP_MAX(tick_ns_of(sampler), MIN_ROUND_GAP_NS);
		sampler->next_tick_ns =
			now_ns + tick_ns / 2 + usp_ticker_draw(&sampler->ticker, tick_ns);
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
	if (sampler->awaits_exec && !usp_sampler_command_has_begun(sampler))
		return;
	// A child's pid is counted a moment before it shows, so one quiet search is not enough.
	for (int round = 0, quiet = 0; quiet < 2 && round < MAX_LAST_SEARCHES; round++) {
		USP_CLEANUP(usp_ids_deinit) struct usp_ids pids = { 0 };
		usp_tracker_list(sampler->context->tracker, &pids);
		if (pids.count)
			return;
		quiet = usp_births_search(&sampler->births, &sampler->processes, &pids) ? quiet + 1
											: 0;
		usp_vector_each (pid, &pids)
			usp_sampler_add_process(sampler, *pid);
	}
}

static void flush(struct usp_source *source)
{
	usp_sampler_flush(sampler_of(source));
}

static void let_go(struct usp_source *source)
{
	usp_tracer_let_go(&sampler_of(source)->inspector.tracer, usp_running_take_report,
			  sampler_of(source));
}

static bool set_period(struct usp_source *source, struct usp_source_context *context,
		       uint64_t period_ns)
{
	// The looks start again at the next tick.
	let_go(source);
	context->period_ns = sampler_of(source)->period_ns = period_ns;
	return true;
}

static void finish(struct usp_source *source)
{
	let_go(source);
	usp_sampler_release_all(sampler_of(source));
}

static void destroy(struct usp_source *source)
{
	struct ptrace_source *sampler = sampler_of(source);
	usp_sampler_release_all(sampler);
	usp_inspector_deinit(&sampler->inspector);
	usp_watchlist_deinit(&sampler->watchlist);
	free(sampler->next_watched.items);
	usp_map_deinit(&sampler->foreign_cpus);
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
	int code = usp_stopper_probe(options->pid);
	if (code)
		return usp_error_os(code,
				    "cannot trace process %d ('unspool doctor -p %d' tells why)",
				    options->pid, options->pid);
	sampler->inspector.reads_mappings = sampler->inspector.has_other_errands = true;
	*usp_vector_add(&sampler->source.fds) = sampler->inspector.tracer.report_fd;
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
		usp_sampler_add_process(sampler, *pid);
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
		.set_period = set_period,
		.finish = finish,
		.destroy = destroy,
		.pauses = &sampler->inspector.tracer.pauses,
	};
	usp_watchlist_init(&sampler->watchlist);
	sampler->context = context;
	sampler->wall = context->options->profile.wall;
	sampler->period_ns = context->period_ns;
	usp_ticker_init(&sampler->ticker, tick_ns_of(sampler), usp_now_ns());
	struct usp_error *error = start(sampler);
	if (error)
		destroy(&sampler->source);
	else
		*ret = &sampler->source;
	return error;
}
