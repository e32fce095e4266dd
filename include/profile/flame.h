// The differential flame graph. A failed write shows in the stream's error flag.
#pragma once

#include "profile/profile.h"

struct usp_flame_diff {
	const struct usp_profile *before, *after;
	size_t before_value, after_value; // Which value type of each to compare.
	// The factor on BEFORE's values: 1 compares amounts, and the ratio of the totals, shares.
	double before_scale;
};

struct usp_error *usp_svg_write_diff(FILE *file, const struct usp_flame_diff *diff);
struct usp_error *usp_html_write_diff(FILE *file, const struct usp_flame_diff *diff);
