#include "waits.h"

// Of waits that are younger than this, a tick reads one and nothing else: a second would be late.
#define YOUNG_NS (150 * USP_US)
// Those that are older than this are all read.
#define OLD_NS (15 * USP_MS)
// A thread that cannot be read is queueing for a CPU, or is not ours to read.
#define MAX_RETRY_NS USP_SECOND

enum age { AGE_YOUNG, AGE_MIDDLE, AGE_OLD, AGE_COUNT };
enum { MIDDLE_READS = 4 };

struct thread {
	struct usp_account account;
	enum usp_activity activity;
	uint64_t since_ns;
	bool is_listed;
	uint64_t retry_ns;

	// The account's wait has yet to end. Switches are heard of late, so it may be a later one
	// than `since_ns` tells of.
	bool is_read;
	bool is_long; // The wait has been paid in part, and is in no stratum.
	struct usp_reading reading;

	// A preempted thread shows no stack, but it stands where it runs: its time goes to the
	// running sample that is nearest in CPU time.
	struct usp_sample *last_sample;
	int64_t cpu_since_sample_ns;
	int64_t runnable_ns; // For the next sample.
};

static int64_t period_of(const struct usp_waits *waits)
{
	return (int64_t)waits->context->period_ns;
}

void usp_waits_init(struct usp_waits *waits, const struct usp_source_context *context,
		    struct usp_inspector *inspector)
{
	*waits = (struct usp_waits){ .context = context, .inspector = inspector };
	usp_ticker_init(&waits->ticker, UINT64_MAX, usp_now_ns());
}

static struct thread *thread_of(struct usp_waits *waits, pid_t pid, pid_t tid)
{
	struct usp_map_entry *entry = usp_map_put(&waits->threads, tid);
	if (!entry->pointer) {
		struct thread *thread = entry->pointer = usp_zalloc(1, sizeof(*thread));
		usp_account_init(&thread->account, waits->context, pid, tid);
	}
	return entry->pointer;
}

static void pay_runnable(struct thread *thread, const struct usp_sample *sample, uint64_t end_ns)
{
	if (thread->runnable_ns)
		usp_account_pay_runnable(&thread->account, sample, thread->runnable_ns, end_ns);
	thread->runnable_ns = 0;
}

static void forget_sample(struct thread *thread)
{
	usp_sample_destroy(thread->last_sample);
	thread->last_sample = NULL;
}

static void take_sample(struct thread *thread, const struct usp_sample *sample)
{
	pay_runnable(thread, sample, sample->time_ns);
	forget_sample(thread);
	if (usp_sample_bytes_in_use() < USP_SCARCE_BYTES)
		thread->last_sample = usp_sample_create(sample);
	// The whole of this turn on the CPU will be added when it ends.
	thread->cpu_since_sample_ns = thread->activity == USP_ACTIVITY_RUNNING && thread->since_ns
					      ? (int64_t)(thread->since_ns - sample->time_ns)
					      : 0;
}

static void book_running(struct usp_waits *waits, struct thread *thread, uint64_t time_ns)
{
	if (thread->since_ns)
		thread->cpu_since_sample_ns += (int64_t)(time_ns - thread->since_ns);
	// The samples have missed some of its CPU time, and the next will tell nothing of this.
	if (thread->cpu_since_sample_ns > 3 * period_of(waits)) {
		pay_runnable(thread, NULL, time_ns);
		forget_sample(thread);
	}
}

static void book_runnable(struct usp_waits *waits, struct thread *thread, uint64_t time_ns)
{
	thread->runnable_ns += (int64_t)(time_ns - thread->since_ns);
	if (thread->last_sample && thread->cpu_since_sample_ns < period_of(waits) / 2)
		pay_runnable(thread, thread->last_sample, time_ns);
}

// A wait lasts until the thread has a CPU again: it stands in the same place until then.
static void book_waiting(struct usp_waits *waits, struct thread *thread, uint64_t time_ns)
{
	struct usp_account *account = &thread->account;
	bool was_read = thread->is_read && thread->reading.end_ns <= time_ns;
	int64_t span_ns = (int64_t)(time_ns - thread->since_ns);
	thread->reading.key = account->wait_key;
	if (!thread->is_long) {
		usp_ticker_note_waits(&waits->ticker, span_ns < (int64_t)USP_LONG_WAIT_NS, span_ns);
		span_ns = usp_strata_add_wait(account->strata, thread->since_ns, time_ns,
					      was_read ? &thread->reading : NULL);
	}
	if (was_read || span_ns)
		usp_account_owe(account, was_read ? account->wait : NULL, USP_ACTIVITY_WAITING,
				span_ns, time_ns);
}

static void book(struct usp_waits *waits, struct thread *thread, uint64_t time_ns)
{
	time_ns = USP_MAX(time_ns, thread->since_ns);
	if (thread->activity == USP_ACTIVITY_RUNNING)
		book_running(waits, thread, time_ns);
	else if (thread->activity == USP_ACTIVITY_RUNNABLE)
		book_runnable(waits, thread, time_ns);
	else
		book_waiting(waits, thread, time_ns);
	thread->since_ns = time_ns;
}

static void list(struct usp_waits *waits, struct thread *thread)
{
	if (!thread->is_listed)
		*usp_vector_add(&waits->unread) = thread->account.tid;
	thread->is_listed = true;
}

static void change(struct usp_waits *waits, struct thread *thread, enum usp_activity activity,
		   uint64_t time_ns)
{
	// With two events on a thread, each switch comes twice.
	if (thread->activity == activity)
		return;
	book(waits, thread, time_ns);
	thread->activity = activity;
	thread->is_long = false;
	thread->retry_ns = 0;
	thread->is_read &= time_ns < thread->reading.end_ns;
	if (activity == USP_ACTIVITY_RUNNING) {
		usp_account_settle(&thread->account, time_ns);
	} else if (activity == USP_ACTIVITY_WAITING) {
		list(waits, thread);
	}
}

static void close_thread(struct usp_waits *waits, struct thread *thread, uint64_t time_ns)
{
	book(waits, thread, time_ns);
	pay_runnable(thread, thread->last_sample, time_ns);
	forget_sample(thread);
	usp_account_deinit(&thread->account);
	free(thread);
}

void usp_waits_deinit(struct usp_waits *waits)
{
	uint64_t now_ns = usp_now_ns();
	usp_map_each (entry, &waits->threads)
		close_thread(waits, entry->pointer, now_ns);
	usp_map_deinit(&waits->threads);
	usp_ids_deinit(&waits->unread);
	waits->unread = (struct usp_ids){ 0 };
}

void usp_waits_adopt(struct usp_waits *waits, pid_t pid, pid_t tid)
{
	struct usp_proc_stat stat;
	if (usp_proc_stat(pid, tid, &stat) && stat.state != 'R' && !usp_proc_is_dead(&stat))
		change(waits, thread_of(waits, pid, tid), USP_ACTIVITY_WAITING, usp_now_ns());
}

void usp_waits_take(struct usp_waits *waits, const struct usp_happening *happening)
{
	struct thread *thread = thread_of(waits, happening->pid, happening->tid);
	switch (happening->kind) {
	case USP_HAPPENED_SAMPLE:
		take_sample(thread, happening->sample);
		break;
	case USP_HAPPENED_SWITCH_IN:
		change(waits, thread, USP_ACTIVITY_RUNNING, happening->time_ns);
		break;
	case USP_HAPPENED_PREEMPTION:
		change(waits, thread, USP_ACTIVITY_RUNNABLE, happening->time_ns);
		break;
	case USP_HAPPENED_BLOCKING:
		change(waits, thread, USP_ACTIVITY_WAITING, happening->time_ns);
		break;
	default:
		usp_map_remove(&waits->threads, happening->tid);
		close_thread(waits, thread, happening->time_ns);
	}
}

static uint64_t age_ns_of(const struct thread *thread, const struct usp_tick *tick)
{
	return tick->time_ns - USP_MIN(tick->time_ns, thread->since_ns);
}

static enum age age_of(const struct thread *thread, const struct usp_tick *tick)
{
	uint64_t age_ns = age_ns_of(thread, tick);
	return age_ns < YOUNG_NS ? AGE_YOUNG : age_ns < OLD_NS ? AGE_MIDDLE : AGE_OLD;
}

// Drops from the list the threads that have no wait to read, and counts the others.
static void count_unread(struct usp_waits *waits, const struct usp_tick *tick,
			 size_t counts[AGE_COUNT])
{
	size_t kept = 0;
	usp_vector_each (tid, &waits->unread) {
		struct thread *thread = usp_map_pointer(&waits->threads, *tid);
		if (!thread)
			continue;
		thread->is_listed = thread->activity == USP_ACTIVITY_WAITING && !thread->is_read;
		if (!thread->is_listed)
			continue;
		waits->unread.items[kept++] = *tid;
		counts[age_of(thread, tick)]++;
	}
	waits->unread.count = kept;
}

static void read_wait(struct usp_waits *waits, struct thread *thread, const struct usp_tick *tick,
		      double chance)
{
	uint64_t age_ns = age_ns_of(thread, tick);
	if (thread->is_read || tick->time_ns < thread->retry_ns)
		return;
	if (!usp_account_read_wait(&thread->account, waits->inspector)) {
		if (age_ns > USP_LONG_WAIT_NS)
			thread->retry_ns = tick->time_ns + USP_MIN(age_ns / 2, MAX_RETRY_NS);
		return;
	}
	thread->is_read = true;
	thread->reading = (struct usp_reading){
		.tick_ns = tick->time_ns,
		.end_ns = USP_MAX(thread->account.wait->read_end_ns, tick->time_ns),
		.slot_end_ns = tick->slot_end_ns,
		.weight_ns = (double)tick->slot_ns / chance,
	};
}

// Reads `wanted` of the `count` threads of that age, or all: each with the same chance.
static void read_some(struct usp_waits *waits, const struct usp_tick *tick, enum age age,
		      size_t count, size_t wanted, double chance)
{
	if (!count)
		return;
	wanted = USP_MIN(wanted, count);
	chance *= (double)wanted / (double)count;
	for (size_t i = 0; wanted && count && i < waits->unread.count; i++) {
		struct thread *thread = usp_map_pointer(&waits->threads, waits->unread.items[i]);
		if (age_of(thread, tick) != age ||
		    usp_ticker_draw(&waits->ticker, count--) >= wanted)
			continue;
		wanted--;
		read_wait(waits, thread, tick, chance);
	}
}

void usp_waits_tick(struct usp_waits *waits, uint64_t now_ns)
{
	const struct usp_tick tick = usp_ticker_take(&waits->ticker, now_ns);
	size_t counts[AGE_COUNT] = { 0 };
	count_unread(waits, &tick, counts);
	bool has_both = counts[AGE_YOUNG] && (counts[AGE_MIDDLE] || counts[AGE_OLD]);
	double chance = has_both ? 0.5 : 1;
	if (has_both ? usp_ticker_draw(&waits->ticker, 2) : counts[AGE_YOUNG]) {
		read_some(waits, &tick, AGE_YOUNG, counts[AGE_YOUNG], 1, chance);
	} else {
		read_some(waits, &tick, AGE_MIDDLE, counts[AGE_MIDDLE], MIDDLE_READS, chance);
		read_some(waits, &tick, AGE_OLD, counts[AGE_OLD], SIZE_MAX, chance);
	}
	usp_ticker_advance(&waits->ticker, now_ns, usp_now_ns());
}

void usp_waits_take_stop(struct usp_waits *waits, pid_t tid, const struct usp_sample *sample)
{
	struct thread *thread = usp_map_pointer(&waits->threads, tid);
	if (thread && thread->account.wants_stop)
		usp_account_take_stop(&thread->account, sample);
}

void usp_waits_flush(struct usp_waits *waits, uint64_t now_ns)
{
	usp_map_each (entry, &waits->threads) {
		struct thread *thread = entry->pointer;
		// A short wait can only be weighed once its length is known.
		bool is_waiting = thread->activity == USP_ACTIVITY_WAITING;
		thread->is_long |= is_waiting && now_ns >= thread->since_ns + USP_LONG_WAIT_NS;
		if (!is_waiting || thread->is_long)
			book(waits, thread, now_ns);
		usp_account_flush(&thread->account, now_ns);
		// Each long wait would keep the code table of its time.
		if (is_waiting && thread->is_read &&
		    usp_plan_has_old_codes(thread->account.wait->plan)) {
			thread->is_read = false;
			list(waits, thread);
		}
	}
}
