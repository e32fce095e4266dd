#include "retakes.h"

#include "../ptrace/interrupt.h"
#include "base/clock.h"

// A thread that has not been caught running by then keeps its samples as they are.
#define PATIENCE_NS (500 * USP_MS)
// A sample in user code is replaced by a stop there, and a tick in the kernel by a stop in a system
// call. After so long without one, the thread really does little else, and the first stop serves.
#define FUSSY_NS (50 * USP_MS)
// A stop is itself time in the kernel, whose ticks call for more stops. So each one that leaves a
// debt is followed by a longer pause.
#define FIRST_PAUSE_NS (100 * USP_US)
#define MAX_PAUSE_NS (2 * USP_MS)

struct spoiled {
	struct usp_sample *sample;
	struct usp_sample *first_stop; // Of the other kind, or NULL.
};

struct debt {
	USP_VECTOR(struct spoiled) samples;
	uint64_t runs; // How often the thread had been given a CPU when it was asked to stop.
	uint64_t pause_ns, pause_until_ns;
	bool is_refused;
};

static void submit_in_place_of(struct usp_retakes *retakes, const struct usp_sample *replacement,
			       struct usp_sample *original)
{
	struct usp_sample *sample = usp_sample_create(replacement);
	sample->time_ns = original->time_ns;
	sample->count = original->count;
	sample->weight = original->weight;
	sample->in_kernel = original->in_kernel;
	sample->activity = USP_ACTIVITY_RUNNING;
	usp_sample_destroy(original);
	usp_pipeline_submit(retakes->context->pipeline, sample);
}

static void close_debt(struct usp_retakes *retakes, struct debt *debt)
{
	usp_vector_each (spoiled, &debt->samples) {
		if (spoiled->first_stop)
			submit_in_place_of(retakes, spoiled->first_stop, spoiled->sample);
		else
			usp_pipeline_submit(retakes->context->pipeline, spoiled->sample);
		usp_sample_destroy(spoiled->first_stop);
	}
	free(debt->samples.items);
	free(debt);
}

void usp_retakes_deinit(struct usp_retakes *retakes)
{
	usp_map_each (entry, &retakes->threads)
		close_debt(retakes, entry->pointer);
	usp_map_deinit(&retakes->threads);
	usp_map_deinit(&retakes->transferring);
}

void usp_retakes_forget(struct usp_retakes *retakes, pid_t tid)
{
	usp_map_remove(&retakes->transferring, tid);
}

static bool has_interpreted_frames(const struct usp_sample *sample)
{
	for (size_t i = 0; i < USP_MAX_INTERPS; i++)
		if (sample->captures[i].result == USP_CAPTURE_FRAMES)
			return true;
	return false;
}

static bool is_spoiled(const struct usp_sample *sample)
{
	if (sample->in_kernel && (!sample->held || !sample->walk.count ||
				  (sample->search.first_proved && !has_interpreted_frames(sample))))
		return true;
	if (!sample->arch || sample->is_32_bit)
		return false;
	size_t runtimes = sample->plan->interps.count;
	if (!sample->held)
		return runtimes || sample->read_end_ns || sample->fills_slice;
	return runtimes &&
	       (usp_capture_in_doubt(sample) || !sample->capture_plan ||
		sample->capture_plan->interps.count != runtimes ||
		sample->walk.stop == USP_STOP_DEFERRED || sample->walk.stop == USP_STOP_UNMAPPED);
}

void usp_retakes_submit(struct usp_retakes *retakes, struct usp_sample *sample)
{
	if (!is_spoiled(sample) || usp_map_find(&retakes->transferring, sample->tid)) {
		usp_pipeline_submit(retakes->context->pipeline, sample);
		return;
	}
	struct usp_map_entry *entry = usp_map_put(&retakes->threads, sample->tid);
	if (!entry->pointer)
		entry->pointer = usp_zalloc(1, sizeof(struct debt));
	struct debt *debt = entry->pointer;
	*usp_vector_add(&debt->samples) = (struct spoiled){ .sample = sample };
}

static uint64_t count_runs(pid_t pid, pid_t tid)
{
	struct usp_proc_times times;
	return usp_proc_times(pid, tid, &times) ? times.runs : 0;
}

// Returns whether there is still hope.
static bool pursue(struct usp_retakes *retakes, struct debt *debt)
{
	const struct usp_sample *oldest = debt->samples.items[0].sample;
	struct usp_proc_stat stat;
	if (usp_now_ns() > oldest->time_ns + PATIENCE_NS || debt->is_refused ||
	    usp_map_find(&retakes->transferring, oldest->tid))
		return false;
	if (usp_now_ns() < debt->pause_until_ns ||
	    usp_inspector_awaits(retakes->inspector, oldest->tid))
		return true;
	debt->runs = count_runs(oldest->pid, oldest->tid);
	return usp_proc_stat(oldest->pid, oldest->tid, &stat) && !usp_proc_is_dead(&stat) &&
	       (stat.state != 'R' ||
		usp_interrupt_start(&retakes->inspector->tracer, oldest->pid, oldest->tid, NULL));
}

bool usp_retakes_pursue(struct usp_retakes *retakes)
{
	USP_CLEANUP(usp_ids_deinit) struct usp_ids hopeless = { 0 };
	usp_map_each (entry, &retakes->threads)
		if (!pursue(retakes, entry->pointer))
			*usp_vector_add(&hopeless) = (pid_t)entry->key;
	usp_vector_each (tid, &hopeless) {
		close_debt(retakes, usp_map_pointer(&retakes->threads, *tid));
		usp_map_remove(&retakes->threads, *tid);
	}
	return retakes->threads.count;
}

// Or the time would go to a call that is known not to have had it.
static bool has_proved_frames_of(const struct usp_sample *stop, const struct usp_sample *tick)
{
	const struct usp_walk *found = &tick->walk, *walk = &stop->walk;
	size_t count = tick->held ? found->count - USP_MIN(found->count,
							   USP_MAX(tick->search.first_proved, 1))
				  : 0;
	for (size_t i = 1; i <= count; i++)
		if (i > walk->count ||
		    walk->frames[walk->count - i].pc != found->frames[found->count - i].pc)
			return false;
	return true;
}

static bool can_replace(const struct usp_sample *stop, const struct usp_sample *original)
{
	// After an exec it is another program.
	return stop->plan->image == original->plan->image &&
	       (!original->in_kernel || has_proved_frames_of(stop, original));
}

void usp_retakes_take_stop(struct usp_retakes *retakes, const struct usp_report *report,
			   const struct usp_sample *sample)
{
	const struct usp_stopped_thread *thread = &report->thread;
	struct debt *debt = usp_map_pointer(&retakes->threads, report->id);
	if (report->pause_ns && usp_stop_cut_transfer(thread))
		usp_map_put(&retakes->transferring, report->id);
	if (debt && report->refusal && !retakes->inspector->has_other_errands)
		debt->is_refused = true;
	if (!debt || !sample || thread->was_waiting || usp_capture_in_doubt(sample))
		return;
	// A sleeper that was waiting for a CPU stops as it leaves its sleep, where it spent none.
	bool may_have_slept = thread->in_system_call && report->runs != debt->runs;
	size_t kept = 0;
	usp_vector_each (item, &debt->samples) {
		struct usp_sample *original = item->sample;
		bool is_old = usp_now_ns() > original->time_ns + FUSSY_NS;
		bool fits = (is_old || !may_have_slept) && can_replace(sample, original);
		bool is_alike = original->in_kernel == thread->in_system_call;
		if (fits && !is_alike && !item->first_stop)
			item->first_stop = usp_sample_create(sample);
		if (is_old && item->first_stop) {
			submit_in_place_of(retakes, item->first_stop, original);
		} else if (fits && is_alike) {
			submit_in_place_of(retakes, sample, original);
		} else if (usp_now_ns() > original->time_ns + 2 * FUSSY_NS) {
			usp_pipeline_submit(retakes->context->pipeline, original);
		} else {
			debt->samples.items[kept++] = *item;
			continue;
		}
		usp_sample_destroy(item->first_stop);
	}
	debt->samples.count = kept;
	debt->pause_ns = USP_MIN(USP_MAX(2 * debt->pause_ns, FIRST_PAUSE_NS), MAX_PAUSE_NS);
	debt->pause_until_ns = usp_now_ns() + debt->pause_ns;
	if (kept)
		return;
	close_debt(retakes, debt);
	usp_map_remove(&retakes->threads, report->id);
}
