// --hold=ptrace: a sample whose hold failed is replaced by one of the same thread, stopped while it
// runs. All others need no stop, and so can interrupt no system call.
// It belongs to the tracker's thread.
#pragma once

#include "../ptrace/inspector.h"
#include "../source.h"

struct usp_retakes {
	const struct usp_source_context *context;
	struct usp_inspector *inspector;

	struct usp_map threads; // Those with samples to replace.
	struct usp_map transferring; // Those whose long transfer a stop has met. It is the last.
};

// Submits the samples that were not replaced.
void usp_retakes_deinit(struct usp_retakes *retakes);
// Takes over a sample that has its plan, and submits it or its replacement.
void usp_retakes_submit(struct usp_retakes *retakes, struct usp_sample *sample);
// Interrupts the threads that owe a sample and are running. Returns whether any still owes one.
bool usp_retakes_pursue(struct usp_retakes *retakes);
void usp_retakes_forget(struct usp_retakes *retakes, pid_t tid);
// Tells of a stop. The sample may be NULL, and stays the caller's.
void usp_retakes_take_stop(struct usp_retakes *retakes, const struct usp_report *report,
			   const struct usp_sample *sample);
