// Adding profiles up. A merge of merges equals one merge of the same profiles in the same order.
#pragma once

#include "base/map.h"
#include "profile/profile.h"

// Zeroed storage is an empty one.
struct usp_merge {
	struct usp_profile *profile; // The sum, or NULL before the first. It has no timeline.

	struct usp_intern files; // What tells one mapped file from another; an id is a mapping's.
	struct usp_map comments;
	int64_t total; // The largest sum of the magnitudes in one column, or more.
};

void usp_merge_deinit(struct usp_merge *merge);
// Refuses a profile that measures something else, and then leaves the sum as it was.
// A file that was mapped at several addresses keeps the first; an address outside any is dropped.
struct usp_error *usp_merge_add(struct usp_merge *merge, const struct usp_profile *profile);

// Leaves both profiles with the same value types, or refuses as usp_merge_add would.
struct usp_error *usp_profiles_align(struct usp_profile *first, struct usp_profile *second);

struct usp_batch {
	const char *const *names; // For messages.
	size_t count;
	unsigned jobs;
	// Called once for each index, from any thread. It may give NULL, to pass that input by.
	struct usp_error *(*load)(void *context, size_t index, struct usp_profile **ret);
	void *context;
};

// Loads in parallel and adds up in order, so the result does not depend on `jobs`. A batch of one
// comes back as it was loaded. The result is NULL if every input was passed by.
struct usp_error *usp_batch_merge(const struct usp_batch *batch, struct usp_profile **ret);
