#include "profile/profile.h"

const char *const usp_cause_kind_names[USP_CAUSE_KIND_COUNT] = {
	[USP_CAUSE_TRUNCATED] = "truncated",
	[USP_CAUSE_UNVERIFIED] = "unverified",
	[USP_CAUSE_UNSAMPLED] = "unsampled",
	[USP_CAUSE_LOST] = "lost",
};

static void count_sample(struct usp_counts *counts, const struct usp_profile *profile,
			 const struct usp_profile_sample *sample, uint64_t count, uint64_t time_ns)
{
	const struct usp_function *leaf = usp_profile_leaf(profile, sample);
	counts->samples += count;
	if (leaf && usp_function_is_marker(profile, leaf, USP_UNSAMPLED)) {
		counts->unsampled += count;
		counts->unsampled_ns += time_ns;
		return;
	}
	uint64_t unverified = usp_profile_has_marker(profile, sample, USP_UNVERIFIED) ? count : 0;
	counts->unverified += unverified;
	counts->truncated += usp_profile_has_marker(profile, sample, USP_TRUNCATED) ? count : 0;
	const char *state = usp_profile_label(profile, sample, "state");
	if (state && (strcmp(state, "off-cpu") == 0 || strcmp(state, "runnable") == 0))
		return;
	if (state && strcmp(state, "on-cpu") == 0) {
		counts->running += count;
		counts->running_unverified += unverified;
	}
	counts->sampled_ns += time_ns;
	if (leaf && (leaf->language == USP_LANGUAGE_KERNEL ||
		     usp_function_is_marker(profile, leaf, USP_KERNEL))) {
		counts->kernel += count;
		counts->kernel_ns += time_ns;
	}
}

struct usp_counts usp_counts_of_stacks(const struct usp_profile *profile, const bool *chosen)
{
	struct usp_counts counts = { 0 };
	size_t weight_column = usp_profile_weight_column(profile), count_column = weight_column;
	bool counted = usp_profile_find_column(profile, "samples", &count_column);
	bool timed = usp_profile_is_timed(profile);
	for (uint32_t id = 0; id < usp_profile_sample_count(profile); id++) {
		struct usp_profile_sample sample = usp_profile_sample(profile, id);
		if (!chosen || chosen[id])
			count_sample(&counts, profile, &sample,
				     USP_MAX(sample.values[count_column], 0),
				     timed ? USP_MAX(sample.values[weight_column], 0) : 0);
	}
	uint64_t period = counted ? 0 : usp_profile_sample_weight(profile);
	uint64_t *const in_periods[] = {
		&counts.samples,   &counts.truncated, &counts.unverified,	  &counts.kernel,
		&counts.unsampled, &counts.running,   &counts.running_unverified,
	};
	for (size_t i = 0; period && i < USP_COUNT(in_periods); i++)
		*in_periods[i] /= period;
	return counts;
}

static uint64_t amount_of(const struct usp_counts *counts, enum usp_cause_kind kind)
{
	const uint64_t amounts[USP_CAUSE_KIND_COUNT] = {
		[USP_CAUSE_TRUNCATED] = counts->truncated,
		[USP_CAUSE_UNVERIFIED] = counts->unverified,
		[USP_CAUSE_UNSAMPLED] = counts->unsampled_ns,
		[USP_CAUSE_LOST] = counts->lost,
	};
	return amounts[kind];
}

void usp_counts_narrow(struct usp_counts *counts, const struct usp_counts *part)
{
	const struct usp_counts all = *counts;
	*counts = *part;
	// Nothing tells which part a lost sample was of.
	counts->lost = all.lost;
	if (all.samples)
		counts->repeats = (uint64_t)((double)all.repeats * (double)counts->samples /
					     (double)all.samples);
	for (size_t i = 0; i < all.cause_count; i++) {
		const struct usp_cause *cause = &all.causes[i];
		uint64_t before = amount_of(&all, cause->kind);
		uint64_t after = amount_of(counts, cause->kind);
		if (after == before)
			usp_counts_add_cause(counts, cause->kind, cause->amount, cause->reason);
		else if (cause->amount == before)
			usp_counts_add_cause(counts, cause->kind, after, cause->reason);
	}
}

void usp_counts_add(struct usp_counts *counts, const struct usp_counts *more)
{
	bool cpu_known = (counts->cpu_ns || !counts->samples) && (more->cpu_ns || !more->samples);
	counts->cpu_ns = cpu_known ? counts->cpu_ns + more->cpu_ns : 0;
	counts->samples += more->samples;
	counts->lost += more->lost;
	counts->repeats += more->repeats;
	counts->truncated += more->truncated;
	counts->unverified += more->unverified;
	counts->kernel += more->kernel;
	counts->unsampled += more->unsampled;
	counts->running += more->running;
	counts->running_unverified += more->running_unverified;
	counts->sampled_ns += more->sampled_ns;
	counts->kernel_ns += more->kernel_ns;
	counts->unsampled_ns += more->unsampled_ns;
	for (size_t i = 0; i < more->cause_count; i++)
		usp_counts_add_cause(counts, more->causes[i].kind, more->causes[i].amount,
				     more->causes[i].reason);
}

void usp_counts_add_cause(struct usp_counts *counts, enum usp_cause_kind kind, uint64_t amount,
			  const char *reason)
{
	struct usp_cause added = { .kind = kind, .amount = amount };
	snprintf(added.reason, sizeof(added.reason), "%s", reason);
	for (size_t i = 0; i < counts->cause_count; i++) {
		struct usp_cause *cause = &counts->causes[i];
		if (cause->kind == kind && strcmp(cause->reason, added.reason) == 0) {
			cause->amount += amount;
			return;
		}
	}
	if (amount && counts->cause_count < USP_MAX_CAUSES)
		counts->causes[counts->cause_count++] = added;
}

uint64_t usp_counts_unexplained(const struct usp_counts *counts, enum usp_cause_kind kind)
{
	uint64_t rest = amount_of(counts, kind);
	for (size_t i = 0; i < counts->cause_count; i++) {
		if (counts->causes[i].kind == kind)
			rest -= USP_MIN(rest, counts->causes[i].amount);
	}
	return rest;
}
