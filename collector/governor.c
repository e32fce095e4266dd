#include "governor.h"

#include "base/clock.h"
#include "collector/session.h"

#include <math.h>

#define MIN_WINDOW_NS (200 * USP_MS)
#define MAX_WINDOW_NS USP_SECOND
// A short recording needs its samples more than it needs this much CPU time.
#define MAX_DEBT_NS (100.0 * USP_MS)
#define FIRST_PATIENCE_NS (10 * USP_SECOND)
#define MAX_PATIENCE_NS (600 * USP_SECOND)
#define FADE 0.95
// A target that hardly runs has few samples to spare, and this share of one CPU harms nobody.
#define LEAST_ALLOWED 0.01
// What a change aims at. The gap keeps the rate from going up and down.
#define GOAL_WHEN_LOWERING 0.8
#define GOAL_WHEN_RAISING 0.6
// If a lower rate leaves more than this of the cost, that cost was not the samples'.
#define LEFT_IF_IN_VAIN 0.8

enum { MIN_RATE_HZ = 9, MAX_STEP = 8 };

void usp_governor_init(struct usp_governor *governor, unsigned rate_hz, const struct usp_costs *now)
{
	*governor = (struct usp_governor){
		.stride = 1,
		.max_stride = USP_MAX(rate_hz / MIN_RATE_HZ, 1),
		.last = *now,
		.patience_ns = FIRST_PATIENCE_NS,
	};
}

bool usp_governor_is_due(const struct usp_governor *governor, uint64_t now_ns, uint64_t target_ns)
{
	return now_ns - governor->last.wall_ns >=
	       (target_ns != governor->last.target_ns ? MIN_WINDOW_NS : MAX_WINDOW_NS);
}

static void end_window(struct usp_governor *governor, const struct usp_costs *now)
{
	const struct usp_costs *last = &governor->last;
	const double allowed_ns =
		fmax((double)(now->target_ns - last->target_ns) * USP_MAX_OVERHEAD_PERCENT / 100,
		     (double)(now->wall_ns - last->wall_ns) * LEAST_ALLOWED);
	// It is a difference of clocks that are not read at one moment.
	const double sampling_ns = fmax((double)(int64_t)(now->sampling_ns - last->sampling_ns), 0);
	const double fixed_ns = (double)(now->fixed_ns - last->fixed_ns);
	governor->debt_ns += sampling_ns + fixed_ns - allowed_ns;
	governor->debt_ns = fmin(fmax(governor->debt_ns, -MAX_DEBT_NS), 2 * MAX_DEBT_NS);
	governor->sampling[governor->window_count++ % USP_GOVERNOR_WINDOWS] =
		sampling_ns / allowed_ns;
	governor->allowed_ns = governor->allowed_ns * FADE + allowed_ns;
	governor->sampling_ns = governor->sampling_ns * FADE + sampling_ns;
	governor->fixed_ns = governor->fixed_ns * FADE + fixed_ns;
	governor->last = *now;
}

// The median, since to load one large table is no reason for a lower rate.
static double usual_sampling(const struct usp_governor *governor)
{
	const double *last = governor->sampling;
	return fmax(fmin(last[0], last[1]), fmin(fmax(last[0], last[1]), last[2]));
}

// The samples keep half of the goal, whatever the rest costs.
static unsigned stride_for(const struct usp_governor *governor, double sampling, double goal)
{
	const double room = fmax(goal - governor->fixed_ns / governor->allowed_ns, goal / 2);
	return (unsigned)fmin(fmax(ceil(governor->stride * sampling / room), 1),
			      governor->max_stride);
}

static unsigned lower(const struct usp_governor *governor)
{
	const double sampling = usual_sampling(governor);
	const double left = governor->sampling_before ? sampling / governor->sampling_before : 0;
	if (sampling + governor->fixed_ns / governor->allowed_ns <= 1 ||
	    (left > LEFT_IF_IN_VAIN && left < 2))
		return governor->stride;
	const unsigned stride = stride_for(governor, sampling, GOAL_WHEN_LOWERING);
	return USP_MIN(USP_MAX(stride, governor->stride), MAX_STEP * governor->stride);
}

unsigned usp_governor_judge(struct usp_governor *governor, const struct usp_costs *now)
{
	end_window(governor, now);
	if (governor->window_count < USP_GOVERNOR_WINDOWS ||
	    now->wall_ns < governor->resting_until_ns)
		return governor->stride;
	if (governor->debt_ns > MAX_DEBT_NS)
		return lower(governor);
	if (governor->debt_ns > 0 || now->wall_ns < governor->changed_ns + governor->patience_ns)
		return governor->stride;
	const unsigned stride = stride_for(governor, governor->sampling_ns / governor->allowed_ns,
					   GOAL_WHEN_RAISING);
	// Each change costs something too, and makes the noise harder to judge.
	return 2 * stride <= governor->stride ? stride : governor->stride;
}

void usp_governor_change(struct usp_governor *governor, unsigned stride,
			 const struct usp_costs *now)
{
	const bool is_lower = stride > governor->stride;
	// The last change raised the rate, and that was too soon.
	if (is_lower && governor->changed_ns && !governor->sampling_before)
		governor->patience_ns = USP_MIN(2 * governor->patience_ns, MAX_PATIENCE_NS);
	governor->sampling_before = is_lower ? usual_sampling(governor) : 0;
	governor->stride = stride;
	governor->last = *now;
	governor->changed_ns = now->wall_ns;
	governor->window_count = 0;
	governor->allowed_ns = governor->sampling_ns = governor->fixed_ns = 0;
	// The new readers start with empty caches, which is no reason to go lower still.
	governor->debt_ns = fmin(governor->debt_ns, MAX_DEBT_NS / 2);
}

void usp_governor_rest(struct usp_governor *governor)
{
	governor->resting_until_ns = governor->last.wall_ns + governor->patience_ns;
	governor->patience_ns = USP_MIN(2 * governor->patience_ns, MAX_PATIENCE_NS);
}
