// A profile's counts in words. Every command and every graph shows these same lines.
#pragma once

#include "profile/profile.h"

enum { USP_SHARES_TEXT_SIZE = 80 };

// Reasons come from files, so whoever shows a line escapes it.
struct usp_summary {
	char shares[USP_SHARES_TEXT_SIZE]; // "whole 99.0%, verified 97.9%, lost 0"
	// The times, the running samples' own share, and then the causes that are worth a line.
	USP_VECTOR(char *) lines;
	size_t first_cause;
};

// With `timed`, the first line always gives the times.
void usp_summary_init(struct usp_summary *summary, const struct usp_counts *counts, bool timed);
// It leaves out the times where the profile says nothing of the kernel or of the clocks.
void usp_summary_init_profile(struct usp_summary *summary, const struct usp_profile *profile);
void usp_summary_deinit(struct usp_summary *summary);
// Appends the lines, indented and safe for a terminal.
void usp_summary_append_lines(const struct usp_summary *summary, struct usp_buffer *text);

// The share of `all` that is not `flawed`, rounded down to a tenth so that 100.0% means all.
double usp_percent_without(uint64_t flawed, uint64_t all);
