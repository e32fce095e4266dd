#include "top_table.h"

#include "profile/rank.h"

#define FADE 0.75
// In samples: a single one lasts for about ten refreshes.
#define FORGOTTEN 0.05

void usp_top_table_deinit(struct usp_top_table *table)
{
	usp_vector_each (row, &table->rows)
		free(row->label);
	free(table->rows.items);
	*table = (struct usp_top_table){ 0 };
}

static int compare_rows(const void *a, const void *b, void *order)
{
	const struct usp_top_row *left = a, *right = b;
	enum usp_top_order by = *(enum usp_top_order *)order;
	if (by == USP_TOP_BY_SELF && left->self != right->self)
		return USP_COMPARE(right->self, left->self);
	if (by != USP_TOP_BY_NAME && left->total != right->total)
		return USP_COMPARE(right->total, left->total);
	return strcmp(left->label, right->label);
}

void usp_top_table_sort(struct usp_top_table *table, enum usp_top_order order)
{
	if (table->rows.count)
		qsort_r(table->rows.items, table->rows.count, sizeof(*table->rows.items),
			compare_rows, &order);
}

// Joins rows of one name, and drops those that have faded away.
static void compact(struct usp_top_table *table)
{
	size_t kept = 0;
	usp_top_table_sort(table, USP_TOP_BY_NAME);
	usp_vector_each (row, &table->rows) {
		struct usp_top_row *last = kept ? &table->rows.items[kept - 1] : NULL;
		if (last && strcmp(last->label, row->label) == 0) {
			last->self += row->self;
			last->kernel += row->kernel;
			last->total += row->total;
		} else if (row->total >= FORGOTTEN) {
			table->rows.items[kept++] = *row;
			continue;
		}
		free(row->label);
	}
	table->rows.count = kept;
}

void usp_top_table_add(struct usp_top_table *table, const struct usp_profile *profile, bool by_line)
{
	usp_vector_each (row, &table->rows) {
		row->self *= FADE;
		row->kernel *= FADE;
		row->total *= FADE;
	}
	struct usp_ranking ranking;
	usp_ranking_init(&ranking, profile, &(struct usp_rank_options){ .by_line = by_line });
	usp_vector_each (row, &ranking.rows)
		*usp_vector_add(&table->rows) =
			(struct usp_top_row){ usp_strdup(row->label), row->language,
					      (double)row->self.count, (double)row->kernel.count,
					      (double)row->total.count };
	table->all = table->all * FADE + (double)ranking.all.count;
	table->has_kernel |= ranking.kernel.count != 0;
	usp_ranking_deinit(&ranking);
	compact(table);
}
