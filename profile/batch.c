// Each thread adds up a run of neighbouring inputs by itself, then waits for its turn to add that
// to the whole. So memory holds the whole, and for each thread one run and one input.
#include "profile/merge.h"

#include <pthread.h>

enum {
	MAX_RUN_SIZE = 16,
	MIN_RUNS = 64, // Fewer inputs than this are taken one at a time.
};

struct work {
	const struct usp_batch *batch;
	size_t run_size;
	struct usp_merge whole; // It belongs to the thread whose turn it is.

	pthread_mutex_t lock; // For the rest.
	pthread_cond_t turn_changed;
	size_t next; // The first input that no thread has taken.
	size_t turn; // The first input that is not yet in the whole.
	struct usp_error *error;
};

struct run {
	size_t start, end;
	size_t first_added;
	struct usp_merge sum;
};

static struct usp_error *add(const struct work *work, struct usp_merge *merge,
			     const struct usp_profile *profile, size_t index)
{
	struct usp_error *error = profile ? usp_merge_add(merge, profile) : NULL;
	return error ? usp_error_wrap(error, "cannot merge %s with the profiles before it",
				      work->batch->names[index])
		     : NULL;
}

static bool take_run(struct work *work, struct run *ret)
{
	pthread_mutex_lock(&work->lock);
	size_t left = work->error ? 0 : work->batch->count - work->next;
	*ret = (struct run){ .start = work->next,
			     .end = work->next + USP_MIN(left, work->run_size) };
	work->next = ret->end;
	pthread_mutex_unlock(&work->lock);
	return left;
}

static struct usp_error *sum_run(const struct work *work, struct run *run)
{
	const struct usp_batch *batch = work->batch;
	struct usp_error *error = NULL;
	for (size_t index = run->start; index < run->end && !error; index++) {
		USP_CLEANUP(usp_profile_destroyp) struct usp_profile *profile = NULL;
		if (!run->sum.profile)
			run->first_added = index;
		error = batch->load(batch->context, index, &profile);
		if (!error)
			error = add(work, &run->sum, profile, index);
	}
	return error;
}

// Takes the run's error. The one that is kept is that of the earliest input.
static void finish_run(struct work *work, const struct run *run, struct usp_error *error)
{
	pthread_mutex_lock(&work->lock);
	while (work->turn != run->start)
		pthread_cond_wait(&work->turn_changed, &work->lock);
	struct usp_error *earlier = work->error;
	pthread_mutex_unlock(&work->lock);

	// Even in a run that failed, the inputs before the failure may be the first at fault.
	if (!earlier)
		earlier = add(work, &work->whole, run->sum.profile, run->first_added);
	if (earlier)
		usp_error_destroy(error);

	pthread_mutex_lock(&work->lock);
	work->error = earlier ? earlier : error;
	work->turn = run->end;
	pthread_cond_broadcast(&work->turn_changed);
	pthread_mutex_unlock(&work->lock);
}

static void *do_runs(void *context)
{
	struct work *work = context;
	for (struct run run; take_run(work, &run);) {
		finish_run(work, &run, sum_run(work, &run));
		usp_merge_deinit(&run.sum);
	}
	return NULL;
}

struct usp_error *usp_batch_merge(const struct usp_batch *batch, struct usp_profile **ret)
{
	*ret = NULL;
	if (batch->count == 1)
		return batch->load(batch->context, 0, ret);
	struct work work = {
		.batch = batch,
		.run_size = USP_MIN(batch->count / MIN_RUNS + 1, MAX_RUN_SIZE),
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.turn_changed = PTHREAD_COND_INITIALIZER,
	};
	size_t jobs = USP_MIN(batch->jobs, batch->count), started = 0;
	USP_CLEANUP(usp_freep) pthread_t *threads = usp_zalloc(jobs, sizeof(*threads));
	// Where no more threads may start, those that did will do.
	while (started + 1 < jobs && pthread_create(&threads[started], NULL, do_runs, &work) == 0)
		started++;
	do_runs(&work);
	while (started)
		pthread_join(threads[--started], NULL);
	if (!work.error) {
		*ret = work.whole.profile;
		work.whole.profile = NULL;
	}
	usp_merge_deinit(&work.whole);
	return work.error;
}
