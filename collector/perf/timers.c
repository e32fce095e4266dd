#include "timers.h"

#include "base/clock.h"

#include <math.h>

// A hold is shorter than this.
#define AWAY_NS (300 * USP_US)
// How far off the time of a tick may be, and how much further for each run since the last sample.
#define TOLERANCE_NS ((int64_t)(20 * USP_US))
#define TOLERANCE_PER_RUN_NS ((int64_t)USP_US)
// No record here tells of a thread's end.
#define FORGET_AFTER_NS (5 * USP_SECOND)
#define KERNEL_SHARE_WEIGHT (1.0F / 16)
#define BURST_WEIGHT (1.0F / 16)
#define DRIFT_WEIGHT (1.0F / 16)
// A thread starts in the kernel, and does much of its first work there.
#define FIRST_KERNEL_SHARE 0.25F

enum { MIN_COUNT_TO_TRIM = 1024, MAX_TICKS_AT_ONCE = 1 << 20 };
enum { CALM_PER_KERNEL_TICK = 128, MIN_CALM = 256, MAX_CALM = 512 };

void usp_timers_init(struct usp_timers *timers, uint64_t period_ns)
{
	*timers = (struct usp_timers){ .period_ns = (int64_t)period_ns,
				       .count_to_trim = MIN_COUNT_TO_TRIM };
}

void usp_timers_deinit(struct usp_timers *timers)
{
	usp_map_each (entry, &timers->timers)
		free(entry->pointer);
	usp_map_deinit(&timers->timers);
}

struct usp_timer *usp_timers_find(const struct usp_timers *timers, uint64_t stream_id)
{
	return usp_map_pointer(&timers->timers, stream_id);
}

static void trim(struct usp_timers *timers, uint64_t now_ns)
{
	struct usp_map kept = { 0 };
	usp_map_each (entry, &timers->timers) {
		struct usp_timer *timer = entry->pointer;
		if (timer->counted_ns + FORGET_AFTER_NS > now_ns)
			usp_map_put(&kept, entry->key)->pointer = timer;
		else
			free(timer);
	}
	usp_map_deinit(&timers->timers);
	timers->timers = kept;
	timers->count_to_trim = USP_MAX(2 * kept.count, (size_t)MIN_COUNT_TO_TRIM);
}

static struct usp_timer *timer_of(struct usp_timers *timers, const struct usp_record *record)
{
	struct usp_timer *timer = usp_timers_find(timers, record->stream_id);
	if (!timer) {
		if (timers->timers.count >= timers->count_to_trim)
			trim(timers, record->time_ns);
		timer = usp_zalloc(1, sizeof(*timer));
		timer->kernel_share = FIRST_KERNEL_SHARE;
		usp_map_put(&timers->timers, record->stream_id)->pointer = timer;
	}
	timer->tid = record->tid;
	return timer;
}

static void follow(float *usual_ns, uint64_t span_ns)
{
	*usual_ns += (*usual_ns ? BURST_WEIGHT : 1) * ((float)span_ns - *usual_ns);
}

void usp_timers_switch_in(struct usp_timers *timers, const struct usp_record *record)
{
	struct usp_timer *timer = timer_of(timers, record);
	// It may have been on another CPU for a while.
	if (timer->is_blocked)
		follow(&timer->nap_ns, USP_MIN(record->time_ns - timer->out_ns, AWAY_NS));
	timer->is_blocked = false;
	if (record->time_ns > timer->out_ns + AWAY_NS)
		timer->steady_ns = 0;
	timer->in_ns = timer->counted_ns = record->time_ns;
	timer->used_ns -= (int64_t)timers->drift_ns;
	timer->runs++;
}

// Returns how long it has run since it was last counted. A thread that was running when its event
// was enabled has no switch in.
static int64_t count_up_to(struct usp_timer *timer, uint64_t time_ns)
{
	if (!timer->in_ns)
		timer->in_ns = timer->counted_ns = time_ns;
	uint64_t span_ns = time_ns - USP_MIN(time_ns, timer->counted_ns);
	timer->counted_ns = time_ns;
	timer->used_ns += (int64_t)span_ns;
	timer->steady_ns += span_ns;
	timer->awake_ns += span_ns;
	timer->total_ns += span_ns;
	return (int64_t)span_ns;
}

// Accounts for the ticks that lie at least `margin_ns` back.
static uint32_t take_ticks(const struct usp_timers *timers, struct usp_timer *timer,
			   int64_t margin_ns)
{
	int64_t count = USP_MAX(timer->used_ns - margin_ns, 0) / timers->period_ns;
	count = USP_MIN(count, (int64_t)MAX_TICKS_AT_ONCE);
	timer->used_ns -= count * timers->period_ns;
	timer->calm = (int32_t)USP_MAX(timer->calm - count * CALM_PER_KERNEL_TICK, 0);
	if (count)
		timer->kernel_share =
			1 - (1 - timer->kernel_share) * powf(1 - KERNEL_SHARE_WEIGHT, (float)count);
	return count;
}

static bool is_unsteady(const struct usp_timers *timers, const struct usp_timer *timer)
{
	return (int64_t)timer->steady_ns < timer->used_ns - timers->period_ns / 2;
}

// The next tick after the thread has run for `used_ns`.
static int64_t time_to_tick(const struct usp_timers *timers, int64_t used_ns)
{
	return timers->period_ns - (used_ns < 0 ? used_ns : used_ns % timers->period_ns);
}

struct usp_dropped_ticks usp_timers_switch_out(struct usp_timers *timers,
					       const struct usp_record *record)
{
	struct usp_timer *timer = timer_of(timers, record);
	const uint64_t now_ns = record->time_ns;
	int64_t span_ns = count_up_to(timer, now_ns);
	struct usp_dropped_ticks ticks = { .were_unsteady = is_unsteady(timers, timer) };
	uint64_t tick_ns = now_ns - span_ns + time_to_tick(timers, timer->used_ns - span_ns);
	bool is_aimed = record->stream_id == timers->aim.id && now_ns >= timers->aim.from_ns &&
			tick_ns >= timers->aim.from_ns && tick_ns <= timers->aim.until_ns;
	// Only another timer can have woken the reader before its slack was over.
	if (is_aimed && now_ns < tick_ns && tick_ns - now_ns < TOLERANCE_NS / 2) {
		timer->used_ns += (int64_t)(tick_ns - now_ns);
		tick_ns = now_ns;
	}
	if (is_aimed && tick_ns <= now_ns) {
		ticks.unforeseen = take_ticks(timers, timer, (int64_t)(now_ns - tick_ns) + 1);
		ticks.foreseen = take_ticks(timers, timer, 0);
		ticks.time_ns = tick_ns;
		timers->aim.id = 0;
	} else {
		// The sample of a tick that seems just past may yet come.
		ticks.unforeseen = take_ticks(timers, timer, timers->period_ns / 2);
	}
	timer->in_ns = 0;
	timer->out_ns = now_ns;
	if (!(record->misc & PERF_RECORD_MISC_SWITCH_OUT_PREEMPT)) {
		follow(&timer->burst_ns, timer->awake_ns);
		timer->is_blocked = true;
		timer->naps += timer->naps < UINT32_MAX;
		timer->steady_ns = timer->awake_ns = 0;
	}
	return ticks;
}

struct usp_dropped_ticks usp_timers_sample(struct usp_timers *timers,
					   const struct usp_record *record)
{
	struct usp_timer *timer = timer_of(timers, record);
	const int64_t period_ns = timers->period_ns;
	int64_t span_ns = count_up_to(timer, record->time_ns);
	int64_t error_ns = (timer->used_ns + period_ns / 2) % period_ns - period_ns / 2;
	bool is_on_time = llabs(error_ns) <= 3 * TOLERANCE_NS + TOLERANCE_PER_RUN_NS * timer->runs;
	struct usp_dropped_ticks ticks = { .were_unsteady = is_unsteady(timers, timer) };
	// While a host keeps its guest from the CPU, ticks pass unseen, and the one that ends the
	// pause comes late. They were not in the kernel.
	ticks.unforeseen = take_ticks(timers, timer,
				      is_on_time ? period_ns / 2 : USP_MAX(span_ns, period_ns / 2));
	if (is_on_time && timer->runs && timer->used_ns > period_ns / 2)
		timers->drift_ns += DRIFT_WEIGHT * (float)error_ns / (float)timer->runs;
	// A timer that is late keeps its phase.
	timer->used_ns = !is_on_time && timer->runs <= 1 && timer->used_ns > period_ns
				 ? timer->used_ns % period_ns
				 : 0;
	timer->runs = 0;
	timer->kernel_share *= 1 - KERNEL_SHARE_WEIGHT;
	timer->calm += timer->calm < MAX_CALM;
	timers->aim.id = 0;
	return ticks;
}

bool usp_timer_is_calm(const struct usp_timer *timer)
{
	return timer->calm >= MIN_CALM;
}

void usp_timers_lose_track(struct usp_timers *timers)
{
	usp_map_each (entry, &timers->timers) {
		struct usp_timer *timer = entry->pointer;
		timer->in_ns = 0;
		timer->used_ns = 0;
	}
	timers->aim.id = 0;
}

void usp_timers_aim(struct usp_timers *timers, uint64_t stream_id, uint64_t now_ns,
		    uint64_t latency_ns)
{
	const struct usp_timer *timer = usp_timers_find(timers, stream_id);
	int64_t left_ns = time_to_tick(timers, timer->used_ns - (int64_t)timers->drift_ns);
	timers->aim.id = stream_id;
	timers->aim.from_ns = now_ns + USP_MAX(left_ns - TOLERANCE_NS, 0);
	timers->aim.until_ns = now_ns + left_ns + 2 * latency_ns + TOLERANCE_NS;
}
