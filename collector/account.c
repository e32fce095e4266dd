#include "account.h"

#include "base/hash.h"

#define MIN_STOP_GAP_NS (500 * USP_US)

enum { MAX_DEBTS = 128, MAX_DEBTS_IF_SCARCE = 4 };

static int64_t period_of(const struct usp_account *account)
{
	return (int64_t)account->context->period_ns;
}

void usp_account_init(struct usp_account *account, const struct usp_source_context *context,
		      pid_t pid, pid_t tid)
{
	*account = (struct usp_account){ .context = context, .pid = pid, .tid = tid };
	// Spread evenly over the threads by the golden ratio, so that those that live for less
	// than a period get their share together.
	uint32_t fraction = (uint32_t)tid * UINT32_C(0x9e3779b9);
	account->rounding_ns = (int64_t)((uint64_t)period_of(account) * fraction >> 32);
}

void usp_account_deinit(struct usp_account *account)
{
	usp_account_flush(account, usp_now_ns());
	for (size_t i = 0; i < USP_STRATUM_COUNT; i++)
		usp_stratum_deinit(&account->strata[i]);
	free(account->debts.items);
	usp_sample_destroy(account->wait);
}

static void release_held(struct usp_account *account)
{
	int64_t held_ns = account->held_ns;
	bool wants_stop = account->wants_stop;
	account->held_ns = account->wants_stop = 0;
	if (held_ns)
		usp_account_owe(account, account->wait, USP_ACTIVITY_WAITING, held_ns,
				usp_now_ns());
	account->wants_stop = wants_stop;
}

static void set_wait(struct usp_account *account, struct usp_sample *sample)
{
	usp_sample_destroy(account->wait);
	account->wait = sample;
	account->wait_key = usp_account_key(sample, USP_ACTIVITY_WAITING);
}

bool usp_account_read_wait(struct usp_account *account, struct usp_inspector *inspector)
{
	bool wants_stop;
	struct usp_sample *sample =
		usp_inspect_blocked(inspector, account->pid, account->tid, &wants_stop);
	if (!sample)
		return false;
	release_held(account);
	// If the stop never comes, as in an uninterruptible sleep, this much is known.
	set_wait(account, sample);
	// Ticks may come much faster than samples, but stops must not.
	account->wants_stop = wants_stop && sample->time_ns >= account->next_stop_ns &&
			      usp_inspector_stop_in_wait(inspector, account->pid, account->tid);
	if (account->wants_stop)
		account->next_stop_ns =
			sample->time_ns + USP_MAX((uint64_t)period_of(account), MIN_STOP_GAP_NS);
	return true;
}

void usp_account_take_stop(struct usp_account *account, const struct usp_sample *sample)
{
	account->wants_stop = false;
	// It may have woken by itself first, and then the stop shows something else.
	unsigned sp_reg = account->wait->arch->sp_reg;
	if (sample && sample->regs.value[sp_reg] == account->wait->regs.value[sp_reg])
		set_wait(account, usp_sample_create(sample));
	release_held(account);
}

uint64_t usp_account_key(const struct usp_sample *sample, enum usp_activity activity)
{
	uint64_t key = usp_hash_u64(activity);
	if (!sample)
		return key | 1;
	key = usp_hash_mix(key, (uintptr_t)sample->plan->image);
	key = usp_hash_mix(key, usp_hash_bytes(sample->thread_name,
					       strnlen(sample->thread_name, USP_COMM_SIZE)));
	key = usp_hash_mix(key, sample->regs.pc);
	key = usp_hash_mix(key, sample->walk.stop);
	for (size_t i = 0; i < sample->walk.count; i++) {
		const struct usp_frame *frame = &sample->walk.frames[i];
		key = usp_hash_mix(key, frame->pc);
		key = usp_hash_mix(key, frame->mapping ? (uintptr_t)frame->mapping->module : 0);
	}
	for (size_t i = 0; i < USP_MAX_INTERPS; i++) {
		const struct usp_cursor *bytes = &sample->captures[i].bytes;
		key = usp_hash_mix(key, sample->captures[i].result);
		if (usp_cursor_left(bytes))
			key = usp_hash_mix(key,
					   usp_hash_bytes(bytes->next, usp_cursor_left(bytes)));
	}
	// Never USP_NO_STACK.
	return key | 1;
}

static struct usp_debt *find_debt(struct usp_account *account, uint64_t key)
{
	usp_vector_each (debt, &account->debts)
		if (debt->key == key)
			return debt;
	return NULL;
}

static void pay(struct usp_account *account, struct usp_debt *debt, uint64_t end_ns)
{
	int64_t count = USP_MIN(debt->owed_ns / period_of(account), (int64_t)UINT32_MAX);
	if (count <= 0)
		return;
	struct usp_sample *sample = usp_sample_create(debt->sample);
	sample->count = count;
	sample->weight = count * period_of(account);
	sample->time_ns = end_ns - USP_MIN(end_ns, sample->weight);
	debt->owed_ns -= (int64_t)sample->weight;
	usp_pipeline_submit(account->context->pipeline, sample);
}

void usp_account_owe(struct usp_account *account, const struct usp_sample *sample,
		     enum usp_activity activity, int64_t span_ns, uint64_t end_ns)
{
	uint64_t key = usp_account_key(sample, activity);
	struct usp_debt *debt = find_debt(account, key);
	if (!debt) {
		struct usp_sample *copy =
			sample ? usp_sample_create(sample)
			       : usp_tracker_blank_sample(account->context->tracker, account->pid,
							  account->tid);
		if (!copy)
			return;
		copy->activity = activity;
		if (!sample && activity == USP_ACTIVITY_RUNNING)
			copy->gap = USP_GAP_NO_TICK;
		debt = usp_vector_add(&account->debts);
		*debt = (struct usp_debt){ .key = key, .sample = copy };
	}
	// The stop ends the wait, and that can be heard of before the stop's stack is.
	bool is_held = account->wants_stop && sample == account->wait;
	*(is_held ? &account->held_ns : &debt->owed_ns) += span_ns;
	pay(account, debt, end_ns);
}

// The rests of less than a period add up, and each whole one goes to the stack that completes it.
// So a stack's chance of one more sample is its rest, and the thread's total stays true.
static void pay_off(struct usp_account *account, struct usp_debt *debt, uint64_t end_ns)
{
	debt->owed_ns += account->rounding_ns;
	pay(account, debt, end_ns);
	account->rounding_ns = debt->owed_ns;
}

void usp_account_pay_runnable(struct usp_account *account, const struct usp_sample *running,
			      int64_t span_ns, uint64_t end_ns)
{
	if (!running) {
		usp_account_owe(account, NULL, USP_ACTIVITY_RUNNABLE, span_ns, end_ns);
		return;
	}
	// Hardly two running samples are the same, so no debt is kept for one.
	struct usp_sample model = *running;
	model.activity = USP_ACTIVITY_RUNNABLE;
	pay_off(account, &(struct usp_debt){ .sample = &model, .owed_ns = span_ns }, end_ns);
}

struct settlement {
	struct usp_account *account;
	enum usp_activity activity;
	uint64_t time_ns, end_ns;
};

// The order of the waits is lost, so on a timeline the stacks follow one another.
static void give(void *context, uint64_t key, int64_t span_ns)
{
	struct settlement *settlement = context;
	struct usp_account *account = settlement->account;
	struct usp_debt *debt = find_debt(account, key);
	settlement->time_ns = USP_MIN(settlement->time_ns + span_ns, settlement->end_ns);
	if (!debt) {
		usp_account_owe(account, NULL, settlement->activity, span_ns, settlement->time_ns);
		return;
	}
	debt->owed_ns += span_ns;
	pay(account, debt, settlement->time_ns);
}

static void settle_stratum(struct usp_account *account, size_t index, uint64_t now_ns)
{
	struct usp_stratum *stratum = &account->strata[index];
	struct settlement settlement = {
		.account = account,
		.activity = USP_ACTIVITY_WAITING,
		.time_ns = stratum->since_ns ? stratum->since_ns : now_ns,
		.end_ns = now_ns,
	};
	usp_stratum_settle(stratum, give, &settlement);
}

static void close_debts(struct usp_account *account, uint64_t now_ns)
{
	usp_vector_each (debt, &account->debts) {
		pay_off(account, debt, now_ns);
		usp_sample_destroy(debt->sample);
	}
	account->debts.count = 0;
}

void usp_account_settle(struct usp_account *account, uint64_t now_ns)
{
	bool is_full =
		account->debts.count >
		(usp_sample_bytes_in_use() > USP_SCARCE_BYTES ? MAX_DEBTS_IF_SCARCE : MAX_DEBTS);
	for (size_t i = 0; i < USP_STRATUM_COUNT; i++)
		if (usp_stratum_is_due(&account->strata[i], now_ns) ||
		    (is_full && account->strata[i].stacks.count))
			settle_stratum(account, i, now_ns);
	if (is_full)
		close_debts(account, now_ns);
}

void usp_account_flush(struct usp_account *account, uint64_t now_ns)
{
	release_held(account);
	for (size_t i = 0; i < USP_STRATUM_COUNT; i++)
		settle_stratum(account, i, now_ns);
	close_debts(account, now_ns);
}
