// The functions that `unspool top` shows. Each refresh fades the earlier ones, so the table follows
// the process, and what it has stopped doing drops out.
#pragma once

#include "profile/profile.h"

struct usp_top_row {
	char *label;
	enum usp_language language;
	double self, kernel, total; // `self` includes `kernel`, the time in [kernel] on its behalf.
};

enum usp_top_order {
	USP_TOP_BY_SELF,
	USP_TOP_BY_TOTAL,
	USP_TOP_BY_NAME,
};

// Zeroed storage is an empty one.
struct usp_top_table {
	USP_VECTOR(struct usp_top_row) rows;
	double all;
	bool has_kernel;
};

// Leaves it empty.
void usp_top_table_deinit(struct usp_top_table *table);
void usp_top_table_add(struct usp_top_table *table, const struct usp_profile *profile,
		       bool by_line);
void usp_top_table_sort(struct usp_top_table *table, enum usp_top_order order);
