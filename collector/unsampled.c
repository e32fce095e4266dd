#include "unsampled.h"

#include "base/clock.h"

static uint32_t count_periods(const struct usp_source_context *context, int64_t span_ns)
{
	return USP_MIN(USP_MAX(span_ns, 0) / context->period_ns, UINT32_MAX);
}

static int64_t submit(const struct usp_source_context *context, struct usp_sample *sample,
		      enum usp_gap gap, uint32_t count)
{
	uint64_t weight = count * context->period_ns, now_ns = usp_now_ns();
	sample->gap = gap;
	sample->count = count;
	sample->weight = weight;
	sample->time_ns = now_ns - USP_MIN(now_ns, weight);
	usp_pipeline_submit(context->pipeline, sample);
	return (int64_t)weight;
}

int64_t usp_unsampled_submit(const struct usp_source_context *context, pid_t pid, pid_t tid,
			     enum usp_gap gap, int64_t span_ns)
{
	uint32_t count = count_periods(context, span_ns);
	struct usp_sample *sample =
		count ? usp_tracker_blank_sample(context->tracker, pid, tid) : NULL;
	return sample ? submit(context, sample, gap, count) : 0;
}

int64_t usp_unsampled_submit_shared(const struct usp_source_context *context, pid_t pid,
				    const char *comm, enum usp_gap gap, int64_t span_ns)
{
	uint32_t count = count_periods(context, span_ns);
	if (!count)
		return 0;
	struct usp_sample *sample = usp_sample_create(&(struct usp_sample){ .pid = pid });
	sample->plan = usp_plan_create(pid, comm, NULL);
	memcpy(sample->thread_name, sample->plan->comm, sizeof(sample->thread_name));
	return submit(context, sample, gap, count);
}
