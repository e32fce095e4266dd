#include "pprof_header.h"

#include <inttypes.h>

#define VERSION 1

// Left out where they are 0. Every file has the three before them.
static const struct {
	const char *key;
	size_t offset;
} optional_counts[] = {
	{ " samples=", offsetof(struct usp_counts, samples) },
	{ " kernel=", offsetof(struct usp_counts, kernel) },
	{ " unsampled=", offsetof(struct usp_counts, unsampled) },
	{ " running=", offsetof(struct usp_counts, running) },
	{ " running_unverified=", offsetof(struct usp_counts, running_unverified) },
	{ " repeats=", offsetof(struct usp_counts, repeats) },
	{ " cpu_ns=", offsetof(struct usp_counts, cpu_ns) },
	{ " sampled_ns=", offsetof(struct usp_counts, sampled_ns) },
	{ " kernel_ns=", offsetof(struct usp_counts, kernel_ns) },
	{ " unsampled_ns=", offsetof(struct usp_counts, unsampled_ns) },
};

static uint64_t *optional_count(struct usp_counts *counts, size_t index)
{
	return (uint64_t *)((char *)counts + optional_counts[index].offset);
}

char *usp_pprof_header_format(const struct usp_profile *profile)
{
	struct usp_counts counts = profile->counts;
	const struct usp_speed *speed = &profile->speed;
	struct usp_buffer text = { 0 };
	usp_buffer_printf(&text,
			  USP_PPROF_HEADER "%d lost=%" PRIu64 " truncated=%" PRIu64
					   " unverified=%" PRIu64 "%s",
			  VERSION, counts.lost, counts.truncated, counts.unverified,
			  profile->mixed_rates ? " mixed_rates=1" : "");
	for (size_t i = 0; i < USP_COUNT(optional_counts); i++) {
		if (*optional_count(&counts, i))
			usp_buffer_printf(&text, "%s%" PRIu64, optional_counts[i].key,
					  *optional_count(&counts, i));
	}
	if (usp_speed_is_known(speed))
		usp_buffer_printf(&text,
				  " speed_reference=%" PRIu64 " speed_ns=%" PRIu64
				  " speed_steps=%" PRIu64,
				  speed->reference, speed->time_ns, speed->steps);
	for (size_t i = 0; i < counts.cause_count; i++)
		usp_buffer_printf(&text, "\n%s %" PRIu64 " %s",
				  usp_cause_kind_names[counts.causes[i].kind],
				  counts.causes[i].amount, counts.causes[i].reason);
	return usp_buffer_take(&text);
}

static uint64_t number_of(const char *words, const char *key)
{
	const char *found = strstr(words, key);
	return found ? strtoull(found + strlen(key), NULL, 10) : 0;
}

static void parse_cause(struct usp_counts *counts, char *line)
{
	const char *name = strsep(&line, " "), *amount = strsep(&line, " ");
	for (enum usp_cause_kind kind = 0; line && kind < USP_CAUSE_KIND_COUNT; kind++) {
		if (strcmp(name, usp_cause_kind_names[kind]) == 0)
			usp_counts_add_cause(counts, kind, strtoull(amount, NULL, 10), line);
	}
}

void usp_pprof_header_parse(struct usp_profile *profile, const char *header, bool is_first)
{
	USP_CLEANUP(usp_freep) char *copy = usp_strdup(header);
	char *rest = copy;
	const char *words = strsep(&rest, "\n");
	uint64_t version = number_of(words, USP_PPROF_HEADER);
	if (version > VERSION)
		usp_notice("a profile is of format %" PRIu64 ", and this unspool knows format %d: "
			   "upgrade it to be sure to see all that the file holds",
			   version, VERSION);
	struct usp_counts counts = { .lost = number_of(words, " lost="),
				     .truncated = number_of(words, " truncated="),
				     .unverified = number_of(words, " unverified=") };
	for (size_t i = 0; i < USP_COUNT(optional_counts); i++)
		*optional_count(&counts, i) = number_of(words, optional_counts[i].key);
	while (rest)
		parse_cause(&counts, strsep(&rest, "\n"));
	usp_counts_add(&profile->counts, &counts);
	profile->mixed_rates |= number_of(words, " mixed_rates=") != 0;
	const struct usp_speed speed = { .reference = number_of(words, " speed_reference="),
					 .time_ns = number_of(words, " speed_ns="),
					 .steps = number_of(words, " speed_steps=") };
	if (is_first)
		profile->speed = speed;
	else
		usp_speed_add(&profile->speed, &speed);
}

// Another tool keeps the comment when it filters or merges the samples.
static bool is_stale(const struct usp_profile *profile)
{
	size_t column;
	if (!usp_profile_find_column(profile, "samples", &column))
		return false;
	uint64_t samples = 0;
	for (size_t at = column; at < profile->values.count; at += profile->value_types.count)
		samples += USP_MAX(profile->values.items[at], 0);
	return samples != profile->counts.samples;
}

void usp_pprof_header_complete(struct usp_profile *profile)
{
	if ((profile->counts.samples || !usp_profile_sample_count(profile)) && !is_stale(profile))
		return;
	const struct usp_counts found = usp_counts_of_stacks(profile, NULL);
	usp_counts_narrow(&profile->counts, &found);
}
