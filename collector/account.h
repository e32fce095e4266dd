// One thread's time off the CPU, for --wall. Time is owed to the stack that it was spent in, or
// lies in a stratum until the reads tell which that was. Each stack is paid in whole periods.
// It belongs to the tracker's thread.
#pragma once

#include "source.h"
#include "strata.h"

// The samples that are kept count against the bound on the queues. Above this, few are.
enum { USP_SCARCE_BYTES = 16 << 20 };

struct usp_debt {
	uint64_t key;
	struct usp_sample *sample;
	int64_t owed_ns;
};

struct usp_account {
	const struct usp_source_context *context;
	pid_t pid, tid;
	struct usp_stratum strata[USP_STRATUM_COUNT];
	USP_VECTOR(struct usp_debt) debts;
	int64_t rounding_ns; // What the debts that were closed have left over.

	struct usp_sample *wait; // The last wait that was read, or NULL.
	uint64_t wait_key;
	bool wants_stop; // A better stack for it will come with a stop that has been asked for.
	int64_t held_ns; // Its time, until then.
	uint64_t next_stop_ns;
};

void usp_account_init(struct usp_account *account, const struct usp_source_context *context,
		      pid_t pid, pid_t tid);
// Submits what is still owed first.
void usp_account_deinit(struct usp_account *account);

// Reads the thread's wait into `wait`. False if it is in none, or left it during the read.
bool usp_account_read_wait(struct usp_account *account, struct usp_inspector *inspector);
// Tells of the stop that `wants_stop` awaits. The sample may be NULL, and stays the caller's.
void usp_account_take_stop(struct usp_account *account, const struct usp_sample *sample);

// The key by which the stack of an inspector's sample is known in the strata.
uint64_t usp_account_key(const struct usp_sample *sample, enum usp_activity activity);
// Owes time up to `end_ns`, which may be none, to the stack of a sample that stays the caller's.
// That is also due before its key goes into a stratum. With NULL, the time has no stack.
void usp_account_owe(struct usp_account *account, const struct usp_sample *sample,
		     enum usp_activity activity, int64_t span_ns, uint64_t end_ns);
// Pays for time up to `end_ns` in which the thread waited for a CPU, where the sample shows it
// running. The sample stays the caller's, and may be NULL.
void usp_account_pay_runnable(struct usp_account *account, const struct usp_sample *running,
			      int64_t span_ns, uint64_t end_ns);
// Shares out the strata that are due.
void usp_account_settle(struct usp_account *account, uint64_t now_ns);
// Shares out all of them, and submits all that is owed.
void usp_account_flush(struct usp_account *account, uint64_t now_ns);
