// Turns a parsed pprof file into a profile.
#include "frame.h"
#include "pprof_header.h"
#include "pprof_parse.h"

#include <inttypes.h>

// Labels are short, and many samples share them. Only what is longer counts as spelled out.
enum { FREE_LABEL_SIZE = 256 };

// By index in the file's tables, the id in the profile.
struct resolver {
	struct usp_pprof file;
	struct usp_source *source;
	struct usp_profile *profile;
	uint32_t *mappings, *functions, *locations;
	USP_VECTOR(struct usp_label) labels;
	USP_VECTOR(struct usp_line) lines; // Scratch space.
	// A few bytes can refer to a long name or to many inlined calls, which the outputs then
	// spell out. So each such use counts as memory.
	uint64_t spelled_size;
	bool is_ours;
	const char *missing; // The first kind of thing that is referred to and not there.
};

static void resolver_deinit(struct resolver *resolver)
{
	usp_pprof_deinit(&resolver->file);
	free(resolver->mappings);
	free(resolver->functions);
	free(resolver->locations);
	free(resolver->labels.items);
	free(resolver->lines.items);
}

static void note_missing(struct resolver *resolver, const char *kind)
{
	if (!resolver->missing)
		resolver->missing = kind;
}

static bool is_affordable(struct resolver *resolver)
{
	return usp_source_affords(resolver->source,
				  usp_pprof_memory(&resolver->file) + resolver->spelled_size);
}

static size_t string_size(const struct resolver *resolver, uint32_t id)
{
	return usp_intern_size(&resolver->profile->strings, id);
}

static uint32_t string_id(struct resolver *resolver, uint64_t index)
{
	if (index < resolver->file.strings.count) {
		uint32_t id = resolver->file.strings.items[index];
		resolver->spelled_size += string_size(resolver, id);
		return id;
	}
	note_missing(resolver, "string");
	return 0;
}

static const char *string_at(struct resolver *resolver, uint64_t index)
{
	return usp_profile_string(resolver->profile, string_id(resolver, index));
}

static struct usp_value_type resolve_type(struct resolver *resolver,
					  const struct usp_pprof_fields *type)
{
	return (struct usp_value_type){ .name = string_id(resolver, type->at[VALUE_TYPE_NAME]),
					.unit = string_id(resolver, type->at[VALUE_TYPE_UNIT]) };
}

static void resolve_header(struct resolver *resolver)
{
	struct usp_pprof *file = &resolver->file;
	struct usp_profile *profile = resolver->profile;
	usp_vector_each (type, &file->value_types)
		*usp_vector_add(&profile->value_types) = resolve_type(resolver, type);
	profile->period_type = resolve_type(resolver, &file->period_type);
	profile->default_type = string_id(resolver, file->numbers[PROFILE_DEFAULT_TYPE]);
	profile->period = USP_MAX((int64_t)file->numbers[PROFILE_PERIOD], 0);
	profile->start_unix_ns = USP_MAX((int64_t)file->numbers[PROFILE_TIME], 0);
	profile->duration_ns = USP_MAX((int64_t)file->numbers[PROFILE_DURATION], 0);
	for (uint32_t i = 0; i < usp_intern_count(&file->comments); i++) {
		uint64_t index = *(const uint64_t *)usp_intern_bytes(&file->comments, i);
		const char *comment = string_at(resolver, index);
		if (usp_starts_with(comment, USP_PPROF_HEADER)) {
			usp_pprof_header_parse(profile, comment, !resolver->is_ours);
			resolver->is_ours = true;
		} else {
			*usp_vector_add(&profile->comments) = string_id(resolver, index);
		}
	}
}

static uint32_t resolve_mapping(struct resolver *resolver, const struct usp_pprof_fields *record)
{
	struct usp_profile_mapping mapping = {
		.file = string_id(resolver, record->at[MAPPING_FILE]),
		.build_id = string_id(resolver, record->at[MAPPING_BUILD_ID]),
		.start = record->at[MAPPING_START],
		.limit = record->at[MAPPING_LIMIT],
		.file_off = record->at[MAPPING_FILE_OFFSET],
	};
	return usp_profile_add_mapping(resolver->profile, &mapping);
}

// Takes "[LANGUAGE]" off the front of the system name.
static bool untag(struct usp_profile *profile, struct usp_function *function)
{
	const char *tag = usp_profile_string(profile, function->system_name);
	for (uint32_t language = 0; *tag == '[' && language < USP_LANGUAGE_COUNT; language++) {
		size_t size = strlen(usp_language_names[language]);
		if (usp_starts_with(tag + 1, usp_language_names[language]) &&
		    tag[size + 1] == ']') {
			function->language = language;
			function->system_name = usp_profile_add_string(profile, tag + size + 2);
			return true;
		}
	}
	return false;
}

static uint32_t resolve_function(struct resolver *resolver, const struct usp_pprof_fields *record)
{
	struct usp_profile *profile = resolver->profile;
	struct usp_function function = {
		.name = string_id(resolver, record->at[FUNCTION_NAME]),
		.system_name = string_id(resolver, record->at[FUNCTION_SYSTEM_NAME]),
		.file = string_id(resolver, record->at[FUNCTION_FILE]),
		.first_line = record->at[FUNCTION_FIRST_LINE],
	};
	if (untag(profile, &function) || resolver->is_ours)
		return usp_profile_add_function(profile, &function);
	if (!function.name)
		function.name = function.system_name;
	function.language = usp_language_of_file(usp_profile_string(profile, function.file));
	if (usp_is_marker_name(usp_profile_string(profile, function.name)))
		function.language = USP_LANGUAGE_MARKER;
	return function.name ? usp_profile_add_function(profile, &function) : USP_NO_ID;
}

static uint32_t find_id(struct resolver *resolver, const struct usp_pprof_table *table,
			const uint32_t *ids, uint64_t id_in_file, const char *kind)
{
	const struct usp_map_entry *place = usp_map_find(&table->places, id_in_file);
	if (!place && kind)
		note_missing(resolver, kind);
	return place ? ids[place->number] : USP_NO_ID;
}

// For a producer that leaves the names to its reader.
static uint32_t name_by_address(struct usp_profile *profile, const struct usp_location *location)
{
	const struct usp_profile_mapping *mapping =
		location->mapping == USP_NO_ID ? NULL
					       : usp_profile_mapping(profile, location->mapping);
	USP_CLEANUP(usp_freep) char *name = NULL;
	if (mapping && mapping->file && location->address >= mapping->start)
		name = usp_format("%s+0x%" PRIx64,
				  usp_basename(usp_profile_string(profile, mapping->file)),
				  location->address - mapping->start + mapping->file_off);
	else
		name = usp_format("0x%" PRIx64, location->address);
	struct usp_function function = { .name = usp_profile_add_string(profile, name) };
	return usp_profile_add_function(profile, &function);
}

static void spell_line(struct resolver *resolver, uint32_t function_id, uint32_t mapping)
{
	const struct usp_function *function = usp_profile_function(resolver->profile, function_id);
	uint32_t module =
		mapping == USP_NO_ID ? 0 : usp_profile_mapping(resolver->profile, mapping)->file;
	resolver->spelled_size += string_size(resolver, function->name) +
				  string_size(resolver, function->file) +
				  string_size(resolver, module);
}

static uint32_t resolve_location(struct resolver *resolver, const struct usp_pprof_fields *record)
{
	struct usp_pprof *file = &resolver->file;
	// Like pprof itself, take a mapping that is not there for none.
	struct usp_location location = {
		.address = record->at[LOCATION_ADDRESS],
		.mapping = find_id(resolver, &file->mappings, resolver->mappings,
				   record->at[LOCATION_MAPPING], NULL),
		.line_count = USP_MAX(record->at[LOCATION_LINE_COUNT], 1),
	};
	resolver->lines.count = 0;
	for (size_t i = 0; i < location.line_count; i++) {
		struct usp_pprof_line line = { 0 };
		if (record->at[LOCATION_LINE_COUNT])
			line = file->lines.items[record->at[LOCATION_FIRST_LINE] + i];
		uint32_t function = find_id(resolver, &file->functions, resolver->functions,
					    line.function, line.function ? "function" : NULL);
		if (function == USP_NO_ID)
			function = name_by_address(resolver->profile, &location);
		spell_line(resolver, function, location.mapping);
		if (!is_affordable(resolver))
			return USP_NO_ID;
		*usp_vector_add(&resolver->lines) =
			(struct usp_line){ function, line.number <= UINT32_MAX ? line.number : 0 };
	}
	location.lines = resolver->lines.items;
	return usp_profile_add_location(resolver->profile, &location);
}

static struct usp_label resolve_label(struct resolver *resolver,
				      const struct usp_pprof_fields *record)
{
	struct usp_label label = { .key = string_id(resolver, record->at[LABEL_KEY]),
				   .value = string_id(resolver, record->at[LABEL_TEXT]) };
	if (!label.value && (record->at[LABEL_NUMBER] || record->at[LABEL_UNIT])) {
		char number[24];
		snprintf(number, sizeof(number), "%" PRId64, (int64_t)record->at[LABEL_NUMBER]);
		label.value = usp_profile_add_string(resolver->profile, number);
	}
	return label;
}

static bool resolve_table(struct resolver *resolver, const struct usp_pprof_table *table,
			  uint32_t (*resolve)(struct resolver *, const struct usp_pprof_fields *),
			  uint32_t **ids_ret)
{
	*ids_ret = usp_zalloc(table->records.count, sizeof(**ids_ret));
	for (size_t i = 0; i < table->records.count && !resolver->source->error; i++) {
		(*ids_ret)[i] = resolve(resolver, &table->records.items[i]);
		is_affordable(resolver);
	}
	return !resolver->source->error;
}

static bool resolve_tables(struct resolver *resolver)
{
	struct usp_pprof *file = &resolver->file;
	if (!resolve_table(resolver, &file->mappings, resolve_mapping, &resolver->mappings) ||
	    !resolve_table(resolver, &file->functions, resolve_function, &resolver->functions) ||
	    !resolve_table(resolver, &file->locations, resolve_location, &resolver->locations))
		return false;
	for (uint32_t id = 0; id < usp_intern_count(&file->labels); id++)
		*usp_vector_add(&resolver->labels) =
			resolve_label(resolver, usp_intern_bytes(&file->labels, id));
	// From here on, these are ids in the profile.
	usp_vector_each (id, &file->location_ids)
		*id = find_id(resolver, &file->locations, resolver->locations, *id, "location");
	return true;
}

// The stacks are most of a large file's memory, so they are changed in place and not copied.
static void resolve_stacks(struct resolver *resolver)
{
	struct usp_pprof *file = &resolver->file;
	usp_vector_each (entry, &file->samples->stacks.entries) {
		uint32_t *stack = (uint32_t *)entry->bytes;
		for (size_t i = 0; i < entry->size / sizeof(*stack); i++)
			stack[i] = file->location_ids.items[stack[i]];
	}
	usp_intern_move(&resolver->profile->stacks, &file->samples->stacks);
}

static struct usp_error *resolve_sample(struct resolver *resolver, struct usp_profile_sample sample)
{
	struct usp_pprof *file = &resolver->file;
	size_t frames = 0;
	for (size_t i = 0; i < sample.depth; i++)
		frames += usp_profile_location(resolver->profile, sample.locations[i]).line_count;
	if (frames > USP_MAX_FRAMES)
		return usp_error_format(USP_TOO_DEEP);
	resolver->spelled_size += (frames - sample.depth) * sizeof(uint32_t);
	file->sample_labels.count = 0;
	for (size_t i = 0; i < sample.label_count; i++) {
		struct usp_label label = resolver->labels.items[sample.labels[i].key];
		size_t size = string_size(resolver, label.key) + string_size(resolver, label.value);
		resolver->spelled_size += size - USP_MIN(size, FREE_LABEL_SIZE);
		*usp_vector_add(&file->sample_labels) = label;
	}
	sample.labels = file->sample_labels.items;
	usp_profile_add_sample(resolver->profile, &sample);
	return NULL;
}

struct usp_error *usp_pprof_read(struct usp_source *source, struct usp_profile *profile)
{
	USP_CLEANUP(resolver_deinit)
	struct resolver resolver = { .source = source, .profile = profile };
	struct usp_error *error = usp_pprof_parse(&resolver.file, source, profile);
	if (error || source->error)
		return error;
	resolve_header(&resolver);
	if (!resolve_tables(&resolver))
		return NULL;
	if (!profile->value_types.count)
		note_missing(&resolver, "sample type");
	if (resolver.missing)
		return usp_error_format("it is cut off or damaged: a pprof %s is missing",
					resolver.missing);

	const struct usp_profile *samples = resolver.file.samples;
	uint32_t count = usp_profile_sample_count(samples);
	if (count && samples->value_types.count != profile->value_types.count)
		return usp_error_format("a sample does not have one value for each sample type");
	resolve_stacks(&resolver);
	for (uint32_t id = 0; id < count && !error && is_affordable(&resolver); id++)
		error = resolve_sample(&resolver, usp_profile_sample(samples, id));
	if (!error && !source->error)
		usp_pprof_header_complete(profile);
	return error;
}
