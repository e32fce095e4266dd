// Gives runtimes the time for what is too slow to do during a hold.
#include "base/clock.h"
#include "tracker_private.h"

#define MIN_PREPARE_REST_NS (2 * USP_MS)

enum {
	PREPARE_BUDGET = 1 << 16,
	PREPARE_REST_FACTOR = 10,
};

void usp_tracker_prepare_runtime(struct usp_tracker *tracker, const struct usp_plan *plan,
				 pid_t tid, struct usp_interp *interp)
{
	uint64_t start_ns = usp_clock_ns(CLOCK_THREAD_CPUTIME_ID);
	interp->wants_prepare = false;
	if (!interp->runtime->prepare)
		return;
	usp_live_init(&tracker->live, &plan->image->remote, tid, PREPARE_BUDGET);
	interp->runtime->prepare(interp->state, plan->space, &tracker->live.memory);
	uint64_t rest_ns = (usp_clock_ns(CLOCK_THREAD_CPUTIME_ID) - start_ns) * PREPARE_REST_FACTOR;
	interp->next_prepare_ns = usp_now_ns() + USP_MAX(rest_ns, MIN_PREPARE_REST_NS);
}

void usp_tracker_request_prepare(struct usp_tracker *tracker, struct usp_plan *plan, pid_t tid)
{
	pthread_mutex_lock(&tracker->roster.lock);
	*usp_vector_add(&tracker->requests) =
		(struct usp_prepare_request){ usp_plan_ref(plan), tid };
	pthread_mutex_unlock(&tracker->roster.lock);
}

// Returns when the request can be finished, or UINT64_MAX if it has been.
static uint64_t serve(struct usp_tracker *tracker, const struct usp_prepare_request *request,
		      bool at_once)
{
	const struct usp_process *process =
		usp_tracker_process(tracker, request->plan->image->remote.pid);
	if (!process || process->latest->image != request->plan->image)
		return UINT64_MAX;
	const struct usp_plan *plan = process->latest;
	uint64_t due_ns = UINT64_MAX;
	for (size_t i = 0; i < plan->interps.count; i++) {
		struct usp_interp *interp = plan->interps.items[i];
		if (!interp->wants_prepare)
			continue;
		if (at_once || interp->next_prepare_ns <= usp_now_ns())
			usp_tracker_prepare_runtime(tracker, plan, request->tid, interp);
		else
			due_ns = USP_MIN(due_ns, interp->next_prepare_ns);
	}
	return due_ns;
}

uint64_t usp_tracker_prepare(struct usp_tracker *tracker, bool at_once)
{
	pthread_mutex_lock(&tracker->roster.lock);
	__typeof__(tracker->requests) requests = tracker->requests;
	memset(&tracker->requests, 0, sizeof(tracker->requests));
	pthread_mutex_unlock(&tracker->roster.lock);

	uint64_t next_ns = UINT64_MAX;
	usp_vector_each (request, &requests) {
		uint64_t due_ns = serve(tracker, request, at_once);
		if (due_ns != UINT64_MAX)
			usp_tracker_request_prepare(tracker, request->plan, request->tid);
		next_ns = USP_MIN(next_ns, due_ns);
		usp_plan_unref(request->plan);
	}
	free(requests.items);
	return next_ns;
}
