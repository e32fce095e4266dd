#include "reader.h"

#include "../capture.h"
#include "../waiter.h"
#include "base/clock.h"
#include "ticks.h"

#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <sys/eventfd.h>

// A reader that has not run for this long is being kept from its CPU by a real-time task.
#define STARVED_NS (200 * USP_MS)
// A probe's timer ticks every few tens of microseconds until its reader comes.
#define PROBE_PATIENCE_NS (5 * USP_MS)
// Two failed holds within this time wake the tracker, but not again for as long.
#define COMPLAINT_NS (50 * USP_MS)
// Thread ids are reused.
#define DOUBLES_LAST_NS USP_SECOND

enum {
	// Samples in all queues together: a base, and more for each CPU.
	QUEUE_BYTES = 24 << 20,
	QUEUE_BYTES_PER_CPU = 4 << 20,
	URGENT_BYTES = 1 << 20,
	// With less room than this, even a context switch may have been dropped.
	SWITCH_ROOM = 256,
};

// What a reader knows of one of its rings.
struct feed {
	struct usp_lane *lane;
	uint64_t samples_taken; // By the kernel: read or counted as lost.
	uint64_t last_record_ns;
	bool was_full; // The kernel may have dropped samples that it has not reported yet.
};

struct usp_reader {
	const struct usp_source_context *context;
	const struct usp_perf_events *events;
	struct usp_spared *spared;
	int cpu, stop_fd;
	pthread_t thread;
	bool joinable;
	sem_t ready;
	atomic_bool stopping;
	uint64_t horizon_ns; // The tracker thread's.

	pthread_mutex_t lock; // Guards the rings and the rest. Others hold it for a moment.
	struct usp_capturer *capturer;
	enum usp_grip grip;
	struct usp_promptness promptness;
	struct usp_ticks ticks; // In use if threads have timers of their own.
	struct usp_tick_sink sink;
	// Where the record that `ticks` is given lies.
	struct feed *feed;
	uint64_t position;
	struct usp_map event_of_thread;
	uint64_t doubles_since_ns;
	bool is_starved; // The tracker's thread is reading in its place.
	struct usp_happenings happenings;
	atomic_size_t waiting_bytes; // Read without the lock too.
	atomic_bool lacks_rules; // Likewise. A waiting sample needs a worker to find its rules.
	atomic_bool was_overrun; // Likewise.
	atomic_bool holds_fail; // Likewise. The tracker should choose another way soon.
	uint64_t failed_ns, complained_ns;
	uint64_t waited_ns; // When the reader last got its lock after having had to wait for it.
	uint64_t lost[USP_LOSS_COUNT];
	struct feed feeds[USP_MAX_LANES];
};

static bool next_record(struct usp_reader *reader, struct feed *feed, uint64_t *position,
			struct usp_record *ret)
{
	struct usp_cursor bytes;
	while (usp_ring_read(&feed->lane->ring, position, &bytes))
		if (usp_perf_events_parse(reader->events, &reader->events->sample_attr, bytes, ret))
			return true;
	return false;
}

static bool is_switch(const struct usp_record *record)
{
	return record->type == PERF_RECORD_SWITCH || record->type == PERF_RECORD_SWITCH_CPU_WIDE;
}

static enum usp_happening_kind switch_kind(const struct usp_record *record)
{
	if (!(record->misc & PERF_RECORD_MISC_SWITCH_OUT))
		return USP_HAPPENED_SWITCH_IN;
	return record->misc & PERF_RECORD_MISC_SWITCH_OUT_PREEMPT ? USP_HAPPENED_PREEMPTION
								  : USP_HAPPENED_BLOCKING;
}

// The kernel counts dropped switches and samples alike; a clock bounds how many were samples.
static void count_dropped(struct usp_reader *reader, struct feed *feed, uint64_t count,
			  uint64_t until_ns)
{
	uint64_t period_ns = reader->context->period_ns;
	if (period_ns) {
		uint64_t span_ns = until_ns - USP_MIN(until_ns, feed->last_record_ns);
		uint64_t periods = usp_lane_count(feed->lane) / period_ns;
		count = USP_MIN(count, span_ns / period_ns + 1);
		count = USP_MIN(count, periods - USP_MIN(periods, feed->samples_taken));
	}
	reader->lost[USP_LOSS_RING] += count;
	feed->samples_taken += count;
}

static bool is_probes(const struct usp_reader *reader, const struct usp_record *record)
{
	return reader->events->probes_per_cpu && record->event_id > reader->events->last_id;
}

// Of a thread's two events on this CPU, the first one heard from counts.
static bool is_double(struct usp_reader *reader, const struct usp_record *record)
{
	if (!reader->events->may_double || is_probes(reader, record))
		return false;
	if (record->time_ns > reader->doubles_since_ns + DOUBLES_LAST_NS) {
		usp_map_deinit(&reader->event_of_thread);
		reader->doubles_since_ns = record->time_ns;
	}
	struct usp_map_entry *entry = usp_map_put(&reader->event_of_thread, record->tid);
	if (!entry->number)
		entry->number = record->event_id;
	return entry->number != record->event_id;
}

static void note_switch(struct usp_reader *reader, struct feed *feed,
			const struct usp_record *record)
{
	*usp_vector_add(&reader->happenings) = (struct usp_happening){
		.time_ns = record->time_ns,
		.pid = record->pid,
		.tid = record->tid,
		.kind = switch_kind(record),
	};
	if (reader->events->has_thread_timers && !is_double(reader, record))
		usp_ticks_switch(&reader->ticks, feed->lane, record);
}

static void note_other(struct usp_reader *reader, struct feed *feed,
		       const struct usp_record *record)
{
	if (record->type == PERF_RECORD_LOST || record->type == PERF_RECORD_LOST_SAMPLES) {
		count_dropped(reader, feed, record->lost, record->time_ns);
		usp_ticks_lose_track(&reader->ticks);
	} else if (record->type == PERF_RECORD_THROTTLE || record->type == PERF_RECORD_UNTHROTTLE) {
		if (!is_probes(reader, record))
			usp_notice(
				"the kernel is throttling samples (kernel.perf_event_max_sample_rate); "
				"lower -F");
		usp_ticks_lose_track(&reader->ticks);
	} else if (is_switch(record) && record->tid > 0) {
		note_switch(reader, feed, record);
	}
	feed->last_record_ns = record->time_ns;
}

// When the thread was preempted, if that is all that it has done on this CPU since its sample; or
// else 0. The ordering looks at the other CPUs.
static uint64_t find_preemption(struct usp_reader *reader, struct feed *feed,
				const struct usp_record *sample, uint64_t position)
{
	const pid_t tid = sample->tid;
	struct usp_record later;
	uint64_t preempted_ns = 0;
	while (next_record(reader, feed, &position, &later)) {
		if (later.type == PERF_RECORD_LOST)
			return 0;
		// A probe's timer and the thread's own can tick in one interrupt.
		if (later.tid != tid ||
		    (later.type == PERF_RECORD_SAMPLE &&
		     (is_double(reader, &later) ||
		      later.time_ns < sample->time_ns + reader->promptness.usual_ns)))
			continue;
		if (!is_switch(&later) || switch_kind(&later) != USP_HAPPENED_PREEMPTION)
			return 0;
		preempted_ns = preempted_ns ? preempted_ns : later.time_ns;
	}
	return preempted_ns;
}

static bool has_queue_room(struct usp_reader *reader, uint32_t count)
{
	if (usp_sample_bytes_in_use() <=
	    QUEUE_BYTES + QUEUE_BYTES_PER_CPU * reader->events->cpu_count)
		return true;
	reader->lost[USP_LOSS_QUEUE] += count;
	return false;
}

static void queue(struct usp_reader *reader, const struct usp_sample *draft)
{
	struct usp_sample *sample = usp_sample_create(draft);
	*usp_vector_add(&reader->happenings) = (struct usp_happening){
		.time_ns = sample->time_ns,
		.pid = sample->pid,
		.tid = sample->tid,
		.kind = USP_HAPPENED_SAMPLE,
		.sample = sample,
	};
	bool was_urgent = usp_reader_is_urgent(reader);
	reader->waiting_bytes += sample->allocated_size;
	// Until a worker has seen it, every such sample stops at the same frame.
	bool is_deferred = (sample->walk.count && sample->walk.stop == USP_STOP_DEFERRED) ||
			   sample->search.wanted[0];
	if (is_deferred)
		reader->lacks_rules = true;
	if (is_deferred || (!was_urgent && usp_reader_is_urgent(reader)))
		eventfd_write(reader->context->wake_fd, 1);
}

static bool is_still(struct usp_tick_sink *sink, pid_t tid)
{
	struct usp_reader *reader = USP_CONTAINER_OF(sink, struct usp_reader, sink);
	struct usp_record later;
	for (uint64_t position = reader->position;
	     next_record(reader, reader->feed, &position, &later);)
		if (later.type == PERF_RECORD_LOST ||
		    (later.tid == tid && !is_double(reader, &later)))
			return false;
	return !reader->is_starved;
}

static bool take_kernel_tick(struct usp_tick_sink *sink, const struct usp_kernel_tick *tick)
{
	struct usp_reader *reader = USP_CONTAINER_OF(sink, struct usp_reader, sink);
	const struct usp_sample bare = {
		.time_ns = tick->time_ns,
		.pid = tick->pid,
		.tid = tick->tid,
		.count = tick->count,
		.weight = tick->count * reader->events->sample_attr.sample_period,
		.doubt = !reader->grip			   ? USP_DOUBT_NO_HOLD
			 : tick->is_held || tick->is_probe ? USP_DOUBT_RAN_ON
							   : USP_DOUBT_KERNEL_TICK,
		.in_kernel = true,
		.is_by_chance = tick->is_probe,
	};
	if (!has_queue_room(reader, tick->count))
		return true;
	struct usp_sample draft = bare;
	draft.regs = tick->regs;
	draft.held =
		tick->is_held && (usp_capture_in_kernel(reader->capturer, &draft, tick->entry) ||
				  !tick->needs_proof);
	if (!draft.held && tick->is_optional)
		return false;
	queue(reader, &draft);
	return true;
}

// A system call may finish first, and write to the stack. The thread still cannot get back to its
// own code past a real-time reader, unless something has kept that from running.
static bool is_certain(const struct usp_reader *reader, const struct usp_record *record,
		       uint64_t preempted_ns)
{
	return reader->grip == USP_GRIP_REALTIME &&
	       (record->misc & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_KERNEL &&
	       usp_promptness_may_waive(&reader->promptness, record->time_ns, preempted_ns,
					reader->waited_ns) &&
	       usp_hold_outranks(record->tid);
}

// Whether the reader took the CPU from the sample's thread before that ran any more of its own
// code.
static bool was_held(struct usp_reader *reader, const struct usp_record *record,
		     bool *is_certain_ret)
{
	*is_certain_ret = false;
	if (!reader->grip || reader->is_starved)
		return false;
	// Only one record at a time can wrap, so looking ahead leaves this one's bytes alone.
	uint64_t preempted_ns = find_preemption(reader, reader->feed, record, reader->position);
	*is_certain_ret = preempted_ns && is_certain(reader, record, preempted_ns);
	bool is_held = preempted_ns &&
		       (*is_certain_ret ||
			usp_promptness_judge(&reader->promptness, preempted_ns - record->time_ns));
	usp_ticks_note_hold(&reader->ticks, is_held);
	reader->ticks.sample_delay_ns = reader->promptness.usual_ns;
	return is_held;
}

static void note_failure(struct usp_reader *reader, uint64_t time_ns)
{
	if (time_ns < reader->failed_ns + COMPLAINT_NS &&
	    time_ns >= reader->complained_ns + COMPLAINT_NS &&
	    usp_hold_may_stop(reader->context->options->hold)) {
		reader->complained_ns = time_ns;
		reader->holds_fail = true;
		eventfd_write(reader->context->wake_fd, 1);
	}
	reader->failed_ns = time_ns;
}

static void take_sample(struct usp_reader *reader, struct feed *feed, struct usp_record *record)
{
	const struct usp_perf_events *events = reader->events;
	feed->last_record_ns = record->time_ns;
	feed->samples_taken += !is_probes(reader, record);
	// The idle task, or one outside our pid namespace, has no id.
	if (record->tid <= 0 || record->time_ns < events->since_ns || is_double(reader, record))
		return;
	uint32_t count = 1;
	enum usp_sample_use use = events->has_thread_timers
					  ? usp_ticks_sample(&reader->ticks, record, &count)
					  : USP_SAMPLE_OF_TIMER;
	if (use == USP_SAMPLE_UNWANTED || !has_queue_room(reader, count))
		return;
	bool is_waived;
	struct usp_sample draft;
	usp_sample_from_record(record, usp_arch_host(), events->sample_attr.sample_regs_user,
			       &draft);
	draft.held = was_held(reader, record, &is_waived);
	// If the reader came at once, it was the interrupt that was late.
	if (use == USP_SAMPLE_OF_LATE_PROBE && !draft.held) {
		take_kernel_tick(&reader->sink,
				 &(struct usp_kernel_tick){ .pid = record->pid,
							    .tid = record->tid,
							    .time_ns = record->time_ns,
							    .count = count,
							    .is_probe = true });
		return;
	}
	draft.doubt = reader->grip ? USP_DOUBT_RAN_ON : USP_DOUBT_NO_HOLD;
	draft.is_by_chance = use != USP_SAMPLE_OF_TIMER || !events->has_thread_timers;
	draft.count = count;
	if (!events->sample_attr.freq)
		draft.weight = count * events->sample_attr.sample_period;
	draft.was_spared =
		!usp_cursor_left(&draft.kernel_chain) && usp_spared_has(reader->spared, draft.tid);
	draft.held &= !draft.was_spared;
	usp_capture_preempted(reader->capturer, &draft, !is_waived);
	queue(reader, &draft);
	if (!draft.held && !draft.was_spared)
		note_failure(reader, draft.time_ns);
}

static void release(struct usp_reader *reader, struct feed *feed)
{
	size_t room = usp_ring_release(&feed->lane->ring);
	feed->was_full |= room < feed->lane->ring.size / 4;
	if (room < reader->events->sample_attr.sample_stack_user + SWITCH_ROOM)
		reader->was_overrun = true;
	if (room < SWITCH_ROOM)
		*usp_vector_add(&reader->happenings) = (struct usp_happening){
			.time_ns = feed->last_record_ns,
			.kind = USP_HAPPENED_BLINDNESS,
			.end_ns = usp_now_ns(),
		};
}

// Takes records up to the head, or without `samples` up to the first sample. Returns that one's
// time, or UINT64_MAX.
static uint64_t drain_feed(struct usp_reader *reader, struct feed *feed, bool samples)
{
	struct usp_ring *ring = &feed->lane->ring;
	struct usp_record record;
	uint64_t position = ring->next, pending_ns = UINT64_MAX;
	usp_ring_refresh(ring);
	if (position == ring->head)
		return pending_ns;
	while (pending_ns == UINT64_MAX && next_record(reader, feed, &position, &record)) {
		reader->feed = feed;
		reader->position = position;
		if (record.type != PERF_RECORD_SAMPLE)
			note_other(reader, feed, &record);
		else if (samples)
			take_sample(reader, feed, &record);
		else
			pending_ns = record.time_ns;
		if (pending_ns == UINT64_MAX)
			ring->next = position;
	}
	if (pending_ns == UINT64_MAX)
		ring->next = position;
	release(reader, feed);
	return pending_ns;
}

static uint64_t drain(struct usp_reader *reader, bool samples)
{
	uint64_t first_ns = UINT64_MAX;
	for (size_t i = 0; i < reader->events->lane_count; i++) {
		uint64_t pending_ns = drain_feed(reader, &reader->feeds[i], samples);
		first_ns = USP_MIN(first_ns, pending_ns);
	}
	return first_ns;
}

// Returns when to wake next.
static struct usp_alarm drain_all(struct usp_reader *reader, bool is_last)
{
	if (pthread_mutex_trylock(&reader->lock) != 0) {
		pthread_mutex_lock(&reader->lock);
		reader->waited_ns = usp_now_ns();
	}
	reader->is_starved &= is_last;
	drain(reader, true);
	// The kernel reports a loss with the ring's next record, and no other will come.
	for (size_t i = 0; is_last && !reader->is_starved && i < reader->events->lane_count; i++) {
		if (!reader->feeds[i].was_full)
			continue;
		usp_lane_provoke_record(reader->feeds[i].lane, reader->cpu);
		drain_feed(reader, &reader->feeds[i], true);
	}
	struct usp_alarm alarm = { UINT64_MAX, UINT64_MAX, true };
	if (is_last)
		usp_ticks_stop_probing(&reader->ticks);
	else if (reader->events->has_thread_timers)
		alarm = usp_ticks_plan(&reader->ticks);
	pthread_mutex_unlock(&reader->lock);
	return alarm;
}

static void serve(struct usp_reader *reader)
{
	int fds[3 + USP_MAX_LANES] = { reader->stop_fd };
	size_t count = 1;
	if (reader->events->probes_per_cpu) {
		fds[count++] = reader->ticks.probes.rings->doorbell.ring.fd;
		fds[count++] = reader->ticks.probes.rings->probe_bell.fd;
	}
	const size_t count_without_samples = count;
	for (size_t i = 0; i < reader->events->lane_count; i++)
		fds[count++] = reader->feeds[i].lane->ring.fd;
	struct usp_waiter *waiter = usp_waiter_create(fds, count, reader->events->may_lock_more);
	sem_post(&reader->ready);
	while (!reader->stopping) {
		struct usp_alarm alarm = drain_all(reader, false);
		if (alarm.for_samples && alarm.from_ns == alarm.until_ns)
			usp_waiter_wait(waiter, alarm.from_ns);
		else
			usp_waiter_wait_between(waiter,
						alarm.for_samples ? count : count_without_samples,
						reader->grip == USP_GRIP_REALTIME
							? (alarm.from_ns + alarm.until_ns) / 2
							: alarm.from_ns,
						alarm.until_ns);
	}
	drain_all(reader, true);
	usp_waiter_destroy(waiter);
}

static void *run(void *argument)
{
	struct usp_reader *reader = argument;
	const struct usp_source_context *context = reader->context;
	char name[USP_COMM_SIZE];
	snprintf(name, sizeof(name), "usp-reader-%u", (unsigned)reader->cpu % 10000);
	pthread_setname_np(pthread_self(), name);
	enum usp_grip grip =
		context->options->hold == USP_HOLD_NONE
			? USP_GRIP_NONE
			: usp_hold_take_cpu(reader->cpu,
					    reader->events->has_thread_timers &&
						    reader->events->sample_attr.exclude_kernel);
	pthread_mutex_lock(&reader->lock);
	reader->grip = reader->ticks.grip = grip;
	pthread_mutex_unlock(&reader->lock);
	serve(reader);
	return NULL;
}

static struct timespec patience(void)
{
	return usp_timespec(usp_clock_ns(CLOCK_REALTIME) + STARVED_NS);
}

struct usp_error *usp_reader_create(const struct usp_source_context *context,
				    const struct usp_perf_events *events,
				    struct usp_cpu_rings *rings, struct usp_spared *spared,
				    int stop_fd, struct usp_reader **ret)
{
	struct usp_reader *reader = usp_zalloc(1, sizeof(*reader));
	reader->context = context;
	reader->events = events;
	reader->spared = spared;
	reader->cpu = rings->cpu;
	for (size_t i = 0; i < events->lane_count; i++)
		reader->feeds[i].lane = &rings->samples[i];
	reader->stop_fd = stop_fd;
	reader->capturer = usp_capturer_create(&context->options->profile.stacks, context->tracker,
					       context->wake_fd);
	usp_promptness_init(&reader->promptness, rings->samples[0].fds.count);
	reader->sink = (struct usp_tick_sink){ take_kernel_tick, is_still };
	usp_ticks_init(&reader->ticks, events, rings, &reader->sink);
	pthread_mutex_init(&reader->lock, NULL);
	sem_init(&reader->ready, 0, 0);
	int code = pthread_create(&reader->thread, NULL, run, reader);
	if (code) {
		usp_reader_destroy(reader);
		return usp_error_os(code, "cannot start a reader thread for CPU %d", rings->cpu);
	}
	reader->joinable = true;
	const struct timespec due = patience();
	while (sem_timedwait(&reader->ready, &due) != 0 && errno == EINTR)
		continue;
	*ret = reader;
	return NULL;
}

void usp_reader_destroy(struct usp_reader *reader)
{
	if (!reader)
		return;
	usp_happenings_deinit(&reader->happenings);
	usp_ticks_deinit(&reader->ticks);
	usp_capturer_destroy(reader->capturer);
	usp_map_deinit(&reader->event_of_thread);
	sem_destroy(&reader->ready);
	pthread_mutex_destroy(&reader->lock);
	free(reader);
}

void usp_reader_let_go(struct usp_reader *reader)
{
	const struct timespec due = patience();
	if (pthread_mutex_timedlock(&reader->lock, &due) != 0)
		return;
	usp_ticks_stop_probing(&reader->ticks);
	reader->ticks.rest_until_ns = usp_now_ns() + USP_SECOND;
	pthread_mutex_unlock(&reader->lock);
}

void usp_reader_ask_to_stop(struct usp_reader *reader)
{
	reader->stopping = true;
}

void usp_reader_join(struct usp_reader *reader)
{
	while (reader->joinable) {
		const struct timespec due = patience();
		if (pthread_timedjoin_np(reader->thread, NULL, &due) == 0)
			break;
		// Let it finish where we run.
		cpu_set_t here;
		CPU_ZERO(&here);
		CPU_SET(sched_getcpu(), &here);
		pthread_setaffinity_np(reader->thread, sizeof(here), &here);
	}
	reader->joinable = false;
}

bool usp_reader_is_urgent(const struct usp_reader *reader)
{
	return reader->waiting_bytes >= URGENT_BYTES || reader->lacks_rules || reader->holds_fail;
}

bool usp_reader_was_overrun(struct usp_reader *reader)
{
	return atomic_exchange(&reader->was_overrun, false);
}

uint64_t usp_reader_collect(struct usp_reader *reader, uint64_t now_ns,
			    struct usp_happenings *happenings)
{
	if (pthread_mutex_trylock(&reader->lock) != 0)
		return reader->horizon_ns;
	// A switch wakes nobody, so those that wait in the ring are fetched here. With no hold to
	// spoil, samples are too.
	uint64_t pending_ns = drain(reader, reader->context->options->hold == USP_HOLD_NONE);
	if (pending_ns < now_ns &&
	    now_ns - pending_ns > PROBE_PATIENCE_NS + 2 * reader->events->sample_attr.sample_period)
		usp_ticks_stop_probing(&reader->ticks);
	reader->is_starved |= pending_ns < now_ns && now_ns - pending_ns > STARVED_NS;
	if (reader->is_starved)
		pending_ns = drain(reader, true);
	reader->horizon_ns = USP_MIN(pending_ns, now_ns);
	usp_vector_each (happening, &reader->happenings)
		*usp_vector_add(happenings) = *happening;
	reader->happenings.count = 0;
	usp_capturer_trim(reader->capturer);
	reader->waiting_bytes = 0;
	reader->lacks_rules = reader->holds_fail = false;
	for (size_t cause = 0; cause < USP_LOSS_COUNT; cause++) {
		usp_pipeline_count_lost(reader->context->pipeline, cause, reader->lost[cause]);
		reader->lost[cause] = 0;
	}
	pthread_mutex_unlock(&reader->lock);
	return reader->horizon_ns;
}
