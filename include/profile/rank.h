// Functions or lines ranked by their share of a profile, and samples grouped by label.
#pragma once

#include "profile/profile.h"

// A weight is a value from usp_profile_weight_column, and a count one from
// usp_profile_count_column.
struct usp_amount {
	int64_t weight, count;
};

struct usp_rank_row {
	const char *label; // As folded output shows the frame, unescaped: "Cart.total (shop.py)".
	const char *name, *file; // The file may be "".
	uint32_t line; // 0 in a ranking of functions.
	enum usp_language language;
	struct usp_amount self; // As the leaf, and its `kernel`.
	struct usp_amount total; // Anywhere in the stack, once for each sample.
	// Time in [kernel] on its behalf: it is the innermost interpreted function of the stack, or
	// else the innermost native one outside the system's libraries. The row of [kernel] has
	// what no function accounts for.
	struct usp_amount kernel;
};

struct usp_rank_options {
	bool by_line;
	bool sort_by_total; // Or else by self.
};

// It borrows the profile, which must not change meanwhile.
struct usp_ranking {
	USP_VECTOR(struct usp_rank_row)
	rows; // The heaviest first. A marker is in it only as a leaf.
	struct usp_amount all, kernel; // The latter is all that is in [kernel].
	struct usp_rank_index *index;
};

void usp_ranking_init(struct usp_ranking *ranking, const struct usp_profile *profile,
		      const struct usp_rank_options *options);
void usp_ranking_deinit(struct usp_ranking *ranking);
// Ranks anew, over these samples only.
void usp_ranking_select(struct usp_ranking *ranking, const uint32_t *samples, size_t count);

struct usp_group {
	char *name; // From usp_group_name.
	USP_VECTOR(uint32_t) samples;
	struct usp_amount amount;
};

struct usp_grouping {
	USP_VECTOR(struct usp_group) groups; // By name, with numbers in numeric order.
};

void usp_grouping_init(struct usp_grouping *grouping, const struct usp_profile *profile,
		       const char *const *keys, size_t key_count);
void usp_grouping_deinit(struct usp_grouping *grouping);

// How a function's self weight is spread over groups.
struct usp_spread {
	struct usp_rank_row row; // In the group where it weighs most.
	const struct usp_group *group; // That group.
	double mean;
};

// Fills `ret` with the functions whose largest weight is furthest above their mean, and returns
// their number. Ranks that spin while they wait have equal sums, so only this tells them apart.
// It leaves the ranking at the last group's selection.
size_t usp_grouping_most_uneven(const struct usp_grouping *grouping, struct usp_ranking *ranking,
				struct usp_spread *ret, size_t max_count);
// Appends "host=a rank=1". A label that the sample lacks has the value "(none)".
void usp_group_name(const struct usp_profile *profile, const struct usp_profile_sample *sample,
		    const char *const *keys, size_t key_count, struct usp_buffer *name);

// Writes a value for people: "1.25 s", "3.50 MiB", "1200".
#define USP_VALUE_TEXT_SIZE 32
const char *usp_value_text(double value, const char *unit, char text[USP_VALUE_TEXT_SIZE]);
