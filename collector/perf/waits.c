#include "waits.h"

#include "base/clock.h"

struct thread {
	struct usp_account account;
	enum usp_activity activity;
	uint64_t since_ns;
	bool is_listed;
};

static struct thread *thread_of(struct usp_waits *waits, pid_t pid, pid_t tid)
{
	struct usp_map_entry *entry = usp_map_put(&waits->threads, tid);
	if (!entry->pointer) {
		struct thread *thread = entry->pointer = usp_zalloc(1, sizeof(*thread));
		thread->account = (struct usp_account){ .pid = pid, .tid = tid };
	}
	return entry->pointer;
}

static void list(struct usp_waits *waits, struct thread *thread)
{
	if (!thread->is_listed)
		*usp_vector_add(&waits->unread) = thread->account.tid;
	thread->is_listed = true;
}

// Books the time off the CPU up to `time_ns`. Returns whether the account's wait paid for it.
static bool book(struct usp_waits *waits, struct thread *thread, uint64_t time_ns)
{
	struct usp_account *account = &thread->account;
	int64_t span_ns = (int64_t)(time_ns - USP_MIN(time_ns, thread->since_ns));
	thread->since_ns += span_ns;
	if (thread->activity == USP_ACTIVITY_RUNNABLE)
		usp_account_add_runnable(account, waits->context, span_ns, time_ns);
	if (thread->activity != USP_ACTIVITY_WAITING)
		return false;
	// Switches are heard of late, so the wait that was read may be a later one.
	bool was_read = thread->account.is_read && account->wait->time_ns <= time_ns;
	account->waiting_ns += span_ns;
	// The stop that we asked for will bring the stack.
	if (was_read || !thread->account.wants_stop)
		usp_account_pay_wait(account, waits->context, was_read, time_ns);
	return was_read;
}

static void change(struct usp_waits *waits, struct thread *thread, enum usp_activity activity,
		   uint64_t time_ns)
{
	// With two events on a thread, each switch comes twice.
	if (thread->activity == activity)
		return;
	if (book(waits, thread, time_ns) ||
	    (thread->account.is_read && activity != USP_ACTIVITY_RUNNING &&
	     thread->account.wait->time_ns < time_ns))
		thread->account.is_read = false;
	thread->activity = activity;
	if (activity == USP_ACTIVITY_WAITING)
		list(waits, thread);
}

static void close_thread(struct usp_waits *waits, struct thread *thread, uint64_t time_ns)
{
	book(waits, thread, time_ns);
	usp_account_close(&thread->account, waits->context);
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
		usp_account_pay_runnable(&thread->account, waits->context, happening->sample);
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

void usp_waits_read(struct usp_waits *waits)
{
	usp_vector_each (tid, &waits->unread) {
		struct thread *thread = usp_map_pointer(&waits->threads, *tid);
		if (!thread)
			continue;
		thread->is_listed = false;
		if (thread->activity == USP_ACTIVITY_WAITING && !thread->account.is_read)
			usp_account_read_wait(&thread->account, waits->inspector);
	}
	waits->unread.count = 0;
}

void usp_waits_take_stop(struct usp_waits *waits, pid_t tid, const struct usp_sample *sample)
{
	struct thread *thread = usp_map_pointer(&waits->threads, tid);
	if (!thread || !thread->account.wants_stop)
		return;
	thread->account.wants_stop = false;
	if (!sample)
		return;
	// It may have woken by itself first, and then the stop shows something else.
	const struct usp_sample *seen = thread->account.wait;
	unsigned sp_reg = seen->arch->sp_reg;
	if (sample->regs.value[sp_reg] != seen->regs.value[sp_reg])
		return;
	usp_account_set_wait(&thread->account, usp_sample_create(sample));
	thread->account.is_read = true;
}

void usp_waits_flush(struct usp_waits *waits, uint64_t now_ns)
{
	usp_map_each (entry, &waits->threads) {
		struct thread *thread = entry->pointer;
		thread->account.is_read |=
			thread->account.wants_stop && thread->activity == USP_ACTIVITY_WAITING;
		book(waits, thread, now_ns);
	}
}
