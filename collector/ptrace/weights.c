#include "weights.h"

#include "base/clock.h"

#define RECENT_NS USP_SECOND
#define MAX_SLACK_NS ((int64_t)(100 * USP_MS))

enum {
	// A thread's samples may be this many periods off, or this fraction of its time.
	SLACK_PERIODS = 2,
	SLACK_DIVISOR = 100,
	MAX_OWED_LOOKS = 8,
	// The kernel's clock is itself sampled.
	CALLING_PERCENT_OF_KERNEL = 130,
};

void usp_weights_add_time(struct usp_weights *weights, int64_t cpu_ns)
{
	weights->owed_ns += cpu_ns;
	weights->total_ns += cpu_ns;
	weights->recent_ns += cpu_ns;
	weights->calm_ns += cpu_ns;
	if (weights->recent_ns < RECENT_NS)
		return;
	weights->recent_ns = 0;
	weights->kernel_ns /= 2;
	weights->calling_ns /= 2;
}

void usp_weights_add_kernel_time(struct usp_weights *weights, uint64_t kernel_ns)
{
	weights->kernel_ns += kernel_ns;
	if (kernel_ns)
		weights->calm_ns = 0;
}

bool usp_weights_explain_calls(const struct usp_weights *weights, uint64_t lag_ns)
{
	return weights->calling_ns <= weights->kernel_ns * CALLING_PERCENT_OF_KERNEL / 100 + lag_ns;
}

static int64_t slack(const struct usp_weights *weights, int64_t period_ns)
{
	return USP_MAX(SLACK_PERIODS * period_ns,
		       USP_MIN(weights->total_ns / SLACK_DIVISOR, MAX_SLACK_NS));
}

// Neither correction depends on what the sample shows, so the samples stay a fair choice.
void usp_weights_weigh(struct usp_weights *weights, struct usp_sample *sample, int64_t period_ns)
{
	const int64_t look_ns = (int64_t)sample->weight, slack_ns = slack(weights, period_ns);
	const int64_t left_ns = weights->owed_ns - look_ns;
	int64_t due_ns = weights->fraction_ns + look_ns;
	if (left_ns < -slack_ns)
		due_ns = USP_MAX(weights->owed_ns + slack_ns, 0);
	else if (left_ns > slack_ns)
		due_ns += USP_MIN(left_ns - slack_ns, look_ns);
	const int64_t count = (due_ns + period_ns / 2) / period_ns;
	weights->fraction_ns = due_ns - count * period_ns;
	weights->owed_ns -= count * period_ns;
	sample->count = count;
	sample->weight = count * period_ns;
}

int64_t usp_weights_excess(const struct usp_weights *weights, int64_t gap_ns)
{
	return weights->owed_ns - slack(weights, gap_ns) - MAX_OWED_LOOKS * gap_ns;
}
