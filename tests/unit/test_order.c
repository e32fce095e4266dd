#include "../../collector/perf/order.h"
#include "check.h"

enum { THREADS = 4, HAPPENINGS = 400, RINGS = 3, SPAN_NS = 4000, MAX_READ_NS = 40 };

struct history {
	struct usp_happening all[HAPPENINGS];
	bool delivered[HAPPENINGS];
	uint64_t last_ns;
	size_t samples_taken;
};

// The rule, stated over the whole history at once.
static bool truly_held(const struct history *history, const struct usp_sample *sample)
{
	for (size_t i = 0; i < HAPPENINGS; i++) {
		const struct usp_happening *other = &history->all[i];
		if (other->time_ns > sample->read_end_ns)
			continue;
		if (other->kind == USP_HAPPENED_BLINDNESS && other->end_ns >= sample->time_ns)
			return false;
		if (other->kind == USP_HAPPENED_SWITCH_IN && other->tid == sample->tid &&
		    other->time_ns >= sample->time_ns)
			return false;
	}
	return true;
}

static void take(void *context, const struct usp_happening *happening)
{
	struct history *history = context;
	CHECK(happening->time_ns >= history->last_ns);
	history->last_ns = happening->time_ns;
	if (happening->kind != USP_HAPPENED_SAMPLE)
		return;
	CHECK_EQ(happening->sample->held, truly_held(history, happening->sample));
	history->samples_taken++;
	usp_sample_destroy(happening->sample);
}

static size_t invent(struct history *history, uint64_t *seed)
{
	size_t samples = 0;
	for (size_t i = 0; i < HAPPENINGS; i++) {
		struct usp_happening *happening = &history->all[i];
		uint64_t dice = check_random(seed) % 100;
		happening->time_ns = 1 + check_random(seed) % SPAN_NS;
		happening->tid = 1 + check_random(seed) % THREADS;
		uint64_t end_ns = happening->time_ns + check_random(seed) % MAX_READ_NS;
		happening->kind = dice < 40   ? USP_HAPPENED_SAMPLE
				  : dice < 98 ? USP_HAPPENED_SWITCH_IN
					      : USP_HAPPENED_BLINDNESS;
		happening->end_ns = end_ns;
		if (happening->kind != USP_HAPPENED_SAMPLE)
			continue;
		happening->sample =
			usp_sample_create(&(struct usp_sample){ .time_ns = happening->time_ns,
								.read_end_ns = end_ns,
								.tid = happening->tid,
								.held = true });
		samples++;
	}
	return samples;
}

// Rings are read at their own paces. Nothing may be lost, misplaced or misjudged for it.
static void test_any_pace_gives_the_same_verdicts(uint64_t seed)
{
	struct history history = { 0 };
	struct usp_order order = { 0 };
	size_t samples = invent(&history, &seed);
	uint64_t read_ns[RINGS] = { 0 }, horizon_ns = 0;
	while (horizon_ns <= SPAN_NS + MAX_READ_NS) {
		read_ns[check_random(&seed) % RINGS] += check_random(&seed) % 100;
		for (size_t i = 0; i < HAPPENINGS; i++) {
			if (history.delivered[i] || history.all[i].time_ns >= read_ns[i % RINGS])
				continue;
			*usp_vector_add(&order.pending) = history.all[i];
			history.delivered[i] = true;
		}
		horizon_ns = UINT64_MAX;
		for (size_t ring = 0; ring < RINGS; ring++)
			horizon_ns = USP_MIN(horizon_ns, read_ns[ring]);
		usp_order_release(&order, horizon_ns, take, &history);
	}
	CHECK_EQ(history.samples_taken, samples);
	usp_happenings_deinit(&order.pending);
	CHECK_EQ(usp_sample_bytes_in_use(), 0);
}

int main(void)
{
	for (uint64_t seed = 1; seed <= 100; seed++)
		test_any_pace_gives_the_same_verdicts(seed);
	return 0;
}
