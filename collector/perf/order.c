#include "order.h"

void usp_happenings_deinit(struct usp_happenings *happenings)
{
	usp_vector_each (happening, happenings)
		if (happening->kind == USP_HAPPENED_SAMPLE || happening->kind == USP_HAPPENED_STOP)
			usp_sample_destroy(happening->sample);
	free(happenings->items);
}

static int compare_times(const void *a, const void *b)
{
	const struct usp_happening *left = a, *right = b;
	if (left->time_ns != right->time_ns)
		return USP_COMPARE(left->time_ns, right->time_ns);
	// A sample goes first, so that a switch of the same nanosecond counts against it.
	return USP_COMPARE(left->kind, right->kind);
}

// Whether the thread stayed off every CPU until the last read of its sample had ended.
static bool stayed_still(const struct usp_order *order, size_t index)
{
	const struct usp_sample *sample = order->pending.items[index].sample;
	if (order->blind_until_ns >= sample->time_ns)
		return false;
	for (size_t i = index + 1; i < order->pending.count; i++) {
		const struct usp_happening *later = &order->pending.items[i];
		if (later->time_ns > sample->read_end_ns)
			break;
		if (later->kind == USP_HAPPENED_BLINDNESS ||
		    (later->kind == USP_HAPPENED_SWITCH_IN && later->tid == sample->tid))
			return false;
	}
	return true;
}

// To the kernel a stopped thread is blocked, but it would run if we let it.
static void excuse_stop(struct usp_happenings *pending, size_t index)
{
	const pid_t tid = pending->items[index].tid;
	while (index--) {
		struct usp_happening *earlier = &pending->items[index];
		if (earlier->tid != tid || earlier->kind == USP_HAPPENED_CLOCK)
			continue;
		if (earlier->kind == USP_HAPPENED_BLOCKING)
			earlier->kind = USP_HAPPENED_PREEMPTION;
		return;
	}
}

void usp_order_release(struct usp_order *order, uint64_t horizon_ns,
		       void (*take)(void *context, const struct usp_happening *happening),
		       void *context)
{
	struct usp_happenings *pending = &order->pending;
	if (!pending->count)
		return;
	qsort(pending->items, pending->count, sizeof(*pending->items), compare_times);
	for (size_t i = 0; i < pending->count; i++)
		if (pending->items[i].kind == USP_HAPPENED_STOP)
			excuse_stop(pending, i);
	size_t done = 0;
	for (; done < pending->count && pending->items[done].time_ns < horizon_ns; done++) {
		const struct usp_happening *happening = &pending->items[done];
		if (happening->kind == USP_HAPPENED_BLINDNESS) {
			order->blind_until_ns = USP_MAX(order->blind_until_ns, happening->end_ns);
			continue;
		}
		struct usp_sample *sample =
			happening->kind == USP_HAPPENED_SAMPLE ? happening->sample : NULL;
		if (sample && sample->held && sample->read_end_ns) {
			if (sample->read_end_ns >= horizon_ns)
				break;
			sample->held = stayed_still(order, done);
		}
		take(context, happening);
	}
	pending->count -= done;
	memmove(pending->items, pending->items + done, pending->count * sizeof(*pending->items));
}

void usp_order_drop_samples(struct usp_order *order)
{
	size_t kept = 0;
	usp_vector_each (happening, &order->pending) {
		if (happening->kind == USP_HAPPENED_SAMPLE)
			usp_sample_destroy(happening->sample);
		else
			order->pending.items[kept++] = *happening;
	}
	order->pending.count = kept;
}
