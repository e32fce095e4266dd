#include "pipeline.h"

#include <pthread.h>

enum {
	BATCH_SAMPLES = 256,
	BATCH_BYTES = 1 << 20,
	OFFLINE_BATCHES_PER_WORKER = 2,
};

struct batch {
	struct batch *next;
	uint64_t number;
	size_t count, bytes;
	struct usp_sample *samples[BATCH_SAMPLES];
};

struct worker {
	struct usp_pipeline *pipeline;
	pthread_t thread;
	struct usp_resolver *resolver;
	struct usp_places places;
	struct usp_resolved resolved[BATCH_SAMPLES];
};

struct usp_pipeline {
	const struct usp_profile_settings *settings;
	struct worker *workers;
	size_t worker_count;
	// The submitting thread's.
	struct batch *open;
	void (*divert)(void *context, struct usp_sample *sample);
	void *divert_context;
	uint64_t lost[USP_LOSS_COUNT], running_weight;
	unsigned stride; // 0 until the rate first changes.
	struct usp_totals earlier; // Of the tallies given away.
	// The worker's whose batch is next; when there is none, the submitting thread's.
	struct usp_tally *tally;

	pthread_mutex_t lock; // Guards the rest.
	pthread_cond_t work_ready, batch_done;
	struct batch *first, *last;
	uint64_t submitted, finished;
	struct usp_totals progress; // The tally's, as of the last finished batch.
	bool stopping;
};

static struct batch *take_batch(struct usp_pipeline *pipeline)
{
	pthread_mutex_lock(&pipeline->lock);
	while (!pipeline->first && !pipeline->stopping)
		pthread_cond_wait(&pipeline->work_ready, &pipeline->lock);
	struct batch *batch = pipeline->first;
	if (batch)
		pipeline->first = batch->next;
	pthread_mutex_unlock(&pipeline->lock);
	return batch;
}

uint64_t usp_pipeline_batch_count(const struct usp_pipeline *pipeline)
{
	return pipeline->submitted;
}

void usp_pipeline_await(struct usp_pipeline *pipeline, uint64_t batch_count)
{
	pthread_mutex_lock(&pipeline->lock);
	while (pipeline->finished < batch_count)
		pthread_cond_wait(&pipeline->batch_done, &pipeline->lock);
	pthread_mutex_unlock(&pipeline->lock);
}

static bool has_generated_code(const struct worker *worker, const struct usp_resolved *resolved)
{
	for (size_t i = 0; i < resolved->depth; i++)
		if (worker->places.items[resolved->first_place + i].kind == USP_PLACE_GENERATED)
			return true;
	return false;
}

static void resolve_batch(struct worker *worker, const struct batch *batch)
{
	const struct usp_jit_names *refreshed = NULL;
	worker->places.count = 0;
	for (size_t i = 0; i < batch->count; i++) {
		const struct usp_jit_names *names = batch->samples[i]->plan->jit_names;
		worker->resolved[i] =
			usp_resolve(worker->resolver, batch->samples[i], &worker->places);
		if (names && names != refreshed &&
		    has_generated_code(worker, &worker->resolved[i])) {
			usp_perf_map_refresh(names->map);
			refreshed = names;
		}
	}
}

static void *work(void *argument)
{
	struct worker *worker = argument;
	struct usp_pipeline *pipeline = worker->pipeline;
	pthread_setname_np(pthread_self(), "usp-worker");
	for (struct batch *batch; (batch = take_batch(pipeline)); free(batch)) {
		resolve_batch(worker, batch);
		usp_pipeline_await(pipeline, batch->number);
		for (size_t i = 0; i < batch->count; i++)
			usp_tally_add(pipeline->tally, batch->samples[i], &worker->resolved[i],
				      &worker->places);
		pthread_mutex_lock(&pipeline->lock);
		pipeline->progress = pipeline->tally->totals;
		pipeline->finished++;
		pthread_mutex_unlock(&pipeline->lock);
		pthread_cond_broadcast(&pipeline->batch_done);
		for (size_t i = 0; i < batch->count; i++)
			usp_sample_destroy(batch->samples[i]);
	}
	return NULL;
}

struct usp_error *usp_pipeline_create(const struct usp_profile_settings *settings,
				      size_t worker_count, uint64_t start_ns,
				      struct usp_pipeline **ret)
{
	struct usp_pipeline *pipeline = usp_zalloc(1, sizeof(*pipeline));
	pipeline->settings = settings;
	pipeline->workers = usp_zalloc(worker_count, sizeof(*pipeline->workers));
	pthread_mutex_init(&pipeline->lock, NULL);
	pthread_cond_init(&pipeline->work_ready, NULL);
	pthread_cond_init(&pipeline->batch_done, NULL);
	struct usp_error *error = usp_tally_create(settings, start_ns, &pipeline->tally);
	while (!error && pipeline->worker_count < worker_count) {
		struct worker *worker = &pipeline->workers[pipeline->worker_count];
		worker->pipeline = pipeline;
		worker->resolver = usp_resolver_create(&settings->stacks, settings->search.offline);
		int code = pthread_create(&worker->thread, NULL, work, worker);
		if (code) {
			usp_resolver_destroy(worker->resolver);
			error = usp_error_os(code, "cannot start a worker thread");
		} else {
			pipeline->worker_count++;
		}
	}
	if (error)
		usp_pipeline_destroy(pipeline);
	else
		*ret = pipeline;
	return error;
}

void usp_pipeline_destroy(struct usp_pipeline *pipeline)
{
	if (!pipeline)
		return;
	usp_pipeline_flush(pipeline);
	pthread_mutex_lock(&pipeline->lock);
	pipeline->stopping = true;
	pthread_mutex_unlock(&pipeline->lock);
	pthread_cond_broadcast(&pipeline->work_ready);
	for (size_t i = 0; i < pipeline->worker_count; i++) {
		pthread_join(pipeline->workers[i].thread, NULL);
		usp_resolver_destroy(pipeline->workers[i].resolver);
		free(pipeline->workers[i].places.items);
	}
	usp_tally_destroy(pipeline->tally);
	pthread_cond_destroy(&pipeline->work_ready);
	pthread_cond_destroy(&pipeline->batch_done);
	pthread_mutex_destroy(&pipeline->lock);
	free(pipeline->workers);
	free(pipeline);
}

void usp_pipeline_submit(struct usp_pipeline *pipeline, struct usp_sample *sample)
{
	if (pipeline->divert) {
		pipeline->divert(pipeline->divert_context, sample);
		return;
	}
	if (sample->activity == USP_ACTIVITY_RUNNING)
		pipeline->running_weight += sample->weight;
	// By the weight, since it may have been taken before the last change.
	if (pipeline->stride) {
		sample->stride =
			sample->weight / pipeline->settings->period / USP_MAX(sample->count, 1);
		sample->count = USP_MIN(sample->weight / pipeline->settings->period, UINT32_MAX);
	}
	if (!pipeline->open)
		pipeline->open = usp_zalloc(1, sizeof(*pipeline->open));
	struct batch *batch = pipeline->open;
	batch->samples[batch->count++] = sample;
	batch->bytes += sample->allocated_size;
	if (batch->count < BATCH_SAMPLES && batch->bytes < BATCH_BYTES)
		return;
	usp_pipeline_flush(pipeline);
	uint64_t allowed = OFFLINE_BATCHES_PER_WORKER * pipeline->worker_count;
	if (pipeline->settings->search.offline && pipeline->submitted > allowed)
		usp_pipeline_await(pipeline, pipeline->submitted - allowed);
}

void usp_pipeline_divert(struct usp_pipeline *pipeline,
			 void (*take)(void *context, struct usp_sample *sample), void *context)
{
	pipeline->divert = take;
	pipeline->divert_context = context;
}

void usp_pipeline_set_stride(struct usp_pipeline *pipeline, unsigned stride)
{
	pipeline->stride = stride;
}

uint64_t usp_pipeline_running_weight(const struct usp_pipeline *pipeline)
{
	return pipeline->running_weight;
}

void usp_pipeline_count_lost(struct usp_pipeline *pipeline, enum usp_loss cause, uint64_t count)
{
	pipeline->lost[cause] += count * USP_MAX(pipeline->stride, 1);
}

void usp_pipeline_flush(struct usp_pipeline *pipeline)
{
	struct batch *batch = pipeline->open;
	if (!batch)
		return;
	pipeline->open = NULL;
	pthread_mutex_lock(&pipeline->lock);
	batch->number = pipeline->submitted++;
	*(pipeline->first ? &pipeline->last->next : &pipeline->first) = batch;
	pipeline->last = batch;
	pthread_mutex_unlock(&pipeline->lock);
	pthread_cond_signal(&pipeline->work_ready);
}

struct usp_tally *usp_pipeline_drain(struct usp_pipeline *pipeline)
{
	usp_pipeline_flush(pipeline);
	usp_pipeline_await(pipeline, pipeline->submitted);
	memcpy(pipeline->tally->totals.lost, pipeline->lost, sizeof(pipeline->lost));
	return pipeline->tally;
}

struct usp_error *usp_pipeline_restart(struct usp_pipeline *pipeline, uint64_t start_ns,
				       struct usp_tally **ret)
{
	struct usp_tally *fresh;
	struct usp_error *error = usp_tally_create(pipeline->settings, start_ns, &fresh);
	if (error)
		return error;
	*ret = usp_pipeline_drain(pipeline);
	usp_totals_add(&pipeline->earlier, &(*ret)->totals);
	memset(pipeline->lost, 0, sizeof(pipeline->lost));
	pipeline->tally = fresh;
	pthread_mutex_lock(&pipeline->lock);
	pipeline->progress = fresh->totals;
	pthread_mutex_unlock(&pipeline->lock);
	return NULL;
}

struct usp_totals usp_pipeline_totals(struct usp_pipeline *pipeline)
{
	pthread_mutex_lock(&pipeline->lock);
	struct usp_totals totals = pipeline->progress;
	pthread_mutex_unlock(&pipeline->lock);
	memcpy(totals.lost, pipeline->lost, sizeof(totals.lost));
	usp_totals_add(&totals, &pipeline->earlier);
	return totals;
}
