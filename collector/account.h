// One thread's time off the CPU, for --wall. Time is owed until a stack is known for it, and is
// then paid in whole periods. A wait is read only if a tick of the sampler falls in it, so the
// stacks that get paid are a fair sample of all.
#pragma once

#include "source.h"

struct usp_account {
	pid_t pid, tid;
	int64_t waiting_ns, runnable_ns; // Owed.
	struct usp_sample *wait; // The last wait that was read, or NULL.
	bool is_read; // That is the wait that goes on.
	bool wants_stop; // Its stack will come with a stop that has been asked for.
};

// Submits what is still owed, and releases the account.
void usp_account_close(struct usp_account *account, const struct usp_source_context *context);
// Takes over `sample`, which may be NULL.
void usp_account_set_wait(struct usp_account *account, struct usp_sample *sample);
// Reads the thread's wait, if it is still in one.
void usp_account_read_wait(struct usp_account *account, struct usp_inspector *inspector);
// Pays for a wait that lasted until `end_ns`. Without `was_read`, the time stays owed for a while.
void usp_account_pay_wait(struct usp_account *account, const struct usp_source_context *context,
			  bool was_read, uint64_t end_ns);
void usp_account_add_runnable(struct usp_account *account, const struct usp_source_context *context,
			      int64_t span_ns, uint64_t end_ns);
// A preempted thread shows no stack, but it stands where it runs: a running sample pays for it.
void usp_account_pay_runnable(struct usp_account *account, const struct usp_source_context *context,
			      const struct usp_sample *running);
