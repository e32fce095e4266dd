#include "stand_ins.h"

#include "../stack_search.h"
#include "base/clock.h"
#include "timed_stops.h"

// One stop stands for no samples older than this.
#define PATIENCE_NS (250 * USP_MS)
#define REFUSAL_LASTS_NS (200 * USP_MS)
#define DANGER_LASTS_NS (60 * USP_SECOND)

enum {
	// Stops begin once more than one hold in so many has failed, and by a few more.
	HOLDS_PER_FAILURE = 64,
	// After so many samples the readers try again, while the stops go on.
	SPARED_SAMPLES = 512,
	TRIAL_SAMPLES = 192,
	FAILURES_TO_END_TRIAL = 2,
	// The samples after a thread's last stop may be a few more than those before it.
	LAST_STOP_MARGIN = 4,
	PATIENCE_PERIODS = 4,
	MAX_OVERHEAD_PERIODS = 4,
};

struct thread {
	pid_t tid;
	unsigned score; // HOLDS_PER_FAILURE for each failure, less one for each success.
	bool is_stopped;
	enum usp_hindrance hindrance;
	enum usp_stop_refusal refusal;
	uint64_t refused_until_ns;
	unsigned spared_left, trial_left, trial_failures;
	uint64_t overhead_ns; // Of its stops, less the ticks that have been put down to that.
	USP_VECTOR(struct usp_sample *) waiting;
	struct usp_sample *last_stop;
	size_t last_count; // How many samples that stood for.
};

static uint64_t period(const struct usp_stand_ins *stand_ins)
{
	return stand_ins->context->period_ns;
}

static void submit_as_they_are(struct usp_stand_ins *stand_ins, struct thread *thread, size_t count)
{
	if (!count)
		return;
	for (size_t i = 0; i < count; i++)
		stand_ins->submit(stand_ins, thread->waiting.items[i]);
	thread->waiting.count -= count;
	memmove(thread->waiting.items, thread->waiting.items + count,
		thread->waiting.count * sizeof(struct usp_sample *));
}

static void replace_waiting(struct usp_stand_ins *stand_ins, struct thread *thread)
{
	size_t foreign = 0;
	// Before an exec it was another program.
	for (size_t i = 0; i < thread->waiting.count; i++)
		if (thread->waiting.items[i]->plan->image != thread->last_stop->plan->image)
			foreign = i + 1;
	submit_as_they_are(stand_ins, thread, foreign);
	if (!thread->waiting.count)
		return;
	struct usp_sample *sample = usp_sample_create(thread->last_stop);
	sample->time_ns = thread->waiting.items[0]->time_ns;
	sample->count = sample->weight = 0;
	usp_vector_each (original, &thread->waiting) {
		sample->count += (*original)->count;
		sample->weight += (*original)->weight;
		usp_sample_destroy(*original);
	}
	thread->waiting.count = 0;
	stand_ins->counts->replaced[thread->hindrance] += sample->count;
	stand_ins->submit(stand_ins, sample);
}

static void settle(struct usp_stand_ins *stand_ins, struct thread *thread)
{
	if (thread->last_stop && thread->waiting.count <= 2 * thread->last_count + LAST_STOP_MARGIN)
		replace_waiting(stand_ins, thread);
	submit_as_they_are(stand_ins, thread, thread->waiting.count);
}

static void end_stops(struct usp_stand_ins *stand_ins, struct thread *thread)
{
	settle(stand_ins, thread);
	usp_sample_destroy(thread->last_stop);
	thread->last_stop = NULL;
	thread->is_stopped = false;
	usp_spared_set(stand_ins->spared, thread->tid, false);
}

static void destroy_thread(struct usp_stand_ins *stand_ins, struct thread *thread)
{
	end_stops(stand_ins, thread);
	usp_tracer_cancel(stand_ins->tracer, USP_ERRAND_TIMED_STOPS, thread->tid);
	free(thread->waiting.items);
	free(thread);
}

void usp_stand_ins_forget(struct usp_stand_ins *stand_ins, pid_t tid)
{
	struct thread *thread = usp_map_pointer(&stand_ins->threads, tid);
	if (!thread)
		return;
	usp_map_remove(&stand_ins->threads, tid);
	destroy_thread(stand_ins, thread);
}

void usp_stand_ins_deinit(struct usp_stand_ins *stand_ins)
{
	usp_map_each (entry, &stand_ins->threads)
		destroy_thread(stand_ins, entry->pointer);
	usp_map_deinit(&stand_ins->threads);
}

void usp_stand_ins_flush(struct usp_stand_ins *stand_ins)
{
	usp_map_each (entry, &stand_ins->threads)
		settle(stand_ins, entry->pointer);
}

static bool is_in_user_code(const struct usp_sample *sample)
{
	return !sample->in_kernel && !usp_cursor_left(&sample->kernel_chain) && sample->arch &&
	       !sample->is_32_bit;
}

// A native stack that its slice holds whole is exact without a hold.
static bool has_failed(const struct usp_sample *sample)
{
	if (sample->held || sample->plan->image->remote.refusal)
		return false;
	if (sample->plan->interps.count || sample->read_end_ns)
		return true;
	const uint64_t depth = usp_stack_hints_depth(sample->plan->image, sample->tid,
						     sample->regs.value[sample->arch->sp_reg]);
	return sample->fills_slice && (!depth || depth > usp_cursor_left(&sample->slice));
}

static void start_stops(struct usp_stand_ins *stand_ins, struct thread *thread,
			const struct usp_sample *sample)
{
	if (usp_now_ns() < thread->refused_until_ns ||
	    !usp_timed_stops_start(stand_ins->tracer, sample->pid, sample->tid,
				   stand_ins->context->period_ns))
		return;
	thread->is_stopped = true;
	thread->spared_left = SPARED_SAMPLES;
}

// Any host fails a few in a row, as when it takes a CPU from its guest.
static unsigned failures_to_stop(enum usp_hindrance hindrance)
{
	return hindrance == USP_HINDRANCE_OTHER ? 8 : hindrance == USP_HINDRANCE_SCHEDULER ? 3 : 2;
}

static void judge_hold(struct usp_stand_ins *stand_ins, struct thread *thread,
		       const struct usp_sample *sample, bool failed)
{
	const unsigned limit = failures_to_stop(thread->hindrance) * HOLDS_PER_FAILURE;
	thread->score = failed ? USP_MIN(thread->score + HOLDS_PER_FAILURE, limit)
			       : thread->score - !!thread->score;
	if (thread->score > limit - HOLDS_PER_FAILURE && failed)
		start_stops(stand_ins, thread, sample);
	if (failed && !thread->is_stopped)
		stand_ins->counts->unmended[thread->refusal] += sample->count;
}

// Returns whether the holds have proved to work again.
static bool judge_trial(struct usp_stand_ins *stand_ins, struct thread *thread,
			const struct usp_sample *sample, bool failed)
{
	if (thread->spared_left && !--thread->spared_left) {
		thread->trial_left = TRIAL_SAMPLES;
		thread->trial_failures = 0;
	} else if (!thread->spared_left && !sample->was_spared) {
		thread->trial_failures += failed;
		if (thread->trial_failures == FAILURES_TO_END_TRIAL)
			thread->spared_left = SPARED_SAMPLES;
		else if (!--thread->trial_left)
			return true;
	}
	usp_spared_set(stand_ins->spared, thread->tid, thread->spared_left && thread->last_stop);
	return false;
}

static void wait_for_stop(struct usp_stand_ins *stand_ins, struct thread *thread,
			  struct usp_sample *sample)
{
	const uint64_t patience_ns = PATIENCE_NS + PATIENCE_PERIODS * period(stand_ins);
	if (thread->waiting.count &&
	    thread->waiting.items[0]->time_ns + patience_ns < sample->time_ns)
		settle(stand_ins, thread);
	*usp_vector_add(&thread->waiting) = sample;
}

// A stop is time in the kernel too, which is not the program's.
static void take_kernel_tick(struct usp_stand_ins *stand_ins, struct usp_sample *tick)
{
	struct thread *thread = usp_map_pointer(&stand_ins->threads, tick->tid);
	if (!thread || !tick->in_kernel || tick->held || tick->weight > thread->overhead_ns) {
		stand_ins->submit(stand_ins, tick);
		return;
	}
	thread->overhead_ns -= tick->weight;
	tick->gap = USP_GAP_STOPS;
	tick->in_kernel = false;
	usp_pipeline_submit(stand_ins->context->pipeline, tick);
}

bool usp_stand_ins_replace(const struct usp_stand_ins *stand_ins, const struct usp_sample *sample)
{
	const struct thread *thread = usp_map_pointer(&stand_ins->threads, sample->tid);
	return thread && thread->is_stopped && is_in_user_code(sample);
}

void usp_stand_ins_take(struct usp_stand_ins *stand_ins, struct usp_sample *sample)
{
	if (!is_in_user_code(sample)) {
		take_kernel_tick(stand_ins, sample);
		return;
	}
	stand_ins->counts->tried += !sample->was_spared;
	stand_ins->counts->failed += !sample->was_spared && !sample->held;
	const bool failed = stand_ins->may_stop && has_failed(sample);
	struct thread *thread = usp_map_pointer(&stand_ins->threads, sample->tid);
	if (failed && !thread) {
		thread = usp_zalloc(1, sizeof(*thread));
		thread->tid = sample->tid;
		thread->hindrance = usp_hindrance_find(sample->pid, sample->tid,
						       sample->doubt != USP_DOUBT_NO_HOLD);
		usp_map_put(&stand_ins->threads, sample->tid)->pointer = thread;
	}
	if (failed)
		stand_ins->failed_ns = sample->time_ns;
	bool is_well = false;
	if (thread && thread->is_stopped) {
		is_well = judge_trial(stand_ins, thread, sample, failed);
	} else if (thread) {
		judge_hold(stand_ins, thread, sample, failed);
		is_well = !thread->score && usp_now_ns() >= thread->refused_until_ns;
	}
	if (thread && thread->is_stopped)
		wait_for_stop(stand_ins, thread, sample);
	else
		stand_ins->submit(stand_ins, sample);
	if (is_well)
		usp_stand_ins_forget(stand_ins, thread->tid);
}

void usp_stand_ins_take_stop(struct usp_stand_ins *stand_ins, struct usp_sample *stop)
{
	struct thread *thread = usp_map_pointer(&stand_ins->threads, stop->tid);
	if (!thread || !thread->is_stopped) {
		usp_sample_destroy(stop);
		return;
	}
	thread->overhead_ns = USP_MIN(thread->overhead_ns + stop->weight,
				      MAX_OVERHEAD_PERIODS * period(stand_ins));
	thread->refusal = USP_REFUSAL_NONE;
	usp_sample_destroy(thread->last_stop);
	thread->last_stop = stop;
	thread->last_count = thread->waiting.count;
	replace_waiting(stand_ins, thread);
}

void usp_stand_ins_take_end(struct usp_stand_ins *stand_ins, pid_t tid,
			    enum usp_stop_refusal refusal)
{
	struct thread *thread = usp_map_pointer(&stand_ins->threads, tid);
	if (!thread || usp_tracer_runs(stand_ins->tracer, USP_ERRAND_TIMED_STOPS, tid))
		return;
	end_stops(stand_ins, thread);
	thread->refusal = refusal;
	if (refusal)
		thread->refused_until_ns =
			usp_now_ns() + (refusal >= USP_REFUSAL_IGNORED_SIGNALS ? DANGER_LASTS_NS
									       : REFUSAL_LASTS_NS);
	// The same kernel would be as late for any other.
	stand_ins->may_stop &= refusal != USP_REFUSAL_LATE_SIGNAL;
}
