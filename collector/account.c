#include "account.h"

#include "base/clock.h"

// More than this is owed only if the waits are too short to be read, or may not be.
#define MAX_OWED_NS USP_SECOND
enum { MAX_CLOSING_PERIODS = 16 };

static void pay(const struct usp_source_context *context, const struct usp_sample *model,
		enum usp_activity activity, int64_t *owed_ns, uint64_t end_ns)
{
	int64_t period_ns = (int64_t)context->options->profile.period;
	// Rounded to the nearest, so that the debt left over is 0 on average.
	int64_t count = USP_MIN((*owed_ns + period_ns / 2) / period_ns, (int64_t)UINT32_MAX);
	if (count <= 0)
		return;
	struct usp_sample *sample = usp_sample_create(model);
	sample->activity = activity;
	sample->count = count;
	sample->weight = count * period_ns;
	sample->time_ns = end_ns - USP_MIN(end_ns, sample->weight);
	*owed_ns -= count * period_ns;
	usp_pipeline_submit(context->pipeline, sample);
}

static void pay_blindly(struct usp_account *account, const struct usp_source_context *context,
			enum usp_activity activity, uint64_t end_ns)
{
	struct usp_sample *blank =
		usp_tracker_blank_sample(context->tracker, account->pid, account->tid);
	if (blank)
		pay(context, blank, activity,
		    activity == USP_ACTIVITY_WAITING ? &account->waiting_ns : &account->runnable_ns,
		    end_ns);
	usp_sample_destroy(blank);
}

void usp_account_close(struct usp_account *account, const struct usp_source_context *context)
{
	uint64_t now_ns = usp_now_ns();
	int64_t small_ns = MAX_CLOSING_PERIODS * (int64_t)context->options->profile.period;
	if (account->wait && account->waiting_ns <= small_ns)
		usp_account_pay_wait(account, context, true, now_ns);
	else
		pay_blindly(account, context, USP_ACTIVITY_WAITING, now_ns);
	if (account->runnable_ns > small_ns)
		pay_blindly(account, context, USP_ACTIVITY_RUNNABLE, now_ns);
	usp_account_set_wait(account, NULL);
}

void usp_account_set_wait(struct usp_account *account, struct usp_sample *sample)
{
	usp_sample_destroy(account->wait);
	account->wait = sample;
}

void usp_account_read_wait(struct usp_account *account, struct usp_inspector *inspector)
{
	bool wants_stop;
	struct usp_sample *sample =
		usp_inspect_blocked(inspector, account->pid, account->tid, &wants_stop);
	if (!sample)
		return;
	// If the stop never comes, as in an uninterruptible sleep, this much is known.
	usp_account_set_wait(account, sample);
	account->wants_stop =
		wants_stop && usp_inspector_interrupt(inspector, account->pid, account->tid);
	account->is_read = !account->wants_stop;
}

void usp_account_pay_wait(struct usp_account *account, const struct usp_source_context *context,
			  bool was_read, uint64_t end_ns)
{
	if (was_read)
		pay(context, account->wait, USP_ACTIVITY_WAITING, &account->waiting_ns, end_ns);
	else if (account->waiting_ns > (int64_t)MAX_OWED_NS)
		pay_blindly(account, context, USP_ACTIVITY_WAITING, end_ns);
}

void usp_account_add_runnable(struct usp_account *account, const struct usp_source_context *context,
			      int64_t span_ns, uint64_t end_ns)
{
	// A thread that runs only in the kernel may give no sample at all.
	if (account->runnable_ns > (int64_t)MAX_OWED_NS)
		pay_blindly(account, context, USP_ACTIVITY_RUNNABLE, end_ns);
	account->runnable_ns += span_ns;
}

void usp_account_pay_runnable(struct usp_account *account, const struct usp_source_context *context,
			      const struct usp_sample *running)
{
	pay(context, running, USP_ACTIVITY_RUNNABLE, &account->runnable_ns, running->time_ns);
}
