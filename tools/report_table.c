#include "report_table.h"

#include "table.h"

#include <inttypes.h>

enum { UNEVEN_COUNT = 3 };

struct view {
	const struct usp_report_table *table;
	const struct usp_profile *profile;
	struct usp_ranking ranking;
	struct usp_grouping grouping;
	struct usp_amount all;
	bool has_samples; // Whether counts are counts of samples.
	bool has_both; // Whether weights are something else.
	bool has_kernel; // Whether any time is in [kernel].
};

static void view_init(struct view *view, const struct usp_report_table *table,
		      const struct usp_profile *profile)
{
	size_t column;
	*view = (struct view){ .table = table, .profile = profile };
	usp_ranking_init(&view->ranking, profile, &table->rank);
	if (table->group_keys.count)
		usp_grouping_init(&view->grouping, profile, table->group_keys.items,
				  table->group_keys.count);
	view->all = view->ranking.all;
	view->has_kernel = view->ranking.kernel.weight;
	view->has_samples = usp_profile_find_column(profile, "samples", &column);
	view->has_both = view->has_samples && column != usp_profile_weight_column(profile);
}

static void view_deinit(struct view *view)
{
	usp_ranking_deinit(&view->ranking);
	usp_grouping_deinit(&view->grouping);
}

static double percent(int64_t part, int64_t whole)
{
	return whole ? 100.0 * (double)part / (double)whole : 0;
}

static double times_mean(const struct view *view, const struct usp_group *group)
{
	return percent(group->amount.weight, view->all.weight) / 100 *
	       (double)view->grouping.groups.count;
}

static const struct usp_group *largest_group(const struct view *view)
{
	const struct usp_group *largest = view->grouping.groups.items;
	usp_vector_each (group, &view->grouping.groups) {
		if (group->amount.weight > largest->amount.weight)
			largest = group;
	}
	return largest;
}

static void print_amount(const struct view *view, int64_t weight, int64_t whole)
{
	char text[USP_VALUE_TEXT_SIZE];
	printf("%6.1f%% %10s", percent(weight, whole),
	       usp_value_text((double)weight, usp_weight_unit(view->profile), text));
}

static void print_summary(const struct view *view)
{
	const struct usp_profile *profile = view->profile;
	char text[USP_VALUE_TEXT_SIZE];
	printf("profiles %zu", view->table->profile_count);
	if (view->has_samples)
		printf(", samples %" PRId64, view->all.count);
	if (view->has_both || !view->has_samples)
		usp_print_styled(
			NULL, ", %s %s", usp_weight_name(profile),
			usp_value_text((double)view->all.weight, usp_weight_unit(profile), text));
	printf(", ");
	usp_print_summary(profile);
}

static void print_rows(const struct view *view)
{
	const struct usp_ranking *ranking = &view->ranking;
	usp_print_styled(USP_STYLE_BOLD, "%7s %10s%s%s  %7s %10s  %-8s  %s", "SELF%", "SELF",
			 view->has_both ? "   SAMPLES" : "", view->has_kernel ? "  KERNEL%" : "",
			 "TOTAL%", "TOTAL", "LANGUAGE",
			 view->table->rank.by_line ? "LINE" : "FUNCTION");
	putchar('\n');
	size_t count = usp_rows_to_show(ranking->rows.count, view->table->top);
	for (size_t i = 0; i < count && !ferror(stdout); i++) {
		const struct usp_rank_row *row = &ranking->rows.items[i];
		print_amount(view, row->self.weight, ranking->all.weight);
		if (view->has_both)
			printf(" %9" PRId64, row->self.count);
		if (view->has_kernel)
			printf(" %7.1f%%", percent(row->kernel.weight, ranking->all.weight));
		printf("  ");
		print_amount(view, row->total.weight, ranking->all.weight);
		usp_print_function(row->language, row->label);
	}
	usp_print_rows_left_out(ranking->rows.count, view->table->top);
}

static void print_groups(const struct view *view)
{
	usp_print_styled(USP_STYLE_BOLD, "%7s %10s%s  %7s  %s", "SHARE", "TOTAL",
			 view->has_both ? "   SAMPLES" : "", "OF MEAN", "GROUP");
	putchar('\n');
	usp_vector_each (group, &view->grouping.groups) {
		print_amount(view, group->amount.weight, view->all.weight);
		if (view->has_both)
			printf(" %9" PRId64, group->amount.count);
		usp_print_styled(NULL, "  %6.2fx  %s", times_mean(view, group), group->name);
		putchar('\n');
	}
	if (view->grouping.groups.count < 2)
		return;
	const struct usp_group *largest = largest_group(view);
	usp_print_styled(NULL, "imbalance: %s has %.2f times the mean", largest->name,
			 times_mean(view, largest));
	putchar('\n');
}

static void print_uneven(struct view *view)
{
	struct usp_spread spreads[UNEVEN_COUNT];
	size_t count =
		usp_grouping_most_uneven(&view->grouping, &view->ranking, spreads, UNEVEN_COUNT);
	for (size_t i = 0; i < count; i++) {
		const struct usp_spread *spread = &spreads[i];
		double weight = (double)spread->row.self.weight;
		char text[USP_VALUE_TEXT_SIZE];
		usp_print_styled(NULL, "uneven: %s has %s in %s, %.2f times its mean",
				 spread->row.label,
				 usp_value_text(weight, usp_weight_unit(view->profile), text),
				 spread->group->name, weight / spread->mean);
		putchar('\n');
	}
}

void usp_report_print_text(const struct usp_report_table *table, const struct usp_profile *profile)
{
	USP_CLEANUP(view_deinit) struct view view;
	view_init(&view, table, profile);
	print_summary(&view);
	if (!usp_profile_sample_count(profile))
		return;
	putchar('\n');
	if (!table->group_keys.count) {
		print_rows(&view);
		return;
	}
	print_groups(&view);
	print_uneven(&view);
	usp_vector_each (group, &view.grouping.groups) {
		usp_ranking_select(&view.ranking, group->samples.items, group->samples.count);
		putchar('\n');
		usp_print_styled(USP_STYLE_BOLD, "%s", group->name);
		putchar('\n');
		print_rows(&view);
	}
}

static void print_json_amount(const struct view *view, const char *weight_key,
			      const char *count_key, struct usp_amount amount)
{
	printf(", \"%s\": %" PRId64, weight_key, amount.weight);
	if (view->has_samples)
		printf(", \"%s\": %" PRId64, count_key, amount.count);
}

static void print_json_rows(const struct view *view)
{
	const struct usp_ranking *ranking = &view->ranking;
	size_t count = usp_rows_to_show(ranking->rows.count, view->table->top);
	printf(", \"%s\": [", view->table->rank.by_line ? "lines" : "functions");
	for (size_t i = 0; i < count && !ferror(stdout); i++) {
		const struct usp_rank_row *row = &ranking->rows.items[i];
		printf("%s\n  {", i ? "," : "");
		usp_print_json_text("name", row->name);
		printf(", ");
		usp_print_json_text("file", row->file);
		if (view->table->rank.by_line)
			printf(", \"line\": %u", row->line);
		printf(", \"language\": \"%s\"", usp_language_names[row->language]);
		print_json_amount(view, "self", "self_samples", row->self);
		print_json_amount(view, "total", "total_samples", row->total);
		if (view->has_kernel)
			print_json_amount(view, "kernel", "kernel_samples", row->kernel);
		printf(", \"self_percent\": %.4f, \"total_percent\": %.4f}",
		       percent(row->self.weight, ranking->all.weight),
		       percent(row->total.weight, ranking->all.weight));
	}
	printf("]");
}

static void print_json_group(struct view *view, const struct usp_group *group)
{
	struct usp_profile_sample sample =
		usp_profile_sample(view->profile, group->samples.items[0]);
	bool is_first = true;
	printf("\n {\"labels\": {");
	usp_vector_each (key, &view->table->group_keys) {
		const char *value = usp_profile_label(view->profile, &sample, *key);
		if (!value)
			continue;
		fputs(is_first ? "" : ", ", stdout);
		usp_print_json_text(*key, value);
		is_first = false;
	}
	printf("}");
	print_json_amount(view, "total", "samples", group->amount);
	printf(", \"percent\": %.4f, \"times_mean\": %.4f",
	       percent(group->amount.weight, view->all.weight), times_mean(view, group));
	usp_ranking_select(&view->ranking, group->samples.items, group->samples.count);
	print_json_rows(view);
	printf("}");
}

void usp_report_print_json(const struct usp_report_table *table, const struct usp_profile *profile)
{
	USP_CLEANUP(view_deinit) struct view view;
	view_init(&view, table, profile);
	printf("{\"profiles\": %zu, ", table->profile_count);
	usp_print_json_type(profile);
	print_json_amount(&view, "total", "samples", view.all);
	printf(", ");
	usp_print_json_counts(profile);
	print_json_rows(&view);
	if (table->group_keys.count) {
		printf(",\n\"groups\": [");
		usp_vector_each (group, &view.grouping.groups) {
			fputs(group == view.grouping.groups.items ? "" : ",", stdout);
			print_json_group(&view, group);
		}
		printf("]");
	}
	printf("}\n");
}
