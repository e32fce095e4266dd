// Seeded properties of the profile model: round trips, and the laws of merging.
#include "check.h"
#include "profile/filter.h"
#include "profile/input.h"
#include "profile/merge.h"
#include "profile/output.h"
#include "profile/timeline.h"

enum { ROUNDS = 200 };

static uint64_t state;

static unsigned below(unsigned limit)
{
	return check_random(&state) % limit;
}

static uint32_t random_string(struct usp_profile *profile)
{
	static const char *const texts[] = {
		"main", "f",   "<module>", "a.py", "x (b.rb:3)", "[python]",
		"é🐍",	"a;b", "12",	   "007",  "0",		 "k_[k]",
	};
	return usp_profile_add_string(profile, texts[below(USP_COUNT(texts))]);
}

static uint32_t random_location(struct usp_profile *profile)
{
	struct usp_line lines[2];
	struct usp_location location = { .mapping = USP_NO_ID,
					 .line_count = 1 + below(2),
					 .lines = lines };
	for (size_t i = 0; i < location.line_count; i++) {
		struct usp_function function = { .name = random_string(profile) };
		function.system_name = below(2) ? random_string(profile) : 0;
		function.file = below(2) ? random_string(profile) : 0;
		function.first_line = below(2);
		function.language = below(USP_LANGUAGE_COUNT);
		lines[i] =
			(struct usp_line){ usp_profile_add_function(profile, &function), below(3) };
	}
	if (below(2)) {
		location.mapping = below(usp_intern_count(&profile->mappings));
		location.address = usp_profile_mapping(profile, location.mapping)->start;
	}
	location.address += below(3);
	return usp_profile_add_location(profile, &location);
}

static void add_random_sample(struct usp_profile *profile)
{
	static const char *const keys[] = { "comm", "pid", "rank" };
	uint32_t locations[3];
	struct usp_label labels[USP_COUNT(keys)];
	int64_t count = 1 + below(1000), values[] = { count, count * profile->period };
	struct usp_profile_sample sample = { locations, below(4), labels, 0, values };
	for (size_t i = 0; i < sample.depth; i++)
		locations[i] = random_location(profile);
	for (size_t i = 0; i < USP_COUNT(keys); i++) {
		if (below(2))
			continue;
		labels[sample.label_count].key = usp_profile_add_string(profile, keys[i]);
		labels[sample.label_count++].value = random_string(profile);
	}
	usp_profile_add_sample(profile, &sample);
}

static void add_random_counts(struct usp_profile *profile)
{
	static const char *const reasons[] = { "one reason", "another; with lost=3", "a third" };
	profile->counts = usp_counts_of_stacks(profile, NULL);
	profile->counts.lost = below(9);
	profile->counts.cpu_ns = below(4);
	for (unsigned count = below(4); count; count--)
		usp_counts_add_cause(&profile->counts, below(USP_CAUSE_KIND_COUNT), below(9),
				     reasons[below(USP_COUNT(reasons))]);
	if (below(4))
		profile->speed = (struct usp_speed){ 1 + !below(8), 1 + below(99), 1 + below(99) };
}

static struct usp_profile *random_profile(void)
{
	struct usp_profile *profile = usp_profile_create();
	usp_profile_add_value_type(profile, "samples", "count");
	usp_profile_add_value_type(profile, "cpu", "nanoseconds");
	profile->period_type = profile->value_types.items[1];
	profile->period = below(4) ? 1001001 : 10101010;
	profile->start_unix_ns = below(100);
	profile->duration_ns = below(100);
	*usp_vector_add(&profile->comments) = random_string(profile);
	for (int i = 0; i < 2; i++) {
		uint64_t start = (check_random(&state) >> 1 | 1) << 12;
		struct usp_profile_mapping mapping = { .file = random_string(profile),
						       .start = start,
						       .limit = start + 4096 };
		usp_profile_add_mapping(profile, &mapping);
	}
	for (unsigned count = below(30); count; count--)
		add_random_sample(profile);
	add_random_counts(profile);
	return profile;
}

static void describe_location(FILE *text, const struct usp_profile *profile, uint32_t id)
{
	struct usp_location location = usp_profile_location(profile, id);
	fprintf(text, " | %" PRIx64, location.address);
	if (location.mapping != USP_NO_ID) {
		const struct usp_profile_mapping *mapping =
			usp_profile_mapping(profile, location.mapping);
		fprintf(text, " %s %" PRIx64 "-%" PRIx64,
			usp_profile_string(profile, mapping->file), mapping->start, mapping->limit);
	}
	for (size_t i = 0; i < location.line_count; i++) {
		const struct usp_function *function =
			usp_profile_function(profile, location.lines[i].function);
		fprintf(text, " '%s' '%s' '%s' %u %u %u",
			usp_profile_string(profile, function->name),
			usp_profile_string(profile, function->system_name),
			usp_profile_string(profile, function->file), function->first_line,
			function->language, location.lines[i].line);
	}
}

static void describe_counts(FILE *text, const struct usp_profile *profile)
{
	const struct usp_counts *counts = &profile->counts;
	const struct usp_speed *speed = &profile->speed;
	const uint64_t numbers[] = {
		counts->samples,  counts->lost,	      counts->truncated, counts->unverified,
		counts->kernel,	  counts->sampled_ns, counts->kernel_ns, counts->cpu_ns,
		speed->reference, speed->time_ns,     speed->steps,
	};
	for (size_t i = 0; i < USP_COUNT(numbers); i++)
		fprintf(text, "%" PRIu64 "\n", numbers[i]);
	for (size_t i = 0; i < counts->cause_count; i++)
		fprintf(text, "%d %" PRIu64 " %s\n", counts->causes[i].kind,
			counts->causes[i].amount, counts->causes[i].reason);
}

// All that a profile says, without its ids.
static struct usp_error *describe(FILE *text, const struct usp_profile *profile)
{
	fprintf(text, "%" PRId64 " %d %" PRId64 " %" PRId64 "\n", profile->period,
		profile->mixed_rates, profile->start_unix_ns, profile->duration_ns);
	describe_counts(text, profile);
	for (size_t i = 0; i < profile->comments.count; i++)
		fprintf(text, "# %s\n", usp_profile_string(profile, profile->comments.items[i]));
	for (uint32_t id = 0; id < usp_profile_sample_count(profile); id++) {
		struct usp_profile_sample sample = usp_profile_sample(profile, id);
		const char *const keys[] = { "comm", "pid", "rank" };
		fprintf(text, "%" PRId64 " %" PRId64, sample.values[0], sample.values[1]);
		for (size_t i = 0; i < USP_COUNT(keys); i++) {
			const char *value = usp_profile_label(profile, &sample, keys[i]);
			fprintf(text, " %s=%s", keys[i], value ? value : "");
		}
		for (size_t i = 0; i < sample.depth; i++)
			describe_location(text, profile, sample.locations[i]);
		fputc('\n', text);
	}
	return NULL;
}

static struct usp_error *write_folded(FILE *file, const struct usp_profile *profile)
{
	return usp_format_write(USP_FORMAT_FOLDED, file, profile);
}

static struct usp_error *write_pprof(FILE *file, const struct usp_profile *profile)
{
	return usp_format_write(USP_FORMAT_PPROF, file, profile);
}

typedef struct usp_error *writer(FILE *file, const struct usp_profile *profile);

static char *written(writer *write, const struct usp_profile *profile, size_t *size_ret)
{
	char *bytes;
	FILE *file = open_memstream(&bytes, size_ret);
	CHECK_OK(write(file, profile));
	fclose(file);
	return bytes;
}

static struct usp_profile *read_back(writer *write, const struct usp_profile *profile)
{
	struct usp_input input = { .name = "memory.folded", .fd = -1 };
	USP_CLEANUP(usp_freep) char *bytes = written(write, profile, &input.head_size);
	struct usp_profile *copy;
	input.head = bytes;
	CHECK_OK(usp_input_read(&input, &copy));
	return copy;
}

static void check_same(writer *write, const struct usp_profile *got, const struct usp_profile *want)
{
	size_t size;
	USP_CLEANUP(usp_freep) char *got_text = written(write, got, &size);
	USP_CLEANUP(usp_freep) char *want_text = written(write, want, &size);
	CHECK_TEXT(got_text, want_text);
}

#define PROFILE USP_CLEANUP(usp_profile_destroyp) struct usp_profile

static void test_round_trips(void)
{
	PROFILE *profile = random_profile();
	PROFILE *from_pprof = read_back(write_pprof, profile);
	check_same(describe, from_pprof, profile);
	PROFILE *from_folded = read_back(write_folded, profile);
	check_same(write_folded, from_folded, profile);
}

// The sum goes through a file, as the partial sums of a job array do.
static struct usp_profile *sum(const struct usp_profile *a, const struct usp_profile *b,
			       const struct usp_profile *c)
{
	USP_CLEANUP(usp_merge_deinit) struct usp_merge merge = { 0 };
	CHECK_OK(usp_merge_add(&merge, a));
	CHECK_OK(usp_merge_add(&merge, b));
	if (c)
		CHECK_OK(usp_merge_add(&merge, c));
	return read_back(write_pprof, merge.profile);
}

static int64_t total_time(const struct usp_profile *profile)
{
	int64_t total = 0;
	for (uint32_t id = 0; id < usp_profile_sample_count(profile); id++)
		total += usp_profile_sample(profile, id).values[1];
	return total;
}

static void test_merging_is_associative_and_commutative(void)
{
	PROFILE *a = random_profile();
	PROFILE *b = random_profile();
	PROFILE *c = random_profile();
	PROFILE *all = sum(a, b, c);
	CHECK_EQ(total_time(all), total_time(a) + total_time(b) + total_time(c));
	CHECK_EQ(all->counts.lost, a->counts.lost + b->counts.lost + c->counts.lost);

	PROFILE *ab = sum(a, b, NULL);
	PROFILE *ab_c = sum(ab, c, NULL);
	check_same(describe, ab_c, all);
	PROFILE *bc = sum(b, c, NULL);
	PROFILE *a_bc = sum(a, bc, NULL);
	check_same(describe, a_bc, all);
	// The order decides only which addresses are kept.
	PROFILE *reversed = sum(c, b, a);
	check_same(write_folded, reversed, all);
}

static void take_moment(void *context, const struct usp_moment *moment)
{
	struct usp_profile *profile = context;
	profile->values.items[moment->sample * profile->value_types.count] -= moment->count;
}

static void test_a_filter_keeps_the_timeline_in_step(void)
{
	PROFILE *profile = random_profile();
	CHECK_OK(usp_timeline_create(&profile->timeline));
	for (uint32_t id = 0; id < usp_profile_sample_count(profile); id++) {
		uint32_t count = usp_profile_sample(profile, id).values[0];
		usp_timeline_add(profile->timeline, &(struct usp_moment){ id, 1, id, count });
	}
	USP_CLEANUP(usp_filter_deinit) struct usp_filter filter = { .keeps_listed = true };
	CHECK_OK(usp_filter_add_pattern(&filter, "^main$", true));
	CHECK_OK(usp_filter_apply(&filter, &profile));
	CHECK_OK(usp_timeline_each(profile->timeline, take_moment, profile));
	for (uint32_t id = 0; id < usp_profile_sample_count(profile); id++)
		CHECK_EQ(usp_profile_sample(profile, id).values[0], 0);
}

int main(void)
{
	for (uint64_t seed = 1; seed <= ROUNDS; seed++) {
		state = seed;
		test_round_trips();
		test_merging_is_associative_and_commutative();
		test_a_filter_keeps_the_timeline_in_step();
	}
	return 0;
}
