#include "profile/profile.h"

#include "base/hash.h"
#include "profile/timeline.h"

// There are two root markers, and in a stack from a folded file the process is a frame before them.
#define MAX_MARKER_DEPTH 3u

// What `locations` holds, followed by the lines.
struct stored_location {
	uint64_t address;
	uint32_t mapping, line_count;
	struct usp_line lines[];
};

const char *const usp_language_names[USP_LANGUAGE_COUNT + 1] = {
	[USP_LANGUAGE_NATIVE] = "native", [USP_LANGUAGE_KERNEL] = "kernel",
	[USP_LANGUAGE_JIT] = "jit",	  [USP_LANGUAGE_PYTHON] = "python",
	[USP_LANGUAGE_RUBY] = "ruby",	  [USP_LANGUAGE_LUA] = "lua",
	[USP_LANGUAGE_BEAM] = "beam",	  [USP_LANGUAGE_MARKER] = "marker",
};

bool usp_language_is_interpreted(enum usp_language language)
{
	return language >= USP_LANGUAGE_PYTHON && language < USP_LANGUAGE_MARKER;
}

struct usp_profile *usp_profile_create(void)
{
	struct usp_profile *profile = usp_zalloc(1, sizeof(*profile));
	usp_profile_add_string(profile, "");
	return profile;
}

void usp_profile_destroy(struct usp_profile *profile)
{
	if (!profile)
		return;
	usp_timeline_destroy(profile->timeline);
	usp_intern_deinit(&profile->strings);
	usp_intern_deinit(&profile->functions);
	usp_intern_deinit(&profile->mappings);
	usp_intern_deinit(&profile->locations);
	usp_intern_deinit(&profile->stacks);
	usp_intern_deinit(&profile->label_sets);
	free(profile->samples.items);
	free(profile->sample_slots);
	free(profile->value_types.items);
	free(profile->comments.items);
	free(profile->values.items);
	free(profile);
}

size_t usp_profile_memory(const struct usp_profile *profile)
{
	return usp_intern_memory(&profile->strings) + usp_intern_memory(&profile->functions) +
	       usp_intern_memory(&profile->mappings) + usp_intern_memory(&profile->locations) +
	       usp_intern_memory(&profile->stacks) + usp_intern_memory(&profile->label_sets) +
	       usp_vector_memory(&profile->samples) + usp_vector_memory(&profile->values) +
	       profile->sample_slot_count * sizeof(*profile->sample_slots);
}

uint32_t usp_profile_add_string(struct usp_profile *profile, const char *text)
{
	return usp_intern_add_text(&profile->strings, text ? text : "");
}

void usp_profile_add_value_type(struct usp_profile *profile, const char *name, const char *unit)
{
	struct usp_value_type *type = usp_vector_add(&profile->value_types);
	type->name = usp_profile_add_string(profile, name);
	type->unit = usp_profile_add_string(profile, unit);
}

uint32_t usp_profile_add_function(struct usp_profile *profile, const struct usp_function *function)
{
	return usp_intern_add(&profile->functions, function, sizeof(*function));
}

uint32_t usp_profile_add_mapping(struct usp_profile *profile,
				 const struct usp_profile_mapping *mapping)
{
	return usp_intern_add(&profile->mappings, mapping, sizeof(*mapping));
}

uint32_t usp_profile_add_location(struct usp_profile *profile, const struct usp_location *location)
{
	size_t lines_size = location->line_count * sizeof(struct usp_line);
	USP_CLEANUP(usp_freep)
	struct stored_location *stored = usp_alloc(sizeof(*stored) + lines_size);
	stored->address = location->address;
	stored->mapping = location->mapping;
	stored->line_count = location->line_count;
	memcpy(stored->lines, location->lines, lines_size);
	return usp_intern_add(&profile->locations, stored, sizeof(*stored) + lines_size);
}

static int compare_labels(const void *left, const void *right)
{
	const struct usp_label *a = left, *b = right;
	return a->key != b->key ? USP_COMPARE(a->key, b->key) : USP_COMPARE(a->value, b->value);
}

static uint32_t add_label_set(struct usp_profile *profile, const struct usp_label *labels,
			      size_t count)
{
	USP_CLEANUP(usp_freep) struct usp_label *sorted = usp_resize(NULL, count, sizeof(*sorted));
	size_t kept = 0;
	// pprof cannot tell an empty value from an absent one.
	for (size_t i = 0; i < count; i++) {
		if (labels[i].value)
			sorted[kept++] = labels[i];
	}
	qsort(sorted, kept, sizeof(*sorted), compare_labels);
	return usp_intern_add(&profile->label_sets, sorted, kept * sizeof(*sorted));
}

static uint32_t *find_sample_slot(const struct usp_profile *profile, struct usp_sample_key key)
{
	size_t mask = profile->sample_slot_count - 1;
	for (size_t at = usp_hash_mix(usp_hash_u64(key.stack), key.label_set);; at++) {
		uint32_t *slot = &profile->sample_slots[at & mask];
		if (!*slot || memcmp(&profile->samples.items[*slot - 1], &key, sizeof(key)) == 0)
			return slot;
	}
}

static uint32_t add_sample_key(struct usp_profile *profile, struct usp_sample_key key)
{
	if (profile->samples.count * 3 >= profile->sample_slot_count * 2) {
		free(profile->sample_slots);
		profile->sample_slot_count = USP_MAX(profile->sample_slot_count * 2, 16);
		profile->sample_slots = usp_zalloc(profile->sample_slot_count, sizeof(uint32_t));
		for (uint32_t id = 0; id < profile->samples.count; id++)
			*find_sample_slot(profile, profile->samples.items[id]) = id + 1;
	}
	uint32_t *slot = find_sample_slot(profile, key);
	if (!*slot) {
		*usp_vector_add(&profile->samples) = key;
		*slot = profile->samples.count;
	}
	return *slot - 1;
}

uint32_t usp_profile_add_sample(struct usp_profile *profile,
				const struct usp_profile_sample *sample)
{
	struct usp_sample_key key = {
		.stack = usp_intern_add(&profile->stacks, sample->locations,
					sample->depth * sizeof(*sample->locations)),
		.label_set = add_label_set(profile, sample->labels, sample->label_count),
	};
	uint32_t id = add_sample_key(profile, key);
	size_t width = profile->value_types.count;
	while (profile->values.count < (id + (size_t)1) * width)
		*usp_vector_add(&profile->values) = 0;
	for (size_t i = 0; i < width; i++)
		profile->values.items[id * width + i] += sample->values[i];
	return id;
}

const char *usp_profile_string(const struct usp_profile *profile, uint32_t id)
{
	return usp_intern_bytes(&profile->strings, id);
}

const struct usp_function *usp_profile_function(const struct usp_profile *profile, uint32_t id)
{
	return usp_intern_bytes(&profile->functions, id);
}

const struct usp_profile_mapping *usp_profile_mapping(const struct usp_profile *profile,
						      uint32_t id)
{
	return usp_intern_bytes(&profile->mappings, id);
}

struct usp_location usp_profile_location(const struct usp_profile *profile, uint32_t id)
{
	const struct stored_location *stored = usp_intern_bytes(&profile->locations, id);
	return (struct usp_location){ stored->address, stored->mapping, stored->line_count,
				      stored->lines };
}

struct usp_profile_sample usp_profile_sample(const struct usp_profile *profile, uint32_t id)
{
	const struct usp_sample_key *key = &profile->samples.items[id];
	return (struct usp_profile_sample){
		.locations = usp_intern_bytes(&profile->stacks, key->stack),
		.depth = usp_intern_size(&profile->stacks, key->stack) / sizeof(uint32_t),
		.labels = usp_intern_bytes(&profile->label_sets, key->label_set),
		.label_count = usp_intern_size(&profile->label_sets, key->label_set) /
			       sizeof(struct usp_label),
		.values = &profile->values.items[id * profile->value_types.count],
	};
}

uint32_t usp_profile_sample_count(const struct usp_profile *profile)
{
	return profile->samples.count;
}

const char *usp_profile_label(const struct usp_profile *profile,
			      const struct usp_profile_sample *sample, const char *key)
{
	for (size_t i = 0; i < sample->label_count; i++) {
		if (strcmp(usp_profile_string(profile, sample->labels[i].key), key) == 0)
			return usp_profile_string(profile, sample->labels[i].value);
	}
	return NULL;
}

bool usp_profile_find_column(const struct usp_profile *profile, const char *name, size_t *ret)
{
	for (size_t i = 0; i < profile->value_types.count; i++) {
		if (!strcmp(usp_profile_string(profile, profile->value_types.items[i].name),
			    name)) {
			*ret = i;
			return true;
		}
	}
	return false;
}

size_t usp_profile_weight_column(const struct usp_profile *profile)
{
	size_t column = profile->value_types.count - 1;
	if (profile->default_type)
		usp_profile_find_column(profile, usp_profile_string(profile, profile->default_type),
					&column);
	return column;
}

size_t usp_profile_count_column(const struct usp_profile *profile)
{
	size_t column = usp_profile_weight_column(profile);
	usp_profile_find_column(profile, "samples", &column);
	return column;
}

void usp_profile_keep_columns(struct usp_profile *profile, const size_t *columns, size_t count)
{
	size_t width = profile->value_types.count;
	USP_CLEANUP(usp_freep) int64_t *row = usp_zalloc(count, sizeof(*row));
	for (size_t id = 0; id < profile->samples.count; id++) {
		for (size_t i = 0; i < count; i++)
			row[i] = profile->values.items[id * width + columns[i]];
		memcpy(&profile->values.items[id * count], row, count * sizeof(*row));
	}
	profile->values.count = profile->samples.count * count;

	USP_CLEANUP(usp_freep) struct usp_value_type *types = profile->value_types.items;
	uint32_t default_type = 0;
	memset(&profile->value_types, 0, sizeof(profile->value_types));
	for (size_t i = 0; i < count; i++) {
		*usp_vector_add(&profile->value_types) = types[columns[i]];
		if (types[columns[i]].name == profile->default_type)
			default_type = profile->default_type;
	}
	profile->default_type = default_type;
}

bool usp_profile_is_timed(const struct usp_profile *profile)
{
	struct usp_value_type type = profile->value_types.items[usp_profile_weight_column(profile)];
	return strcmp(usp_profile_string(profile, type.unit), "nanoseconds") == 0;
}

const struct usp_function *usp_profile_leaf(const struct usp_profile *profile,
					    const struct usp_profile_sample *sample)
{
	if (!sample->depth)
		return NULL;
	struct usp_location location = usp_profile_location(profile, sample->locations[0]);
	return usp_profile_function(profile, location.lines[0].function);
}

bool usp_function_is_marker(const struct usp_profile *profile, const struct usp_function *function,
			    const char *marker)
{
	return function->language == USP_LANGUAGE_MARKER &&
	       strcmp(usp_profile_string(profile, function->name), marker) == 0;
}

bool usp_profile_has_marker(const struct usp_profile *profile,
			    const struct usp_profile_sample *sample, const char *marker)
{
	for (size_t i = 1; i <= USP_MIN(sample->depth, MAX_MARKER_DEPTH); i++) {
		struct usp_location location =
			usp_profile_location(profile, sample->locations[sample->depth - i]);
		const struct usp_function *function =
			usp_profile_function(profile, location.lines[0].function);
		if (usp_function_is_marker(profile, function, marker))
			return true;
	}
	return false;
}

int64_t usp_profile_sample_weight(const struct usp_profile *profile)
{
	struct usp_value_type type = profile->value_types.items[usp_profile_weight_column(profile)];
	bool has_period =
		type.name == profile->period_type.name && type.unit == profile->period_type.unit;
	return has_period ? profile->period : 0;
}

void usp_profile_frame_text(const struct usp_profile *profile, struct usp_line line,
			    struct usp_buffer *text)
{
	const struct usp_function *function = usp_profile_function(profile, line.function);
	const char *name = usp_profile_string(profile, function->name);
	usp_buffer_append(text, name, strlen(name));
	if (function->language == USP_LANGUAGE_KERNEL)
		usp_buffer_printf(text, "_[k]");
	if (!function->file || !usp_language_is_interpreted(function->language))
		return;
	const char *file = usp_profile_string(profile, function->file);
	if (line.line)
		usp_buffer_printf(text, " (%s:%u)", file, line.line);
	else
		usp_buffer_printf(text, " (%s)", file);
}
