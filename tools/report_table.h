// The tables of `unspool report`.
#pragma once

#include "profile/rank.h"

struct usp_report_table {
	struct usp_rank_options rank;
	USP_VECTOR(const char *) group_keys;
	size_t top; // Rows to show in each table, or 0 for all.
	size_t profile_count;
};

void usp_report_print_text(const struct usp_report_table *table, const struct usp_profile *profile);
void usp_report_print_json(const struct usp_report_table *table, const struct usp_profile *profile);
