// What changed between two profiles, and whether sampling noise could explain it.
#pragma once

#include "profile/profile.h"

struct usp_change {
	double before, after; // In the unit of the weight column. `before` is scaled.
	double percent; // The difference, in percent of all of BEFORE.
	double sigmas; // The difference, in standard deviations of the sampling noise.
	bool significant;
};

struct usp_diff_row {
	char *label, *name; // These three as in struct usp_rank_row.
	const char *file;
	enum usp_language language;
	struct usp_change self, total;
	struct usp_change kernel; // The part of `self` that is in [kernel].
	struct usp_change net_self, net_kernel, net_total; // Beyond the diff's `drift`.
	double share_sigmas; // Of the change in its total's share.
	bool is_trunk; // Like main, it only calls and is in nearly every stack, so it says nothing.
};

struct usp_diff {
	// Copies with the same value types, in which one function has one name in both builds.
	struct usp_profile *before, *after;
	double before_scale; // 1, or what makes the two sums equal.
	double before_step, after_step; // The weight of one sample, or 0 if that is not known.
	double noise_percent; // About the largest change that may not be significant.
	bool noise_known; // If not, there are no counts of samples, and every change is
			  // significant.
	bool shares_changed; // Whether any function's share of its profile changed significantly.
	bool depends_on_speed; // Whether amounts of time are compared, and not shares or events.
	// The factor by which AFTER's machine would stretch BEFORE, by the readings; 0 without
	// them.
	double slowdown;
	double drift; // As much of that as the gate excuses, or 1.
	struct usp_change whole, net_whole;
	USP_VECTOR(struct usp_diff_row) rows; // The significant first, and the trunk last.
};

struct usp_diff_options {
	bool relative; // Compares shares and not amounts.
	double max_drift_percent; // No more than this is put down to the machine.
};

// Call usp_diff_deinit after a failure too.
struct usp_error *usp_diff_init(struct usp_diff *diff, const struct usp_profile *before,
				const struct usp_profile *after,
				const struct usp_diff_options *options);
void usp_diff_deinit(struct usp_diff *diff);

struct usp_regression {
	const struct usp_diff_row *row; // NULL for the whole profile.
	const struct usp_change *change;
	bool with_calls; // Whether the change is in the row's total.
};

// Whether anything grew significantly, and by more than `percent` of all of BEFORE. The result is
// the most telling such change: the largest in self, else the whole, else the largest in total.
// With `net`, it looks at the changes beyond the drift.
bool usp_diff_find_regression(const struct usp_diff *diff, double percent, bool net,
			      struct usp_regression *ret);
// The function on whose behalf time in [kernel] grew most beyond the drift, or NULL. It is the row
// of [kernel] if that time has no stack.
const struct usp_diff_row *usp_diff_kernel_culprit(const struct usp_diff *diff);
