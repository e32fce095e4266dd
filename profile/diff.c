// The number of samples in a function is taken as a Poisson count. docs/diff.md has the reasoning.
#include "profile/diff.h"

#include "match.h"
#include "profile/merge.h"
#include "profile/rank.h"

#include <math.h>

// The chance that noise alone makes any function of a diff significant; the same for the whole.
#define FALSE_ALARM_CHANCE 0.01
// With fewer samples in both profiles together, no function can be significant.
#define MIN_TESTED_COUNT 7

struct side {
	struct usp_amount all;
	double step; // The weight of one sample, or 0 if that is not known.
};

struct pair {
	struct usp_amount before, after;
};

struct pairs {
	struct pair self, total;
};

struct comparison {
	struct side before, after;
	double sigmas_needed;
};

// Where samples differ in weight, the heavy ones make most of the noise, so they count for more.
static double sample_step(const struct usp_profile *profile)
{
	size_t weight_column = usp_profile_weight_column(profile), count_column;
	struct usp_value_type type = profile->value_types.items[weight_column];
	if (!usp_profile_find_column(profile, "samples", &count_column)) {
		bool has_period = type.name == profile->period_type.name &&
				  type.unit == profile->period_type.unit;
		return has_period ? (double)profile->period : 0;
	}
	double squares = 0, sum = 0;
	for (uint32_t id = 0; id < usp_profile_sample_count(profile); id++) {
		const int64_t *values = usp_profile_sample(profile, id).values;
		double weight = (double)values[weight_column];
		if (values[count_column] > 0 && weight > 0) {
			squares += weight * weight / (double)values[count_column];
			sum += weight;
		}
	}
	return sum ? squares / sum : 0;
}

// Bonferroni's correction: among many functions, some would pass a test for one by chance.
static double sigmas_needed(size_t test_count)
{
	double sigmas = 2;
	while (erfc(sigmas / M_SQRT2) * (double)test_count > FALSE_ALARM_CHANCE)
		sigmas += 1.0 / 128;
	return sigmas;
}

static double share_scale(const struct comparison *comparison)
{
	return (double)comparison->after.all.weight / (double)comparison->before.all.weight;
}

static struct usp_change compare(const struct comparison *comparison, struct pair pair,
				 bool relative)
{
	double scale = relative ? share_scale(comparison) : 1;
	double all = (double)comparison->before.all.weight * scale;
	struct usp_change change = { .before = (double)pair.before.weight * scale,
				     .after = (double)pair.after.weight };
	// Scaling leaves rounding errors.
	if (fabs(change.after - change.before) < fabs(change.after) * 1e-12)
		change.before = change.after;
	double difference = change.after - change.before;
	change.percent = 100 * difference / all;
	double before_step = comparison->before.step * scale, after_step = comparison->after.step;
	if (!before_step || !after_step) {
		change.significant = difference != 0;
		return change;
	}
	// If nothing changed, both measure this one amount, each with the precision of its rate.
	double steps = before_step + after_step;
	double pooled = (change.before * after_step + change.after * before_step) / steps;
	double variance = pooled * steps * (relative ? 1 - pooled / all : 1);
	change.sigmas = variance > 0 ? difference / sqrt(variance) : 0;
	change.significant = fabs(change.sigmas) >= comparison->sigmas_needed;
	return change;
}

struct join {
	struct usp_intern keys; // An id is an index into `pairs`, and into the diff's rows.
	USP_VECTOR(struct pairs) pairs;
};

static void join_deinit(struct join *join)
{
	usp_intern_deinit(&join->keys);
	free(join->pairs.items);
}

static struct side join_side(struct join *join, struct usp_diff *diff,
			     const struct usp_profile *profile)
{
	USP_CLEANUP(usp_ranking_deinit) struct usp_ranking ranking;
	usp_ranking_init(&ranking, profile, &(struct usp_rank_options){ 0 });
	usp_vector_each (row, &ranking.rows) {
		USP_CLEANUP(usp_freep) char *key = usp_format("%d %s", row->language, row->label);
		uint32_t id = usp_intern_add_text(&join->keys, key);
		if (id >= join->pairs.count) {
			*usp_vector_add(&join->pairs) = (struct pairs){ 0 };
			*usp_vector_add(&diff->rows) =
				(struct usp_diff_row){ .label = usp_strdup(row->label),
						       .language = row->language };
		}
		struct pairs *pairs = &join->pairs.items[id];
		*(profile == diff->before ? &pairs->self.before : &pairs->self.after) = row->self;
		*(profile == diff->before ? &pairs->total.before : &pairs->total.after) =
			row->total;
	}
	return (struct side){ ranking.all, sample_step(profile) };
}

static size_t count_tests(const struct join *join)
{
	size_t count = 0;
	usp_vector_each (pairs, &join->pairs) {
		struct pair self = pairs->self, total = pairs->total;
		count += self.before.count + self.after.count >= MIN_TESTED_COUNT;
		count += total.before.count + total.after.count >= MIN_TESTED_COUNT &&
			 memcmp(&self, &total, sizeof(self)) != 0;
	}
	return USP_MAX(count, 1);
}

static int compare_rows(const void *left, const void *right)
{
	const struct usp_diff_row *a = left, *b = right;
	int order = b->self.significant - a->self.significant;
	if (!order)
		order = b->total.significant - a->total.significant;
	if (!order)
		order = USP_COMPARE(fabs(b->self.percent), fabs(a->self.percent));
	if (!order)
		order = USP_COMPARE(fabs(b->total.percent), fabs(a->total.percent));
	return order ? order : strcmp(a->label, b->label);
}

struct usp_error *usp_diff_init(struct usp_diff *diff, const struct usp_profile *before,
				const struct usp_profile *after, bool relative)
{
	*diff = (struct usp_diff){ 0 };
	if (!usp_profile_sample_count(before) || !usp_profile_sample_count(after))
		return usp_error_format("the %s has no samples",
					usp_profile_sample_count(before) ? "latter" : "former");
	usp_match_builds(before, after, &diff->before, &diff->after);
	struct usp_error *error = usp_profiles_align(diff->before, diff->after);
	if (error)
		return error;

	USP_CLEANUP(join_deinit) struct join join = { 0 };
	struct comparison comparison = { .sigmas_needed = sigmas_needed(1) };
	comparison.before = join_side(&join, diff, diff->before);
	comparison.after = join_side(&join, diff, diff->after);
	if (comparison.before.all.weight <= 0 || comparison.after.all.weight <= 0)
		return usp_error_format("the values of one add up to nothing");
	diff->before_scale = relative ? share_scale(&comparison) : 1;
	double steps = comparison.before.step * diff->before_scale + comparison.after.step;
	diff->noise_percent =
		100 * comparison.sigmas_needed * sqrt(steps / (double)comparison.after.all.weight);
	diff->noise_known = comparison.before.step && comparison.after.step;
	diff->whole =
		compare(&comparison, (struct pair){ comparison.before.all, comparison.after.all },
			relative);

	comparison.sigmas_needed = sigmas_needed(count_tests(&join));
	for (size_t i = 0; i < join.pairs.count; i++) {
		const struct pairs *pairs = &join.pairs.items[i];
		diff->rows.items[i].self = compare(&comparison, pairs->self, relative);
		diff->rows.items[i].total = compare(&comparison, pairs->total, relative);
		diff->shares_changed |= compare(&comparison, pairs->self, true).significant ||
					compare(&comparison, pairs->total, true).significant;
	}
	if (diff->rows.count)
		qsort(diff->rows.items, diff->rows.count, sizeof(*diff->rows.items), compare_rows);
	return NULL;
}

void usp_diff_deinit(struct usp_diff *diff)
{
	usp_profile_destroy(diff->before);
	usp_profile_destroy(diff->after);
	usp_vector_each (row, &diff->rows)
		free(row->label);
	free(diff->rows.items);
}

static void consider(struct usp_regression *worst, const struct usp_diff_row *row,
		     const struct usp_change *change, double percent)
{
	if (change->significant && change->percent > percent &&
	    (!worst->change || change->percent > worst->change->percent))
		*worst = (struct usp_regression){ row, change };
}

bool usp_diff_find_regression(const struct usp_diff *diff, double percent,
			      struct usp_regression *ret)
{
	*ret = (struct usp_regression){ 0 };
	usp_vector_each (row, &diff->rows)
		consider(ret, row, &row->self, percent);
	if (!ret->change)
		consider(ret, NULL, &diff->whole, percent);
	if (ret->change)
		return true;
	usp_vector_each (row, &diff->rows) {
		// A new caller of old code, as after a renaming, is no regression by its total.
		if (row->total.before)
			consider(ret, row, &row->total, percent);
	}
	return ret->change;
}
