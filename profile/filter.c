#include "profile/filter.h"

#include "copy.h"
#include "profile/rank.h"
#include "profile/timeline.h"

#include <fnmatch.h>

// What a function, or a location or a stack with it, has.
enum {
	FOCUSED = 1 << 0,
	IGNORED = 1 << 1,
	// With `languages`:
	KEPT = 1 << 2, // A frame that stays and tells whose the time is.
	KEPT_KERNEL = 1 << 3,
	HIDDEN = 1 << 4, // A frame in user space that goes.
};

struct pass {
	struct usp_copy copy;
	const struct usp_filter *filter;
	uint8_t *location_traits;
	uint8_t native_code_traits;
	uint32_t native_code_location; // Or USP_NO_ID until it is needed.
	bool *chosen; // By sample.
	uint32_t *new_ids; // By sample, where there is a timeline.
	// Neighbouring samples mostly share their labels, so these are worked out on a change.
	const struct usp_label *labels;
	bool labels_pass;
	uint32_t group_location;
};

static void pass_deinit(struct pass *pass)
{
	usp_copy_deinit(&pass->copy);
	usp_profile_destroy(pass->copy.to);
	free(pass->location_traits);
	free(pass->chosen);
	free(pass->new_ids);
}

static void free_patterns(struct usp_name_pattern *patterns, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		regfree(patterns[i].regex);
		free(patterns[i].regex);
	}
	free(patterns);
}

void usp_filter_deinit(struct usp_filter *filter)
{
	free(filter->rules.items);
	free_patterns(filter->focus.items, filter->focus.count);
	free_patterns(filter->ignore.items, filter->ignore.count);
	free(filter->label_keys.items);
}

// As a regular expression, "[unknown]" would be a set of letters, and match nearly every name.
static bool is_bracketed_name(const char *text)
{
	return *text == '[' && text[1] != '^' && strcspn(text, "]") + 1 == strlen(text);
}

struct usp_error *usp_filter_add_pattern(struct usp_filter *filter, const char *text, bool ignore)
{
	const char *expression = is_bracketed_name(text) ? "^$" : text;
	struct usp_name_pattern pattern = { text, usp_alloc(sizeof(regex_t)) };
	int code = regcomp(pattern.regex, expression, REG_EXTENDED | REG_NOSUB);
	if (code) {
		char cause[128];
		regerror(code, pattern.regex, cause, sizeof(cause));
		free(pattern.regex);
		return usp_error_format(
			"'%s' is not a regular expression: %s; put \\ before a bracket that is part of the name",
			text, cause);
	}
	*usp_vector_add(ignore ? &filter->ignore : &filter->focus) = pattern;
	return NULL;
}

bool usp_filter_selects(const struct usp_filter *filter)
{
	return filter->rules.count || filter->focus.count || filter->ignore.count;
}

// Whether the text is "read_[k]" or "total (shop.py)", with the file's folders or without.
static bool is_row_of(const char *text, const struct usp_profile *profile, uint32_t id)
{
	const struct usp_function *function = usp_profile_function(profile, id);
	const char *name = usp_profile_string(profile, function->name);
	if (!usp_starts_with(text, name))
		return false;
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer row = { 0 };
	usp_profile_frame_text(profile, (struct usp_line){ .function = id }, &row);
	USP_CLEANUP(usp_freep)
	char *short_row = usp_format("%s (%s)", name,
				     usp_basename(usp_profile_string(profile, function->file)));
	return strcmp(text, usp_buffer_text(&row)) == 0 || strcmp(text, short_row) == 0;
}

static bool matches_any(const struct usp_name_pattern *patterns, size_t count,
			const struct usp_profile *profile, uint32_t id)
{
	const struct usp_function *function = usp_profile_function(profile, id);
	const char *name = usp_profile_string(profile, function->name);
	for (size_t i = 0; i < count; i++) {
		if (strcmp(patterns[i].text, name) == 0 || is_row_of(patterns[i].text, profile, id))
			return true;
		// "run" is not meant to find "[truncated]".
		if (function->language != USP_LANGUAGE_MARKER &&
		    regexec(patterns[i].regex, name, 0, NULL, 0) == 0)
			return true;
	}
	return false;
}

static bool wants_language(const struct usp_filter *filter, enum usp_language language)
{
	return !filter->languages || filter->languages & 1u << language;
}

static bool wants_interpreted(const struct usp_filter *filter)
{
	for (enum usp_language language = 0; language < USP_LANGUAGE_COUNT; language++) {
		if (usp_language_is_interpreted(language) && wants_language(filter, language))
			return true;
	}
	return false;
}

static uint8_t language_traits(const struct usp_filter *filter, const struct usp_profile *profile,
			       const struct usp_function *function)
{
	if (usp_function_is_marker(profile, function, USP_KERNEL))
		return KEPT_KERNEL;
	if (function->language == USP_LANGUAGE_KERNEL)
		return wants_language(filter, USP_LANGUAGE_KERNEL) ? KEPT_KERNEL : 0;
	if (function->language != USP_LANGUAGE_MARKER)
		return wants_language(filter, function->language) ? KEPT : HIDDEN;
	// An unverified sample has lost its interpreted frames, so its time may well be theirs.
	if (usp_function_is_marker(profile, function, USP_UNVERIFIED))
		return wants_interpreted(filter) ? KEPT : 0;
	return usp_function_is_marker(profile, function, USP_UNSAMPLED) ? KEPT : 0;
}

static uint8_t *trace_locations(const struct usp_filter *filter, const struct usp_profile *profile)
{
	uint32_t function_count = usp_intern_count(&profile->functions);
	USP_CLEANUP(usp_freep) uint8_t *functions = usp_zalloc(function_count, 1);
	for (uint32_t id = 0; id < function_count; id++) {
		functions[id] = language_traits(filter, profile, usp_profile_function(profile, id));
		if (matches_any(filter->focus.items, filter->focus.count, profile, id))
			functions[id] |= FOCUSED;
		if (matches_any(filter->ignore.items, filter->ignore.count, profile, id))
			functions[id] |= IGNORED;
	}
	uint8_t *locations = usp_zalloc(usp_intern_count(&profile->locations), 1);
	for (uint32_t id = 0; id < usp_intern_count(&profile->locations); id++) {
		struct usp_location location = usp_profile_location(profile, id);
		for (size_t i = 0; i < location.line_count; i++)
			locations[id] |= functions[location.lines[i].function];
	}
	return locations;
}

static bool names_native_code(const struct usp_name_pattern *patterns, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		if (strcmp(patterns[i].text, USP_NATIVE_CODE) == 0)
			return true;
	}
	return false;
}

static uint8_t trace_native_code(const struct usp_filter *filter)
{
	return (names_native_code(filter->focus.items, filter->focus.count) ? FOCUSED : 0) |
	       (names_native_code(filter->ignore.items, filter->ignore.count) ? IGNORED : 0);
}

static unsigned stack_traits(const struct pass *pass, const struct usp_profile_sample *sample)
{
	unsigned traits = pass->filter->focus.count ? 0 : FOCUSED;
	for (size_t i = 0; i < sample->depth; i++)
		traits |= pass->location_traits[sample->locations[i]];
	return traits;
}

static bool becomes_native_code(const struct usp_filter *filter, unsigned traits)
{
	if (!filter->languages || traits & KEPT)
		return false;
	// The kernel's frames need a caller, unless they had none or only they are asked for.
	return !(traits & KEPT_KERNEL) ||
	       (traits & HIDDEN && filter->languages != 1u << USP_LANGUAGE_KERNEL);
}

static bool rule_matches(const struct usp_label_condition *rule, const struct usp_profile *profile,
			 const struct usp_profile_sample *sample)
{
	for (size_t i = 0; i < sample->label_count; i++) {
		const char *value = usp_profile_string(profile, sample->labels[i].value);
		if (strcmp(usp_profile_string(profile, sample->labels[i].key), rule->key) == 0 &&
		    (strcmp(rule->value, value) == 0 || fnmatch(rule->value, value, 0) == 0))
			return true;
	}
	return false;
}

static bool labels_pass(const struct usp_filter *filter, const struct usp_profile *profile,
			const struct usp_profile_sample *sample)
{
	usp_vector_each (rule, &filter->rules) {
		bool passes = rule_matches(rule, profile, sample) != rule->negated;
		usp_vector_each (other, &filter->rules) {
			if (!passes && !rule->negated && !other->negated)
				passes = strcmp(other->key, rule->key) == 0 &&
					 rule_matches(other, profile, sample);
		}
		if (!passes)
			return false;
	}
	return true;
}

static bool keeps_label(const struct usp_filter *filter, const char *key)
{
	usp_vector_each (listed, &filter->label_keys) {
		if (strcmp(*listed, key) == 0)
			return filter->keeps_listed;
	}
	return !filter->keeps_listed;
}

static uint32_t add_named_location(struct usp_profile *to, const char *name,
				   enum usp_language language)
{
	struct usp_function function = { .name = usp_profile_add_string(to, name),
					 .language = language };
	struct usp_line line = { .function = usp_profile_add_function(to, &function) };
	struct usp_location location = { .mapping = USP_NO_ID, .line_count = 1, .lines = &line };
	return usp_profile_add_location(to, &location);
}

static uint32_t add_group_location(struct pass *pass, const struct usp_profile_sample *sample)
{
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer name = { 0 };
	usp_group_name(pass->copy.from, sample, pass->filter->group_keys,
		       pass->filter->group_key_count, &name);
	return add_named_location(pass->copy.to, usp_buffer_text(&name), USP_LANGUAGE_MARKER);
}

static void change_labels(struct pass *pass, const struct usp_profile_sample *sample)
{
	struct usp_copy *copy = &pass->copy;
	pass->labels = sample->labels;
	pass->labels_pass = labels_pass(pass->filter, copy->from, sample);
	copy->labels.count = 0;
	if (!pass->labels_pass)
		return;
	for (size_t i = 0; i < sample->label_count; i++) {
		if (keeps_label(pass->filter,
				usp_profile_string(copy->from, sample->labels[i].key)))
			usp_copy_label(copy, sample->labels[i]);
	}
	if (pass->filter->group_key_count)
		pass->group_location = add_group_location(pass, sample);
}

static bool is_root_marker(const struct usp_profile *profile, uint32_t location)
{
	const struct usp_function *function = usp_profile_function(
		profile, usp_profile_location(profile, location).lines[0].function);
	return usp_function_is_marker(profile, function, USP_TRUNCATED) ||
	       usp_function_is_marker(profile, function, USP_UNVERIFIED);
}

static void insert_under_root_markers(struct usp_copy *copy, uint32_t location)
{
	uint32_t *place = usp_vector_add(&copy->stack);
	for (; place > copy->stack.items && is_root_marker(copy->to, place[-1]); place--)
		place[0] = place[-1];
	*place = location;
}

static void insert_native_code(struct pass *pass)
{
	if (pass->native_code_location == USP_NO_ID)
		pass->native_code_location =
			add_named_location(pass->copy.to, USP_NATIVE_CODE, USP_LANGUAGE_NATIVE);
	insert_under_root_markers(&pass->copy, pass->native_code_location);
}

static bool keep_function(struct usp_copy *copy, struct usp_function *function)
{
	const struct pass *pass = USP_CONTAINER_OF(copy, struct pass, copy);
	return function->language == USP_LANGUAGE_MARKER ||
	       wants_language(pass->filter, function->language);
}

static uint32_t filter_sample(struct pass *pass, struct usp_profile_sample sample)
{
	if (sample.labels != pass->labels)
		change_labels(pass, &sample);
	if (!pass->labels_pass)
		return USP_NO_ID;
	unsigned traits = stack_traits(pass, &sample);
	bool is_native_code = becomes_native_code(pass->filter, traits);
	if (is_native_code)
		traits |= pass->native_code_traits;
	if ((traits & (FOCUSED | IGNORED)) != FOCUSED)
		return USP_NO_ID;
	usp_copy_stack(&pass->copy, &sample);
	if (is_native_code)
		insert_native_code(pass);
	if (pass->filter->group_key_count)
		insert_under_root_markers(&pass->copy, pass->group_location);
	return usp_copy_add(&pass->copy, sample.values);
}

static void filter_moment(void *context, const struct usp_moment *moment)
{
	struct pass *pass = context;
	struct usp_moment kept = *moment;
	kept.sample = pass->new_ids[moment->sample];
	if (kept.sample != USP_NO_ID)
		usp_timeline_add(pass->copy.to->timeline, &kept);
}

static struct usp_error *no_such_type(const struct usp_profile *profile, const char *name)
{
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer list = { 0 };
	usp_vector_each (type, &profile->value_types)
		usp_buffer_printf(&list, "%s%s", list.size ? ", " : "",
				  usp_profile_string(profile, type->name));
	return usp_error_format("it has no sample type '%s', only %s", name,
				usp_buffer_text(&list));
}

static struct usp_error *copy_kept(const struct usp_filter *filter, struct usp_profile **profile)
{
	struct usp_profile *from = *profile;
	uint32_t count = usp_profile_sample_count(from);
	USP_CLEANUP(pass_deinit)
	struct pass pass = {
		.copy = { .to = usp_profile_create(),
			  .from = from,
			  .edit_function = keep_function },
		.filter = filter,
		.location_traits = trace_locations(filter, from),
		.native_code_traits = trace_native_code(filter),
		.native_code_location = USP_NO_ID,
		.chosen = usp_zalloc(count, sizeof(bool)),
		.new_ids = from->timeline ? usp_zalloc(count, sizeof(uint32_t)) : NULL,
	};
	usp_copy_init(&pass.copy);
	usp_copy_header(&pass.copy);
	bool keeps_all = true;
	for (uint32_t id = 0; id < count; id++) {
		uint32_t new_id = filter_sample(&pass, usp_profile_sample(from, id));
		pass.chosen[id] = new_id != USP_NO_ID;
		keeps_all &= pass.chosen[id];
		if (pass.new_ids)
			pass.new_ids[id] = new_id;
	}
	if (!keeps_all) {
		// In the original, which still has the kernel's frames and the label `state`.
		const struct usp_counts part = usp_counts_of_stacks(from, pass.chosen);
		usp_counts_narrow(&pass.copy.to->counts, &part);
	}
	struct usp_error *error = NULL;
	if (from->timeline && ((error = usp_timeline_create(&pass.copy.to->timeline)) ||
			       (error = usp_timeline_each(from->timeline, filter_moment, &pass))))
		return error;
	*profile = pass.copy.to;
	pass.copy.to = from; // For pass_deinit to destroy.
	return NULL;
}

struct usp_error *usp_filter_apply(const struct usp_filter *filter, struct usp_profile **profile)
{
	size_t column = 0;
	if (filter->sample_type && !usp_profile_find_column(*profile, filter->sample_type, &column))
		return no_such_type(*profile, filter->sample_type);
	struct usp_error *error = NULL;
	if (usp_filter_selects(filter) || filter->languages || filter->keeps_listed ||
	    filter->label_keys.count || filter->group_key_count)
		error = copy_kept(filter, profile);
	if (error || !filter->sample_type)
		return error;
	usp_profile_keep_columns(*profile, &column, 1);
	(*profile)->mixed_rates &= strcmp(filter->sample_type, "samples") == 0;
	return NULL;
}
