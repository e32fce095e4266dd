// Makes each thread's time in the profile its time by the kernel's clocks. Context switches say how
// long it has run, and its CPU clock, read now and then, corrects that. Whatever the samples do not
// stand for becomes [unsampled]. It belongs to the tracker's thread.
#pragma once

#include "../source.h"
#include "order.h"

struct usp_ledger {
	const struct usp_source_context *context;
	struct usp_map threads;
	struct usp_map remainders; // Of threads that have ended, by the name of their process.
	struct usp_ids unread; // Threads that have run since their clocks were read.
	uint64_t lost, lost_until_ns, sweep_ns;
};

// Submits what is still owed.
void usp_ledger_deinit(struct usp_ledger *ledger);
// For a thread that has used CPU time before the recording.
void usp_ledger_adopt(struct usp_ledger *ledger, pid_t pid, pid_t tid);
// Takes happenings in time order. A sample stays the caller's, and may get another count, even 0.
void usp_ledger_take(struct usp_ledger *ledger, const struct usp_happening *happening);
// Appends readings of up to `max_count` clocks, which come back to it in their turn.
void usp_ledger_read_clocks(struct usp_ledger *ledger, size_t max_count,
			    struct usp_happenings *happenings);
// What is owed in the next moments is put down to lost samples.
void usp_ledger_note_loss(struct usp_ledger *ledger);
// Submits what is owed for the threads that have ended.
void usp_ledger_flush(struct usp_ledger *ledger);
