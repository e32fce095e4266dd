#include "profile/profile.h"

#include "profile/timeline.h"

// What `locations` holds, followed by the lines.
struct stored_location {
	uint64_t address;
	uint32_t mapping, line_count;
	struct usp_line lines[];
};

// What `samples` holds.
struct stored_sample {
	uint32_t stack, label_set;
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
	usp_intern_deinit(&profile->samples);
	free(profile->value_types.items);
	free(profile->comments.items);
	free(profile->values.items);
	free(profile);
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

uint32_t usp_profile_add_sample(struct usp_profile *profile,
				const struct usp_profile_sample *sample)
{
	struct stored_sample stored = {
		.stack = usp_intern_add(&profile->stacks, sample->locations,
					sample->depth * sizeof(*sample->locations)),
		.label_set = add_label_set(profile, sample->labels, sample->label_count),
	};
	uint32_t id = usp_intern_add(&profile->samples, &stored, sizeof(stored));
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
	const struct stored_sample *stored = usp_intern_bytes(&profile->samples, id);
	return (struct usp_profile_sample){
		.locations = usp_intern_bytes(&profile->stacks, stored->stack),
		.depth = usp_intern_size(&profile->stacks, stored->stack) / sizeof(uint32_t),
		.labels = usp_intern_bytes(&profile->label_sets, stored->label_set),
		.label_count = usp_intern_size(&profile->label_sets, stored->label_set) /
			       sizeof(struct usp_label),
		.values = &profile->values.items[id * profile->value_types.count],
	};
}

uint32_t usp_profile_sample_count(const struct usp_profile *profile)
{
	return usp_intern_count(&profile->samples);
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
