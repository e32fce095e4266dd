#include "retakes.h"

#include "base/clock.h"

// A thread that has not been caught running by then keeps its samples as they are.
#define PATIENCE_NS (500 * USP_MS)
// A stop at the end of a system call is most often a sleeper's first moment, where it spends no
// time. After so many, the thread really does little else.
enum { MAX_PASSED_STOPS = 50 };

struct debt {
	USP_VECTOR(struct usp_sample *) samples;
	unsigned passed_stops;
};

static void settle(struct usp_retakes *retakes, struct debt *debt,
		   const struct usp_sample *replacement)
{
	usp_vector_each (original, &debt->samples) {
		struct usp_sample *sample = *original;
		if (replacement) {
			sample = usp_sample_create(replacement);
			sample->time_ns = (*original)->time_ns;
			sample->count = (*original)->count;
			sample->weight = (*original)->weight;
			sample->activity = USP_ACTIVITY_RUNNING;
			usp_sample_destroy(*original);
		}
		usp_pipeline_submit(retakes->context->pipeline, sample);
	}
	free(debt->samples.items);
	free(debt);
}

void usp_retakes_deinit(struct usp_retakes *retakes)
{
	usp_map_each (entry, &retakes->threads)
		settle(retakes, entry->pointer, NULL);
	usp_map_deinit(&retakes->threads);
}

static bool is_spoiled(const struct usp_retakes *retakes, const struct usp_sample *sample)
{
	if (!sample->arch || sample->is_32_bit)
		return false;
	size_t runtimes = sample->plan->interps.count;
	if (!sample->held)
		return runtimes || sample->read_end_ns ||
		       usp_cursor_left(&sample->slice) >= retakes->full_slice_size;
	return runtimes &&
	       (usp_capture_in_doubt(sample) || !sample->capture_plan ||
		sample->capture_plan->interps.count != runtimes ||
		sample->walk.stop == USP_STOP_DEFERRED || sample->walk.stop == USP_STOP_UNMAPPED);
}

void usp_retakes_submit(struct usp_retakes *retakes, struct usp_sample *sample)
{
	if (!is_spoiled(retakes, sample)) {
		usp_pipeline_submit(retakes->context->pipeline, sample);
		return;
	}
	struct usp_map_entry *entry = usp_map_put(&retakes->threads, sample->tid);
	if (!entry->pointer)
		entry->pointer = usp_zalloc(1, sizeof(struct debt));
	struct debt *debt = entry->pointer;
	*usp_vector_add(&debt->samples) = sample;
}

// Returns whether there is still hope.
static bool pursue(struct usp_retakes *retakes, const struct usp_sample *oldest)
{
	struct usp_proc_stat stat;
	if (usp_now_ns() > oldest->time_ns + PATIENCE_NS)
		return false;
	if (usp_tracer_awaits(&retakes->inspector->tracer, oldest->tid))
		return true;
	return usp_proc_stat(oldest->pid, oldest->tid, &stat) && !usp_proc_is_dead(&stat) &&
	       (stat.state != 'R' ||
		usp_inspector_interrupt(retakes->inspector, oldest->pid, oldest->tid));
}

bool usp_retakes_pursue(struct usp_retakes *retakes)
{
	USP_CLEANUP(usp_ids_deinit) struct usp_ids hopeless = { 0 };
	usp_map_each (entry, &retakes->threads)
		if (!pursue(retakes, ((struct debt *)entry->pointer)->samples.items[0]))
			*usp_vector_add(&hopeless) = (pid_t)entry->key;
	usp_vector_each (tid, &hopeless) {
		settle(retakes, usp_map_pointer(&retakes->threads, *tid), NULL);
		usp_map_remove(&retakes->threads, *tid);
	}
	return retakes->threads.count;
}

void usp_retakes_take_stop(struct usp_retakes *retakes, const struct usp_stopped_thread *thread,
			   const struct usp_sample *sample)
{
	struct debt *debt = usp_map_pointer(&retakes->threads, thread->tid);
	if (!debt || !sample || thread->was_waiting || usp_capture_in_doubt(sample) ||
	    (thread->in_system_call && debt->passed_stops++ < MAX_PASSED_STOPS))
		return;
	// After an exec it is another program.
	bool same_image = sample->plan->image == debt->samples.items[0]->plan->image;
	settle(retakes, debt, same_image ? sample : NULL);
	usp_map_remove(&retakes->threads, thread->tid);
}
