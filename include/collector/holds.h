// How the holds of a recording went, and why the default turned to stops.
#pragma once

#include "base/buffer.h"

#include <sys/types.h>

// What most likely keeps a reader from preempting a thread.
enum usp_hindrance {
	USP_HINDRANCE_OTHER,
	USP_HINDRANCE_SCHEDULER,
	USP_HINDRANCE_WEIGHT,
	USP_HINDRANCE_NICE,
	USP_HINDRANCE_CPUSET,
	USP_HINDRANCE_COUNT,
};

// Why a thread is not stopped although its holds fail.
enum usp_stop_refusal {
	USP_REFUSAL_NONE,
	USP_REFUSAL_PTRACE,
	USP_REFUSAL_NO_SIGNAL,
	USP_REFUSAL_CHILDREN,
	USP_REFUSAL_IGNORED_SIGNALS,
	USP_REFUSAL_LATE_SIGNAL,
	USP_REFUSAL_COUNT,
};

// In samples of user code.
struct usp_hold_counts {
	uint64_t tried, failed;
	uint64_t replaced[USP_HINDRANCE_COUNT]; // By stops.
	uint64_t unmended[USP_REFUSAL_COUNT];
};

// For a thread that a reader on its CPU, if there is one, fails to hold.
enum usp_hindrance usp_hindrance_find(pid_t pid, pid_t tid, bool has_reader);
const char *usp_hindrance_text(enum usp_hindrance hindrance);
// The summary's lines on the choice of hold. There are none if preemption has served.
void usp_hold_counts_append(const struct usp_hold_counts *counts, struct usp_buffer *text);
