#include "profile/merge.h"

#include "copy.h"
#include "source.h"

// The columns that two profiles share, by their index in each.
struct columns {
	USP_VECTOR(size_t) first, second;
};

static void columns_deinit(struct columns *columns)
{
	free(columns->first.items);
	free(columns->second.items);
}

static bool same_text(const struct usp_profile *a, uint32_t a_id, const struct usp_profile *b,
		      uint32_t b_id)
{
	return strcmp(usp_profile_string(a, a_id), usp_profile_string(b, b_id)) == 0;
}

static bool same_type(const struct usp_profile *a, struct usp_value_type a_type,
		      const struct usp_profile *b, struct usp_value_type b_type)
{
	return same_text(a, a_type.name, b, b_type.name) &&
	       same_text(a, a_type.unit, b, b_type.unit);
}

static struct usp_value_type weight_type(const struct usp_profile *profile)
{
	return profile->value_types.items[usp_profile_weight_column(profile)];
}

static bool has_samples_column(const struct usp_profile *profile)
{
	size_t column;
	return usp_profile_find_column(profile, "samples", &column);
}

// As a folded file does.
static bool has_only_counts(const struct usp_profile *profile)
{
	return profile->value_types.count == 1 && has_samples_column(profile);
}

static bool is_blank(const struct usp_profile *profile)
{
	return has_only_counts(profile) && !usp_profile_sample_count(profile);
}

static bool rates_differ(const struct usp_profile *a, const struct usp_profile *b)
{
	return a->mixed_rates || b->mixed_rates ||
	       (a->period && b->period && a->period != b->period);
}

static struct usp_error *unlike_units(const struct usp_profile *a, struct usp_value_type a_type,
				      const struct usp_profile *b, struct usp_value_type b_type)
{
	return usp_error_format(
		"unlike units: it measures %s/%s, not %s/%s", usp_profile_string(b, b_type.name),
		usp_profile_string(b, b_type.unit), usp_profile_string(a, a_type.name),
		usp_profile_string(a, a_type.unit));
}

static bool contains(const size_t *items, size_t count, size_t wanted)
{
	for (size_t i = 0; i < count; i++) {
		if (items[i] == wanted)
			return true;
	}
	return false;
}

static struct usp_error *match_columns(const struct usp_profile *a, const struct usp_profile *b,
				       struct columns *ret)
{
	for (size_t i = 0; i < a->value_types.count; i++) {
		for (size_t j = 0; j < b->value_types.count; j++) {
			if (!same_type(a, a->value_types.items[i], b, b->value_types.items[j]) ||
			    contains(ret->second.items, ret->second.count, j))
				continue;
			*usp_vector_add(&ret->first) = i;
			*usp_vector_add(&ret->second) = j;
			break;
		}
	}
	size_t count = ret->first.count;
	bool by_counts = count && (has_only_counts(a) || has_only_counts(b));
	if (!by_counts && (!contains(ret->first.items, count, usp_profile_weight_column(a)) ||
			   !contains(ret->second.items, count, usp_profile_weight_column(b))))
		return unlike_units(a, weight_type(a), b, weight_type(b));
	if (!by_counts) {
		if (count < USP_MAX(a->value_types.count, b->value_types.count))
			usp_notice("only the sample types that all profiles have are kept");
		return NULL;
	}
	if (a->period_type.name && b->period_type.name &&
	    !same_type(a, a->period_type, b, b->period_type))
		return unlike_units(a, a->period_type, b, b->period_type);
	if (rates_differ(a, b))
		return usp_error_format(
			"unlike units: the samples were taken at different rates, and "
			"some carry no time; use pprof files throughout");
	if (has_only_counts(a) != has_only_counts(b))
		usp_notice(
			"folded stacks carry no time, so only counts of samples are used; that is "
			"right if all profiles were taken at one rate");
	return NULL;
}

struct usp_error *usp_profiles_align(struct usp_profile *first, struct usp_profile *second)
{
	USP_CLEANUP(columns_deinit) struct columns columns = { 0 };
	struct usp_error *error = match_columns(first, second, &columns);
	if (error)
		return error;
	usp_profile_keep_columns(first, columns.first.items, columns.first.count);
	usp_profile_keep_columns(second, columns.second.items, columns.second.count);
	second->default_type =
		usp_profile_add_string(second, usp_profile_string(first, first->default_type));
	return NULL;
}

void usp_merge_deinit(struct usp_merge *merge)
{
	usp_profile_destroy(merge->profile);
	usp_intern_deinit(&merge->files);
	usp_map_deinit(&merge->comments);
	*merge = (struct usp_merge){ 0 };
}

static bool add_totals(struct usp_merge *merge, const struct usp_profile *profile)
{
	size_t width = profile->value_types.count;
	int64_t largest = 0;
	for (size_t column = 0; column < width; column++) {
		int64_t total = merge->total;
		for (size_t at = column; at < profile->values.count; at += width) {
			if (!usp_total_add(&total, profile->values.items[at]))
				return false;
		}
		largest = USP_MAX(largest, total);
	}
	merge->total = largest;
	return true;
}

static void adopt_types(struct usp_copy *copy, struct columns *ret)
{
	copy->to->value_types.count = 0;
	for (size_t i = 0; i < copy->from->value_types.count; i++) {
		*usp_vector_add(&copy->to->value_types) =
			usp_copy_type(copy, copy->from->value_types.items[i]);
		*usp_vector_add(&ret->first) = i;
		*usp_vector_add(&ret->second) = i;
	}
}

static int64_t least_known(int64_t a, int64_t b)
{
	return a && b ? USP_MIN(a, b) : a + b;
}

static void merge_header(struct usp_merge *merge, struct usp_copy *copy)
{
	struct usp_profile *to = copy->to;
	const struct usp_profile *from = copy->from;
	if (!to->default_type)
		to->default_type = usp_copy_string(copy, from->default_type);
	if (!to->period_type.name)
		to->period_type = usp_copy_type(copy, from->period_type);
	to->mixed_rates = rates_differ(to, from) && has_samples_column(to);
	to->period = least_known(to->period, from->period);
	to->start_unix_ns = least_known(to->start_unix_ns, from->start_unix_ns);
	if (__builtin_add_overflow(to->duration_ns, from->duration_ns, &to->duration_ns))
		to->duration_ns = INT64_MAX;
	usp_counts_add(&to->counts, &from->counts);
	// A profile without samples has no time for a reading to be true of.
	if (!usp_profile_sample_count(to))
		to->speed = from->speed;
	else if (usp_profile_sample_count(from))
		usp_speed_add(&to->speed, &from->speed);
	usp_vector_each (comment, &from->comments) {
		uint32_t id = usp_copy_string(copy, *comment);
		if (!usp_map_put(&merge->comments, id)->number++)
			*usp_vector_add(&to->comments) = id;
	}
}

// Each run maps a file at another address. Without this, no two runs would share a stack.
static void merge_mappings(struct usp_merge *merge, struct usp_copy *copy)
{
	for (uint32_t id = 0; id < usp_intern_count(&copy->from->mappings); id++) {
		struct usp_profile_mapping mapping = usp_copy_mapping(copy, id), file = mapping;
		file.limit -= file.start;
		file.start = 0;
		copy->mappings[id] = usp_intern_add(&merge->files, &file, sizeof(file));
		if (copy->mappings[id] == usp_intern_count(&copy->to->mappings))
			usp_profile_add_mapping(copy->to, &mapping);
	}
}

static void rebase(struct usp_copy *copy, struct usp_location *location)
{
	uint64_t address = location->address;
	location->address = 0;
	if (location->mapping == USP_NO_ID)
		return;
	const struct usp_profile_mapping *from = usp_profile_mapping(copy->from, location->mapping);
	const struct usp_profile_mapping *to =
		usp_profile_mapping(copy->to, copy->mappings[location->mapping]);
	if (address && address >= from->start)
		location->address = address - from->start + to->start;
}

static void merge_samples(struct usp_copy *copy, const struct columns *columns)
{
	size_t width = columns->second.count;
	USP_CLEANUP(usp_freep) int64_t *values = usp_zalloc(width, sizeof(*values));
	for (uint32_t id = 0; id < usp_profile_sample_count(copy->from); id++) {
		struct usp_profile_sample sample = usp_profile_sample(copy->from, id);
		for (size_t i = 0; i < width; i++)
			values[i] = sample.values[columns->second.items[i]];
		usp_copy_stack(copy, &sample);
		copy->labels.count = 0;
		for (size_t i = 0; i < sample.label_count; i++)
			usp_copy_label(copy, sample.labels[i]);
		usp_copy_add(copy, values);
	}
}

struct usp_error *usp_merge_add(struct usp_merge *merge, const struct usp_profile *profile)
{
	USP_CLEANUP(columns_deinit) struct columns columns = { 0 };
	// An empty folded file says nothing about units, so it goes with any profile.
	bool is_first = !merge->profile || is_blank(merge->profile);
	struct usp_error *error = NULL;
	if (!is_first && !is_blank(profile) &&
	    (error = match_columns(merge->profile, profile, &columns)))
		return error;
	if (!add_totals(merge, profile))
		return usp_error_format("the values add up to more than the limit of 2^62");
	if (!merge->profile)
		merge->profile = usp_profile_create();

	USP_CLEANUP(usp_copy_deinit)
	struct usp_copy copy = { .to = merge->profile, .from = profile, .edit_location = rebase };
	usp_copy_init(&copy);
	if (is_first)
		adopt_types(&copy, &columns);
	if (columns.first.count && columns.first.count < copy.to->value_types.count)
		usp_profile_keep_columns(copy.to, columns.first.items, columns.first.count);
	merge_header(merge, &copy);
	merge_mappings(merge, &copy);
	merge_samples(&copy, &columns);
	return NULL;
}
