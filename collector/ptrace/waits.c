#include "waits.h"

// A delay for a CPU that is shorter than this is the wake-up itself, or our own tick.
#define BRIEF_NS (150 * USP_US)
// The end that cannot be read matters only in a wait shorter than this.
#define SHORT_WAIT_NS (500 * USP_US)
#define SHORT_WAITS_LAST_NS USP_SECOND

static void book_hit(struct usp_polled_waits *waits, uint64_t start_ns, uint64_t end_ns)
{
	struct usp_account *account = &waits->account;
	struct usp_stratum *stratum = &account->strata[USP_STRATUM_WAITING];
	double weight_ns = (double)(end_ns - start_ns);
	if (!waits->is_fair) {
		stratum->excused_ns += weight_ns;
		return;
	}
	// The end of a wait cannot be read: the thread is gone before the read is done, or our own
	// tick ends its sleep. The waits that ended just after their read stand in for those.
	const struct usp_evidence evidence = { .key = account->wait_key,
					       .hit_ns = weight_ns,
					       .late_ns = waits->ended_soon ? weight_ns : 0 };
	usp_account_owe(account, account->wait, USP_ACTIVITY_WAITING, 0, end_ns);
	usp_stratum_add_evidence(stratum, &evidence);
}

void usp_polled_waits_book(struct usp_polled_waits *waits, const struct usp_interval *interval,
			   const struct usp_tick *tick, struct usp_ticker *ticker)
{
	struct usp_account *account = &waits->account;
	int64_t off_ns = (int64_t)(interval->end_ns - interval->start_ns) - interval->cpu_ns;
	if (waits->is_read && !interval->cpu_ns && !interval->runs) {
		usp_account_owe(account, account->wait, USP_ACTIVITY_WAITING, off_ns,
				interval->end_ns);
		waits->is_fair = true;
		return;
	}
	if (!interval->cpu_ns && !interval->runs) {
		waits->still_ns += off_ns;
		return;
	}
	off_ns += waits->still_ns;
	waits->still_ns = 0;
	// From the wake-up to the CPU, a thread still stands in its wait.
	bool is_brief = interval->runnable_ns <= (int64_t)(interval->runs * BRIEF_NS);
	int64_t delayed_ns = is_brief && !waits->was_blocked ? interval->runnable_ns : 0;
	if (!is_brief && !waits->is_read)
		delayed_ns = interval->runnable_ns;
	waits->delayed_ns += delayed_ns;
	int64_t waiting_ns = off_ns - delayed_ns;
	usp_stratum_add_time(&account->strata[USP_STRATUM_WAITING], waiting_ns, interval->end_ns);
	// While a tick is kept back, the look before it is all that there is to go by.
	uint64_t due_ns = tick ? USP_MAX(tick->time_ns, interval->start_ns) : interval->end_ns;
	int64_t stall_ns = USP_MIN((int64_t)(interval->end_ns - due_ns), USP_MAX(waiting_ns, 0));
	double miss_ns = (double)waiting_ns -
			 (waits->is_read ? (double)(due_ns + stall_ns - interval->start_ns) : 0);
	account->strata[USP_STRATUM_WAITING].variance += miss_ns * miss_ns;
	if (waits->is_read)
		book_hit(waits, interval->start_ns, due_ns + stall_ns);
	else if (tick && tick->is_late)
		account->strata[USP_STRATUM_WAITING].excused_ns += (double)stall_ns;
	if (waits->was_blocked)
		usp_ticker_note_waits(ticker, interval->runs, USP_MAX(waiting_ns, 0));
	if (interval->runs > 1 && waiting_ns < (int64_t)(interval->runs * SHORT_WAIT_NS))
		waits->short_waits_ns = interval->end_ns;
	waits->is_read = waits->ended_soon = false;
	usp_account_settle(account, interval->end_ns);
}

bool usp_polled_waits_look(struct usp_polled_waits *waits, const struct usp_tick *tick,
			   struct usp_inspector *inspector)
{
	struct usp_account *account = &waits->account;
	bool is_new = !waits->is_read;
	if (is_new) {
		waits->was_blocked =
			usp_inspector_is_blocked(inspector, account->pid, account->tid);
		waits->is_read = waits->was_blocked && usp_account_read_wait(account, inspector);
		waits->is_fair = !tick->is_late;
	}
	if (waits->is_read && waits->still_ns) {
		usp_account_owe(account, account->wait, USP_ACTIVITY_WAITING, waits->still_ns,
				account->wait->time_ns);
		waits->still_ns = 0;
	}
	return is_new && waits->is_read &&
	       waits->short_waits_ns + SHORT_WAITS_LAST_NS > tick->time_ns;
}

void usp_polled_waits_look_again(struct usp_polled_waits *waits, uint64_t runs,
				 struct usp_inspector *inspector)
{
	pid_t pid = waits->account.pid, tid = waits->account.tid;
	struct usp_proc_times times;
	waits->ended_soon =
		waits->is_read && !waits->account.wants_stop &&
		(!usp_inspector_is_blocked(inspector, pid, tid) ||
		 (usp_task_files_times(&inspector->files, pid, tid, &times) && times.runs != runs));
}

void usp_polled_waits_flush(struct usp_polled_waits *waits)
{
	uint64_t now_ns = usp_now_ns();
	if (waits->still_ns)
		usp_account_owe(&waits->account, NULL, USP_ACTIVITY_WAITING, waits->still_ns,
				now_ns);
	waits->still_ns = 0;
	usp_account_flush(&waits->account, now_ns);
}

void usp_polled_waits_note_stop(struct usp_polled_waits *waits, int64_t span_ns)
{
	usp_stratum_add_time(&waits->account.strata[USP_STRATUM_WAITING], -span_ns, 0);
	waits->delayed_ns += span_ns;
}

void usp_polled_waits_take_running(struct usp_polled_waits *waits, const struct usp_sample *sample)
{
	if (waits->delayed_ns)
		usp_account_pay_runnable(&waits->account, sample, waits->delayed_ns,
					 sample ? sample->time_ns : usp_now_ns());
	waits->delayed_ns = 0;
}
