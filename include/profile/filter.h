// Choosing the samples, frames, labels and values of a profile.
#pragma once

#include "profile/profile.h"

#include <regex.h>

struct usp_name_pattern {
	const char *text; // A function matches too if this is its name, or its row in a table.
	regex_t *regex;
};

struct usp_label_condition {
	const char *key, *value; // The value may be a shell pattern.
	bool negated;
};

// Zeroed storage keeps everything. It borrows its texts. Several threads may apply one at once.
struct usp_filter {
	// A sample stays if it passes every negated rule, and for each key one of the others.
	USP_VECTOR(struct usp_label_condition) rules;
	// A sample stays if a frame matches any of `focus`, and none matches any of `ignore`.
	USP_VECTOR(struct usp_name_pattern) focus, ignore;
	// One bit for each language whose frames stay, or 0 for all. A sample without any becomes
	// [native code]. Markers always stay.
	unsigned languages;
	const char *sample_type; // The only one to keep, or NULL.
	// The keys of the labels to drop, or, with `keeps_listed`, of the only ones to keep.
	USP_VECTOR(const char *) label_keys;
	bool keeps_listed;
	// If there are any, each stack gets its group's name as its first frame under root markers.
	const char *const *group_keys;
	size_t group_key_count;
};

void usp_filter_deinit(struct usp_filter *filter);
// `text` is an extended regular expression.
struct usp_error *usp_filter_add_pattern(struct usp_filter *filter, const char *text, bool ignore);
// Whether it can leave samples out.
bool usp_filter_selects(const struct usp_filter *filter);
// Replaces the profile by a filtered one, with its timeline. After a failure it is as it was.
struct usp_error *usp_filter_apply(const struct usp_filter *filter, struct usp_profile **profile);
