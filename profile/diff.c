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
// Shares that are closer than this are taken as equal.
#define SHARE_TOLERANCE 0.01
// Folded stacks that all count this much hold periods, as stackcollapse-perf writes, not samples.
#define MIN_FOLDED_PERIOD 50000
#define MIN_STACKS_OF_UNEVEN_PERIOD 20
#define MIN_STACKS_OF_EVEN_PERIOD 4

enum when {
	BEFORE,
	AFTER,
};

// What BEFORE is scaled to.
enum basis {
	AMOUNTS,
	NET_AMOUNTS, // AFTER's machine.
	SHARES, // AFTER's sum.
};

// A function's weight, as the leaf or anywhere, in both profiles.
struct pair {
	double all[2], verified[2];
	int64_t count; // Of samples, in both together.
};

struct pairs {
	struct pair self, total, kernel;
};

struct comparison {
	struct pair whole;
	double step[2]; // The weight of one sample, or 0 if that is not known.
	double scales[SHARES + 1]; // By basis.
	double sigmas_needed;
};

static int compare_counts(const void *left, const void *right)
{
	return USP_COMPARE(*(const int64_t *)left, *(const int64_t *)right);
}

// Nearly every profile has stacks of a single sample, and those show the period. Perf starts an
// event whose period varies with tiny ones, so the smallest tenth is passed by.
static double folded_step(const struct usp_profile *profile)
{
	size_t count = profile->values.count;
	USP_CLEANUP(usp_freep) int64_t *sorted = usp_resize(NULL, count, sizeof(*sorted));
	memcpy(sorted, profile->values.items, count * sizeof(*sorted));
	qsort(sorted, count, sizeof(*sorted), compare_counts);
	int64_t period = sorted[count < MIN_STACKS_OF_UNEVEN_PERIOD ? 0 : count / 10];
	if (period < MIN_FOLDED_PERIOD || count < MIN_STACKS_OF_EVEN_PERIOD)
		return 1;
	for (size_t i = 0; count < MIN_STACKS_OF_UNEVEN_PERIOD && i < count; i++) {
		if (sorted[i] % period)
			return 1;
	}
	usp_notice("the folded counts look like periods, not samples, so the noise is estimated");
	return (double)period;
}

// Where samples differ in weight, the heavy ones make most of the noise, so they count for more.
static double sample_step(const struct usp_profile *profile)
{
	size_t weight_column = usp_profile_weight_column(profile), count_column;
	if (!usp_profile_find_column(profile, "samples", &count_column))
		return (double)usp_profile_sample_weight(profile);
	if (profile->value_types.count == 1 && !profile->period)
		return folded_step(profile);
	double squares = 0, sum = 0;
	for (uint32_t id = 0; id < usp_profile_sample_count(profile); id++) {
		const int64_t *values = usp_profile_sample(profile, id).values;
		double weight = (double)values[weight_column];
		if (values[count_column] > 0 && weight > 0) {
			squares += weight * weight / (double)values[count_column];
			sum += weight;
		}
	}
	const struct usp_counts *counts = &profile->counts;
	const double per_tick = 1 + (double)counts->repeats / (double)USP_MAX(counts->samples, 1);
	return sum ? per_tick * squares / sum : 0;
}

// Bonferroni's correction: among many functions, some would pass a test for one by chance.
static double sigmas_needed(size_t test_count)
{
	double sigmas = 2;
	while (erfc(sigmas / M_SQRT2) * (double)test_count > FALSE_ALARM_CHANCE)
		sigmas += 1.0 / 128;
	return sigmas;
}

// Compares two weights, each multiplied by its scale.
static struct usp_change measure(const struct comparison *comparison, const double weights[2],
				 const double scales[2], enum basis basis)
{
	double common_scale = comparison->scales[basis];
	double before_scale = scales[BEFORE] * common_scale;
	double all = comparison->whole.all[BEFORE] * common_scale;
	struct usp_change change = { .before = weights[BEFORE] * before_scale,
				     .after = weights[AFTER] * scales[AFTER] };
	// Scaling leaves rounding errors.
	if (fabs(change.after - change.before) < fabs(change.after) * 1e-12)
		change.before = change.after;
	double difference = change.after - change.before;
	change.percent = 100 * difference / all;
	double before_step = comparison->step[BEFORE] * before_scale;
	double after_step = comparison->step[AFTER] * scales[AFTER];
	if (!before_step || !after_step) {
		change.significant = difference != 0;
		return change;
	}
	// If nothing changed, both measure this one amount, each with the precision of its rate.
	double steps = before_step + after_step;
	double pooled = (change.before * after_step + change.after * before_step) / steps;
	double variance = pooled * steps * (basis == SHARES ? 1 - pooled / all : 1);
	change.sigmas = variance > 0 ? difference / sqrt(variance) : 0;
	change.significant = fabs(change.sigmas) >= comparison->sigmas_needed;
	return change;
}

static const double unscaled[2] = { 1, 1 };

// A sample that is unverified or unsampled lacks frames, so a change in how many there are moves
// weight between functions. A real change also shows in the verified samples alone.
static struct usp_change compare(const struct comparison *comparison, const struct pair *pair,
				 enum basis basis)
{
	struct usp_change change = measure(comparison, pair->all, unscaled, basis);
	double before = comparison->whole.verified[BEFORE] / comparison->whole.all[BEFORE];
	double after = comparison->whole.verified[AFTER] / comparison->whole.all[AFTER];
	if (before <= 0 || after <= 0 || fabs(after - before) < SHARE_TOLERANCE)
		return change;
	struct usp_change verified =
		measure(comparison, pair->verified, (double[]){ 1 / before, 1 / after }, basis);
	change.significant &= verified.significant && verified.percent * change.percent > 0;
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

static struct pairs *join_row(struct join *join, struct usp_diff *diff,
			      const struct usp_rank_row *row)
{
	USP_CLEANUP(usp_freep) char *key = usp_format("%d %s", row->language, row->label);
	uint32_t id = usp_intern_add_text(&join->keys, key);
	if (id >= join->pairs.count) {
		*usp_vector_add(&join->pairs) = (struct pairs){ 0 };
		*usp_vector_add(&diff->rows) =
			(struct usp_diff_row){ .label = usp_strdup(row->label),
					       .name = usp_strdup(row->name),
					       .file = row->file,
					       .language = row->language };
	}
	return &join->pairs.items[id];
}

static bool lacks_frames(const struct usp_profile *profile, const struct usp_profile_sample *sample)
{
	const struct usp_function *leaf = usp_profile_leaf(profile, sample);
	if (!leaf)
		return false;
	if (usp_function_is_marker(profile, leaf, USP_KERNEL) && sample->depth > 1) {
		const struct usp_profile_sample caller = { .locations = sample->locations + 1,
							   .depth = 1 };
		if (usp_profile_has_marker(profile, &caller, USP_TRUNCATED))
			return true;
	}
	return usp_function_is_marker(profile, leaf, USP_UNSAMPLED) ||
	       usp_profile_has_marker(profile, sample, USP_UNVERIFIED);
}

static void select_verified(struct usp_ranking *ranking, const struct usp_profile *profile)
{
	USP_CLEANUP(usp_freep)
	uint32_t *ids = usp_zalloc(usp_profile_sample_count(profile), sizeof(*ids));
	size_t count = 0;
	for (uint32_t id = 0; id < usp_profile_sample_count(profile); id++) {
		struct usp_profile_sample sample = usp_profile_sample(profile, id);
		if (!lacks_frames(profile, &sample))
			ids[count++] = id;
	}
	usp_ranking_select(ranking, ids, count);
}

static void add_amount(struct pair *pair, enum when when, struct usp_amount amount)
{
	pair->all[when] = (double)amount.weight;
	pair->count += amount.count;
}

static void join_profile(struct join *join, struct usp_diff *diff, struct comparison *comparison,
			 enum when when)
{
	const struct usp_profile *profile = when == BEFORE ? diff->before : diff->after;
	USP_CLEANUP(usp_ranking_deinit) struct usp_ranking ranking;
	usp_ranking_init(&ranking, profile, &(struct usp_rank_options){ 0 });
	comparison->step[when] = sample_step(profile);
	add_amount(&comparison->whole, when, ranking.all);
	usp_vector_each (row, &ranking.rows) {
		struct pairs *pairs = join_row(join, diff, row);
		add_amount(&pairs->self, when, row->self);
		add_amount(&pairs->total, when, row->total);
		add_amount(&pairs->kernel, when, row->kernel);
	}
	select_verified(&ranking, profile);
	comparison->whole.verified[when] = (double)ranking.all.weight;
	usp_vector_each (row, &ranking.rows) {
		struct pairs *pairs = join_row(join, diff, row);
		pairs->self.verified[when] = (double)row->self.weight;
		pairs->total.verified[when] = (double)row->total.weight;
		pairs->kernel.verified[when] = (double)row->kernel.weight;
	}
}

static size_t count_tests(const struct join *join)
{
	size_t count = 0;
	usp_vector_each (pairs, &join->pairs) {
		count += pairs->self.count >= MIN_TESTED_COUNT;
		count += pairs->total.count >= MIN_TESTED_COUNT &&
			 pairs->total.count != pairs->self.count;
	}
	return USP_MAX(count, 1);
}

static bool depends_on_speed(const struct usp_profile *profile)
{
	struct usp_value_type type = profile->value_types.items[usp_profile_weight_column(profile)];
	return usp_ends_with(usp_profile_string(profile, type.unit), "seconds") ||
	       strcmp(usp_profile_string(profile, type.name), "samples") == 0;
}

// Waits take no longer on a slower machine.
static double running_share(const struct usp_profile *profile)
{
	const struct usp_counts *counts = &profile->counts;
	struct usp_value_type type = profile->period_type;
	if (strcmp(usp_profile_string(profile, type.name), "wall") != 0 || !counts->samples)
		return 1;
	return fmin(((double)counts->running + (double)counts->unsampled) / (double)counts->samples,
		    1);
}

// The gate excuses no more than the whole grew: some code is less sensitive than the reference, and
// the rest of the allowance would hide a regression.
static void find_drift(struct usp_diff *diff, double growth, double max_percent)
{
	double slowdown = usp_speed_slowdown(&diff->before->speed, &diff->after->speed);
	if (!slowdown)
		return;
	diff->slowdown = 1 + (slowdown - 1) * running_share(diff->before);
	diff->drift = fmax(fmin(fmin(diff->slowdown, growth), 1 + max_percent / 100), 1);
}

static bool is_trunk(const struct pairs *pairs, const struct pair *whole, enum when when)
{
	return !pairs->self.all[when] &&
	       pairs->total.all[when] >= (1 - SHARE_TOLERANCE) * whole->all[when];
}

static int compare_rows(const void *left, const void *right)
{
	const struct usp_diff_row *a = left, *b = right;
	int order = a->is_trunk - b->is_trunk;
	if (!order)
		order = b->self.significant - a->self.significant;
	if (!order)
		order = b->total.significant - a->total.significant;
	// Every caller of a culprit changes as much as it does, but the culprit's share moves most.
	if (!order && !a->self.significant && a->total.significant)
		order = USP_COMPARE(fabs(b->share_sigmas), fabs(a->share_sigmas));
	if (!order)
		order = USP_COMPARE(fabs(b->self.percent), fabs(a->self.percent));
	if (!order)
		order = USP_COMPARE(fabs(b->total.percent), fabs(a->total.percent));
	return order ? order : strcmp(a->label, b->label);
}

static void compare_functions(struct usp_diff *diff, struct comparison *comparison,
			      const struct join *join, enum basis basis, enum basis gate_basis)
{
	comparison->sigmas_needed = sigmas_needed(count_tests(join));
	for (size_t i = 0; i < join->pairs.count; i++) {
		const struct pairs *pairs = &join->pairs.items[i];
		struct usp_diff_row *row = &diff->rows.items[i];
		struct usp_change share = compare(comparison, &pairs->total, SHARES);
		row->self = compare(comparison, &pairs->self, basis);
		row->total = compare(comparison, &pairs->total, basis);
		row->kernel = compare(comparison, &pairs->kernel, basis);
		row->net_kernel = compare(comparison, &pairs->kernel, gate_basis);
		row->net_self = compare(comparison, &pairs->self, gate_basis);
		row->net_total = compare(comparison, &pairs->total, gate_basis);
		row->share_sigmas = share.sigmas;
		row->is_trunk = is_trunk(pairs, &comparison->whole, BEFORE) &&
				is_trunk(pairs, &comparison->whole, AFTER);
		diff->shares_changed |=
			share.significant || compare(comparison, &pairs->self, SHARES).significant;
	}
	if (diff->rows.count)
		qsort(diff->rows.items, diff->rows.count, sizeof(*diff->rows.items), compare_rows);
}

struct usp_error *usp_diff_init(struct usp_diff *diff, const struct usp_profile *before,
				const struct usp_profile *after,
				const struct usp_diff_options *options)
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
	join_profile(&join, diff, &comparison, BEFORE);
	join_profile(&join, diff, &comparison, AFTER);
	if (comparison.whole.all[BEFORE] <= 0 || comparison.whole.all[AFTER] <= 0)
		return usp_error_format("the values of one add up to nothing");
	enum basis basis = options->relative ? SHARES : AMOUNTS;
	enum basis gate_basis = options->relative ? SHARES : NET_AMOUNTS;
	comparison.scales[AMOUNTS] = diff->drift = 1;
	comparison.scales[SHARES] = comparison.whole.all[AFTER] / comparison.whole.all[BEFORE];
	diff->depends_on_speed = !options->relative && depends_on_speed(diff->after);
	if (diff->depends_on_speed)
		find_drift(diff, comparison.scales[SHARES], options->max_drift_percent);
	comparison.scales[NET_AMOUNTS] = diff->drift;
	diff->before_scale = comparison.scales[basis];
	double steps = comparison.step[BEFORE] * diff->before_scale + comparison.step[AFTER];
	diff->noise_percent =
		100 * comparison.sigmas_needed * sqrt(steps / comparison.whole.all[AFTER]);
	diff->noise_known = comparison.step[BEFORE] && comparison.step[AFTER];
	diff->before_step = comparison.step[BEFORE];
	diff->after_step = comparison.step[AFTER];
	diff->whole = measure(&comparison, comparison.whole.all, unscaled, basis);
	diff->net_whole = measure(&comparison, comparison.whole.all, unscaled, gate_basis);
	compare_functions(diff, &comparison, &join, basis, gate_basis);
	return NULL;
}

void usp_diff_deinit(struct usp_diff *diff)
{
	usp_profile_destroy(diff->before);
	usp_profile_destroy(diff->after);
	usp_vector_each (row, &diff->rows) {
		free(row->label);
		free(row->name);
	}
	free(diff->rows.items);
}

static void consider(struct usp_regression *worst, const struct usp_diff_row *row,
		     const struct usp_change *change, double percent)
{
	if (change->significant && change->percent > percent &&
	    (!worst->change || change->percent > worst->change->percent))
		*worst = (struct usp_regression){ .row = row, .change = change };
}

bool usp_diff_find_regression(const struct usp_diff *diff, double percent, bool net,
			      struct usp_regression *ret)
{
	*ret = (struct usp_regression){ 0 };
	usp_vector_each (row, &diff->rows)
		consider(ret, row, net ? &row->net_self : &row->self, percent);
	if (!ret->change)
		consider(ret, NULL, net ? &diff->net_whole : &diff->whole, percent);
	if (ret->change)
		return true;
	usp_vector_each (row, &diff->rows) {
		// A new caller of old code, as after a renaming, is no regression by its total.
		if (row->total.before)
			consider(ret, row, net ? &row->net_total : &row->total, percent);
	}
	ret->with_calls = ret->change;
	return ret->change;
}

const struct usp_diff_row *usp_diff_kernel_culprit(const struct usp_diff *diff)
{
	const struct usp_diff_row *worst = NULL;
	usp_vector_each (row, &diff->rows) {
		if (row->net_kernel.percent > (worst ? worst->net_kernel.percent : 0))
			worst = row;
	}
	return worst;
}
