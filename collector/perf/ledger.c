#include "ledger.h"

#include "../unsampled.h"
#include "base/clock.h"
#include "base/hash.h"

#include <errno.h>
#include <sys/syscall.h>

// Without scheduler statistics, a clock is the sum of two that go in steps of this.
#define COARSE_STEP_NS (10 * USP_MS)
#define LOSS_LASTS_NS USP_SECOND
// Or what a thread is owed after days would all fall in one period of --every.
#define MAX_SLACK_NS ((int64_t)(100 * USP_MS))
#define SWEEP_PERIOD_NS (5 * USP_SECOND)

enum {
	// A thread's samples may be this many periods off, or this fraction of its time.
	SLACK_PERIODS = 2,
	SLACK_DIVISOR = 100,
	// Chance alone hardly ever leaves a thread further behind than this.
	MAX_OWED_PERIODS = 6,
	MAX_REMAINDERS = 1024,
};

struct thread {
	pid_t pid, tid;
	uint64_t in_ns; // Up to when its present run is counted, or 0 while it is off the CPU.
	int64_t run_ns; // How much of that run is.
	int64_t clock_ns; // What its CPU clock should show.
	int64_t total_ns;
	int64_t owed_ns; // Time that it has run, less that of its samples.
	int64_t hidden_ns; // Time that its clock shows and the context switches do not.
	bool is_unread, was_gone;
};

struct remainder {
	pid_t pid; // 0 if they were of several processes.
	char comm[USP_COMM_SIZE];
	int64_t owed_ns, hidden_ns;
};

static int64_t period(const struct usp_ledger *ledger)
{
	return (int64_t)ledger->context->period_ns;
}

static struct thread *thread_of(struct usp_ledger *ledger, pid_t pid, pid_t tid)
{
	struct usp_map_entry *entry = usp_map_put(&ledger->threads, tid);
	if (!entry->pointer) {
		struct thread *thread = entry->pointer = usp_alloc(sizeof(*thread));
		*thread = (struct thread){ .pid = pid, .tid = tid };
	}
	return entry->pointer;
}

static void list(struct usp_ledger *ledger, struct thread *thread)
{
	// A timer for each CPU misses no thread, and the clocks of a whole host are costly to read.
	if (!thread->is_unread && ledger->context->options->pid)
		*usp_vector_add(&ledger->unread) = thread->tid;
	thread->is_unread = true;
}

void usp_ledger_adopt(struct usp_ledger *ledger, pid_t pid, pid_t tid)
{
	struct usp_proc_times times;
	if (usp_proc_times(pid, tid, &times))
		thread_of(ledger, pid, tid)->clock_ns = (int64_t)times.cpu_ns;
}

static void add_time(struct thread *thread, int64_t span_ns)
{
	thread->run_ns += span_ns;
	thread->clock_ns += span_ns;
	thread->total_ns += span_ns;
	thread->owed_ns += span_ns;
}

static void count_up_to(struct thread *thread, uint64_t time_ns)
{
	if (!thread->in_ns || time_ns < thread->in_ns)
		return;
	add_time(thread, (int64_t)(time_ns - thread->in_ns));
	thread->in_ns = time_ns;
}

static int64_t slack(const struct usp_ledger *ledger, const struct thread *thread)
{
	return USP_MAX(SLACK_PERIODS * period(ledger),
		       USP_MIN(thread->total_ns / SLACK_DIVISOR, MAX_SLACK_NS));
}

// Neither change depends on what the sample shows, so the thread's samples stay a fair choice.
static void weigh(struct usp_ledger *ledger, struct thread *thread, struct usp_sample *sample)
{
	const int64_t period_ns = period(ledger), slack_ns = slack(ledger, thread);
	int64_t count = sample->count, left_ns = thread->owed_ns - count * period_ns;
	if (left_ns < -slack_ns)
		count = USP_MAX(thread->owed_ns + slack_ns, 0) / period_ns;
	// Only a timer that several threads share can pass one of them by.
	else if (sample->is_by_chance && left_ns > slack_ns - period_ns &&
		 left_ns < slack_ns + MAX_OWED_PERIODS * period_ns)
		count += (left_ns - slack_ns + 2 * period_ns) / period_ns;
	sample->count = count;
	sample->weight = count * period_ns;
	thread->owed_ns -= count * period_ns;
}

void usp_ledger_note_loss(struct usp_ledger *ledger)
{
	ledger->lost_until_ns = usp_now_ns() + LOSS_LASTS_NS;
}

static enum usp_gap why_owed(const struct usp_ledger *ledger, enum usp_gap usual)
{
	return usp_now_ns() < ledger->lost_until_ns ? USP_GAP_LOST : usual;
}

// Leaves `kept_ns` and less than a period more.
static void pay(struct usp_ledger *ledger, const struct thread *thread, enum usp_gap gap,
		int64_t *owed_ns, int64_t kept_ns)
{
	*owed_ns -= usp_unsampled_submit(ledger->context, thread->pid, thread->tid,
					 why_owed(ledger, gap), *owed_ns - kept_ns);
}

// A clock leaves out what a host takes from its guest, and it includes the context switches. That
// of a running thread may date from its switch in.
static void correct(const struct usp_ledger *ledger, struct thread *thread, int64_t clock_ns)
{
	int64_t margin_ns = clock_ns % (int64_t)COARSE_STEP_NS ? 0 : 2 * (int64_t)COARSE_STEP_NS;
	int64_t least_ns = thread->clock_ns - (thread->in_ns ? thread->run_ns : 0) - margin_ns;
	int64_t error_ns = clock_ns > thread->clock_ns ? clock_ns - thread->clock_ns
						       : USP_MIN(clock_ns - least_ns, 0);
	thread->clock_ns += error_ns;
	thread->hidden_ns += error_ns;
	if (thread->hidden_ns < 0) {
		thread->owed_ns += thread->hidden_ns;
		thread->hidden_ns = 0;
	}
	// By the context switches it is part of a wait, and that is in the profile.
	if (ledger->context->options->profile.wall)
		thread->hidden_ns = 0;
}

static void pay_excess(struct usp_ledger *ledger, struct thread *thread)
{
	pay(ledger, thread, USP_GAP_SWITCHES, &thread->hidden_ns, 0);
	if (thread->owed_ns > slack(ledger, thread) + MAX_OWED_PERIODS * period(ledger))
		pay(ledger, thread, USP_GAP_NO_TICK, &thread->owed_ns, 0);
}

void usp_ledger_flush(struct usp_ledger *ledger)
{
	usp_map_each (entry, &ledger->remainders) {
		struct remainder *remainder = entry->pointer;
		// What a thread got too much makes up for what another got too little.
		int64_t hidden_ns = remainder->hidden_ns + USP_MIN(remainder->owed_ns, 0);
		int64_t owed_ns = remainder->owed_ns;
		if (remainder->hidden_ns + owed_ns < SLACK_PERIODS * period(ledger))
			continue;
		remainder->hidden_ns -=
			usp_unsampled_submit_shared(ledger->context, remainder->pid,
						    remainder->comm, USP_GAP_SWITCHES, hidden_ns);
		remainder->owed_ns -= usp_unsampled_submit_shared(
			ledger->context, remainder->pid, remainder->comm,
			why_owed(ledger, USP_GAP_NO_TICK), owed_ns);
	}
}

static void forget_remainders(struct usp_ledger *ledger)
{
	usp_ledger_flush(ledger);
	usp_map_each (entry, &ledger->remainders)
		free(entry->pointer);
	usp_map_deinit(&ledger->remainders);
}

// A thread that lives for a tenth of a period has a sample one time in ten, so only the sum over
// many shows whether any time was missed.
static void add_remainder(struct usp_ledger *ledger, const struct thread *thread)
{
	struct usp_plan *plan = usp_tracker_latest(ledger->context->tracker, thread->pid);
	if (!plan)
		return;
	if (ledger->remainders.count == MAX_REMAINDERS)
		forget_remainders(ledger);
	struct usp_map_entry *entry =
		usp_map_put(&ledger->remainders, usp_hash_bytes(plan->comm, strlen(plan->comm)));
	struct remainder *remainder = entry->pointer;
	if (!remainder) {
		remainder = entry->pointer = usp_zalloc(1, sizeof(*remainder));
		remainder->pid = thread->pid;
		memcpy(remainder->comm, plan->comm, sizeof(remainder->comm));
	}
	if (remainder->pid != thread->pid)
		remainder->pid = 0;
	remainder->owed_ns += thread->owed_ns;
	remainder->hidden_ns += thread->hidden_ns;
	usp_plan_unref(plan);
}

static void close_thread(struct usp_ledger *ledger, struct thread *thread)
{
	pay(ledger, thread, USP_GAP_SWITCHES, &thread->hidden_ns, 0);
	if (thread->owed_ns + thread->hidden_ns > slack(ledger, thread) + period(ledger) / 2)
		pay(ledger, thread, USP_GAP_NO_TICK, &thread->owed_ns, period(ledger) / 2);
	add_remainder(ledger, thread);
	free(thread);
}

void usp_ledger_deinit(struct usp_ledger *ledger)
{
	usp_map_each (entry, &ledger->threads)
		close_thread(ledger, entry->pointer);
	usp_map_deinit(&ledger->threads);
	forget_remainders(ledger);
	usp_ids_deinit(&ledger->unread);
	ledger->unread = (struct usp_ids){ 0 };
}

static void take_exit(struct usp_ledger *ledger, struct thread *thread)
{
	struct usp_proc_times times;
	thread->in_ns = 0;
	// Its clock is there for as long as nobody has reaped it.
	if (ledger->context->options->pid && thread->tid == thread->pid &&
	    usp_proc_times(thread->pid, thread->tid, &times))
		correct(ledger, thread, (int64_t)times.cpu_ns);
	usp_map_remove(&ledger->threads, thread->tid);
	close_thread(ledger, thread);
}

void usp_ledger_take(struct usp_ledger *ledger, const struct usp_happening *happening)
{
	// A reading may come after the thread's end.
	struct thread *thread = happening->kind == USP_HAPPENED_CLOCK
					? usp_map_pointer(&ledger->threads, happening->tid)
					: thread_of(ledger, happening->pid, happening->tid);
	if (!thread)
		return;
	if (happening->kind != USP_HAPPENED_SWITCH_IN)
		count_up_to(thread, happening->time_ns);
	switch (happening->kind) {
	case USP_HAPPENED_SAMPLE:
		// It was running when its events were enabled.
		if (!thread->in_ns) {
			add_time(thread, (int64_t)happening->sample->weight);
			thread->in_ns = happening->time_ns;
		}
		weigh(ledger, thread, happening->sample);
		if (!ledger->context->options->pid)
			pay_excess(ledger, thread);
		list(ledger, thread);
		break;
	case USP_HAPPENED_SWITCH_IN:
		thread->in_ns = happening->time_ns;
		thread->run_ns = 0;
		list(ledger, thread);
		break;
	case USP_HAPPENED_CLOCK:
		correct(ledger, thread, (int64_t)happening->clock_ns);
		pay_excess(ledger, thread);
		if (thread->in_ns)
			list(ledger, thread);
		break;
	case USP_HAPPENED_EXIT:
		take_exit(ledger, thread);
		break;
	default:
		thread->in_ns = 0;
		list(ledger, thread);
	}
}

// An exit record may be lost, and a timer for a whole CPU samples a thread after that record.
static void close_ended(struct usp_ledger *ledger)
{
	USP_CLEANUP(usp_ids_deinit) struct usp_ids ended = { 0 };
	usp_map_each (entry, &ledger->threads) {
		struct thread *thread = entry->pointer;
		if (thread->was_gone)
			*usp_vector_add(&ended) = thread->tid;
		// Its last happenings may still be on their way.
		thread->was_gone =
			syscall(SYS_tgkill, thread->pid, thread->tid, 0) != 0 && errno == ESRCH;
	}
	usp_vector_each (tid, &ended) {
		close_thread(ledger, usp_map_pointer(&ledger->threads, *tid));
		usp_map_remove(&ledger->threads, *tid);
	}
}

void usp_ledger_read_clocks(struct usp_ledger *ledger, size_t max_count,
			    struct usp_happenings *happenings)
{
	const struct usp_totals totals = usp_pipeline_totals(ledger->context->pipeline);
	if (usp_totals_lost(&totals) != ledger->lost)
		usp_ledger_note_loss(ledger);
	ledger->lost = usp_totals_lost(&totals);
	if (usp_now_ns() >= ledger->sweep_ns) {
		close_ended(ledger);
		ledger->sweep_ns = usp_now_ns() + SWEEP_PERIOD_NS;
	}
	size_t done = 0;
	for (; done < ledger->unread.count && max_count; done++) {
		struct thread *thread =
			usp_map_pointer(&ledger->threads, ledger->unread.items[done]);
		struct usp_proc_times times;
		if (!thread)
			continue;
		max_count--;
		thread->is_unread = false;
		if (usp_proc_times(thread->pid, thread->tid, &times))
			*usp_vector_add(happenings) = (struct usp_happening){
				.time_ns = usp_now_ns(),
				.pid = thread->pid,
				.tid = thread->tid,
				.kind = USP_HAPPENED_CLOCK,
				.clock_ns = times.cpu_ns,
			};
	}
	ledger->unread.count -= done;
	if (done)
		memmove(ledger->unread.items, ledger->unread.items + done,
			ledger->unread.count * sizeof(*ledger->unread.items));
}
