#include "copy.h"

// In a table of ids, USP_NO_ID stands for what is not copied yet.
#define LEFT_OUT (USP_NO_ID - 1)

static uint32_t *create_ids(const struct usp_intern *table)
{
	size_t size = usp_intern_count(table) * sizeof(uint32_t);
	return memset(usp_alloc(size), 0xff, size);
}

void usp_copy_init(struct usp_copy *copy)
{
	copy->strings = create_ids(&copy->from->strings);
	copy->mappings = create_ids(&copy->from->mappings);
	copy->functions = create_ids(&copy->from->functions);
	copy->locations = create_ids(&copy->from->locations);
}

void usp_copy_deinit(struct usp_copy *copy)
{
	free(copy->strings);
	free(copy->mappings);
	free(copy->functions);
	free(copy->locations);
	free(copy->lines.items);
	free(copy->stack.items);
	free(copy->labels.items);
}

uint32_t usp_copy_string(struct usp_copy *copy, uint32_t id)
{
	if (copy->strings[id] == USP_NO_ID)
		copy->strings[id] =
			usp_profile_add_string(copy->to, usp_profile_string(copy->from, id));
	return copy->strings[id];
}

struct usp_value_type usp_copy_type(struct usp_copy *copy, struct usp_value_type type)
{
	type.name = usp_copy_string(copy, type.name);
	type.unit = usp_copy_string(copy, type.unit);
	return type;
}

struct usp_profile_mapping usp_copy_mapping(struct usp_copy *copy, uint32_t id)
{
	struct usp_profile_mapping mapping = *usp_profile_mapping(copy->from, id);
	mapping.file = usp_copy_string(copy, mapping.file);
	mapping.build_id = usp_copy_string(copy, mapping.build_id);
	return mapping;
}

void usp_copy_header(struct usp_copy *copy)
{
	struct usp_profile *to = copy->to;
	const struct usp_profile *from = copy->from;
	usp_vector_each (type, &from->value_types)
		*usp_vector_add(&to->value_types) = usp_copy_type(copy, *type);
	to->default_type = usp_copy_string(copy, from->default_type);
	to->period_type = usp_copy_type(copy, from->period_type);
	to->period = from->period;
	to->mixed_rates = from->mixed_rates;
	to->start_unix_ns = from->start_unix_ns;
	to->duration_ns = from->duration_ns;
	to->counts = from->counts;
	to->speed = from->speed;
	usp_vector_each (comment, &from->comments)
		*usp_vector_add(&to->comments) = usp_copy_string(copy, *comment);
	for (uint32_t id = 0; id < usp_intern_count(&from->mappings); id++) {
		struct usp_profile_mapping mapping = usp_copy_mapping(copy, id);
		copy->mappings[id] = usp_profile_add_mapping(to, &mapping);
	}
}

static uint32_t copy_function(struct usp_copy *copy, uint32_t id)
{
	struct usp_function function = *usp_profile_function(copy->from, id);
	function.name = usp_copy_string(copy, function.name);
	function.system_name = usp_copy_string(copy, function.system_name);
	function.file = usp_copy_string(copy, function.file);
	if (copy->edit_function && !copy->edit_function(copy, &function))
		return LEFT_OUT;
	return usp_profile_add_function(copy->to, &function);
}

static uint32_t copy_location(struct usp_copy *copy, uint32_t id)
{
	struct usp_location location = usp_profile_location(copy->from, id);
	copy->lines.count = 0;
	for (size_t i = 0; i < location.line_count; i++) {
		struct usp_line line = location.lines[i];
		uint32_t *function = &copy->functions[line.function];
		if (*function == USP_NO_ID)
			*function = copy_function(copy, line.function);
		if (*function != LEFT_OUT)
			*usp_vector_add(&copy->lines) = (struct usp_line){ *function, line.line };
	}
	if (!copy->lines.count)
		return LEFT_OUT;
	location.lines = copy->lines.items;
	location.line_count = copy->lines.count;
	if (copy->edit_location)
		copy->edit_location(copy, &location);
	if (location.mapping != USP_NO_ID)
		location.mapping = copy->mappings[location.mapping];
	return usp_profile_add_location(copy->to, &location);
}

void usp_copy_stack(struct usp_copy *copy, const struct usp_profile_sample *sample)
{
	copy->stack.count = 0;
	usp_vector_reserve(&copy->stack, sample->depth);
	for (size_t i = 0; i < sample->depth; i++) {
		uint32_t *location = &copy->locations[sample->locations[i]];
		if (*location == USP_NO_ID)
			*location = copy_location(copy, sample->locations[i]);
		if (*location != LEFT_OUT)
			copy->stack.items[copy->stack.count++] = *location;
	}
}

void usp_copy_label(struct usp_copy *copy, struct usp_label label)
{
	label.key = usp_copy_string(copy, label.key);
	label.value = usp_copy_string(copy, label.value);
	*usp_vector_add(&copy->labels) = label;
}

uint32_t usp_copy_add(struct usp_copy *copy, const int64_t *values)
{
	struct usp_profile_sample sample = {
		.locations = copy->stack.items,
		.depth = copy->stack.count,
		.labels = copy->labels.items,
		.label_count = copy->labels.count,
		.values = values,
	};
	return usp_profile_add_sample(copy->to, &sample);
}
