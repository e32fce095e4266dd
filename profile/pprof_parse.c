#include "pprof_parse.h"

enum {
	MAX_FIELD_HEAD_SIZE = 20, // A key and a length.
	MAX_TABLE_SIZE = 16 << 20,
	MAX_LABELS = 1024,
	MAX_INLINED = 1024,
	FIELDS_TO_RECOGNISE = 64,
};

// The functions here return NULL, or what is wrong.
#define MALFORMED "a pprof record is damaged"
#define CUT_OFF "it is cut off inside a pprof record"
#define TABLE_FULL "a pprof table has more than the limit of 16,777,216 entries"

struct field {
	uint64_t id;
	unsigned wire;
	uint64_t number; // For a field of bytes, their size.
	struct usp_cursor bytes; // Its encoded value: for a varint, a packed list of one.
};

// Leaves the cursor in front of the contents, unless the field is a varint.
static bool read_field_head(struct usp_cursor *cur, struct field *ret)
{
	uint64_t key;
	if (!usp_cursor_uleb(cur, &key) || key < 8)
		return false;
	*ret = (struct field){ .id = key >> 3, .wire = key & 7, .bytes = *cur };
	if (ret->wire == WIRE_FIXED64 || ret->wire == WIRE_FIXED32) {
		ret->number = ret->wire == WIRE_FIXED64 ? sizeof(uint64_t) : sizeof(uint32_t);
		return true;
	}
	if ((ret->wire != WIRE_VARINT && ret->wire != WIRE_BYTES) ||
	    !usp_cursor_uleb(cur, &ret->number))
		return false;
	ret->bytes.end = cur->next;
	return true;
}

static bool read_field_contents(struct usp_cursor *cur, struct field *field)
{
	return field->wire == WIRE_VARINT || usp_cursor_split(cur, field->number, &field->bytes);
}

static bool read_field(struct usp_cursor *cur, struct field *ret)
{
	return read_field_head(cur, ret) && read_field_contents(cur, ret);
}

static bool is_list(const struct field *field, unsigned id)
{
	return field->id == id && (field->wire == WIRE_VARINT || field->wire == WIRE_BYTES);
}

static bool is_record(const struct field *field, unsigned id)
{
	return field->id == id && field->wire == WIRE_BYTES;
}

static bool read_numbers(struct usp_cursor cur, struct usp_pprof_fields *ret)
{
	*ret = (struct usp_pprof_fields){ 0 };
	for (struct field field; usp_cursor_left(&cur);) {
		if (!read_field(&cur, &field))
			return false;
		if (field.wire == WIRE_VARINT && field.id < USP_COUNT(ret->at))
			ret->at[field.id] = field.number;
	}
	return true;
}

static bool holds_records(uint64_t id)
{
	return id <= PROFILE_STRING || id == PROFILE_PERIOD_TYPE;
}

// Text can pass for a few fields. But only UTF-16 has control bytes, and its records are malformed.
bool usp_pprof_recognise(struct usp_cursor head)
{
	bool is_binary = false;
	for (const uint8_t *byte = head.next; byte < head.end && !is_binary; byte++)
		is_binary = *byte < '\t';
	size_t records = 0;
	for (int i = 0; is_binary && i < FIELDS_TO_RECOGNISE && usp_cursor_left(&head) > 1; i++) {
		struct field field;
		struct usp_pprof_fields numbers;
		if (!read_field_head(&head, &field) ||
		    (holds_records(field.id) && field.wire != WIRE_BYTES))
			return false;
		if (!read_field_contents(&head, &field))
			break;
		if (!holds_records(field.id))
			continue;
		if (field.id != PROFILE_STRING && !read_numbers(field.bytes, &numbers))
			return false;
		records++;
	}
	return records;
}

static const char *add_record(struct usp_pprof_table *table, const struct usp_pprof_fields *record)
{
	// The id is the first field in each of the three tables.
	size_t count = table->places.count;
	if (count == MAX_TABLE_SIZE)
		return TABLE_FULL;
	usp_map_put(&table->places, record->at[FUNCTION_ID])->number = count;
	if (table->places.count == count)
		return "two pprof records have the same id; if files were joined, name each by itself";
	*usp_vector_add(&table->records) = *record;
	return NULL;
}

static const char *parse_location(struct usp_pprof *file, struct usp_cursor cur,
				  struct usp_pprof_fields *location)
{
	location->at[LOCATION_FIRST_LINE] = file->lines.count;
	location->at[LOCATION_LINE_COUNT] = 0;
	for (struct field field; read_field(&cur, &field);) {
		struct usp_pprof_fields line;
		if (!is_record(&field, LOCATION_LINE))
			continue;
		if (!read_numbers(field.bytes, &line))
			return MALFORMED;
		if (location->at[LOCATION_LINE_COUNT]++ == MAX_INLINED)
			return "a location has more than the limit of 1,024 inlined calls";
		if (file->lines.count == MAX_TABLE_SIZE)
			return TABLE_FULL;
		*usp_vector_add(&file->lines) =
			(struct usp_pprof_line){ line.at[LINE_FUNCTION], line.at[LINE_NUMBER] };
	}
	return add_record(&file->locations, location);
}

static const char *parse_stack(struct usp_pprof *file, struct usp_cursor cur)
{
	for (uint64_t id; usp_cursor_left(&cur);) {
		if (!usp_cursor_uleb(&cur, &id))
			return MALFORMED;
		if (file->stack.count == USP_MAX_FRAMES)
			return USP_TOO_DEEP;
		struct usp_map_entry *index = usp_map_put(&file->location_indexes, id);
		if (!index->number) {
			*usp_vector_add(&file->location_ids) = id;
			index->number = file->location_ids.count;
		}
		*usp_vector_add(&file->stack) = index->number - 1;
	}
	return file->location_ids.count > MAX_TABLE_SIZE ? TABLE_FULL : NULL;
}

static const char *parse_values(struct usp_pprof *file, struct usp_cursor cur)
{
	for (uint64_t value; usp_cursor_left(&cur);) {
		if (!usp_cursor_uleb(&cur, &value))
			return MALFORMED;
		if (file->values.count == USP_PPROF_MAX_TYPES)
			return "a sample has more than the limit of 64 values";
		if (!usp_total_add(&file->totals[file->values.count], (int64_t)value))
			return "the values add up to more than the limit of 2^62";
		*usp_vector_add(&file->values) = (int64_t)value;
	}
	return NULL;
}

static const char *parse_label(struct usp_pprof *file, struct usp_cursor cur)
{
	struct usp_pprof_fields label;
	if (!read_numbers(cur, &label))
		return MALFORMED;
	if (file->sample_labels.count == MAX_LABELS)
		return "a sample has more than the limit of 1,024 labels";
	uint32_t id = usp_intern_add(&file->labels, &label, sizeof(label));
	*usp_vector_add(&file->sample_labels) = (struct usp_label){ .key = id, .value = 1 };
	return NULL;
}

static const char *parse_sample(struct usp_pprof *file, struct usp_cursor cur)
{
	const char *fault = NULL;
	file->stack.count = file->values.count = file->sample_labels.count = 0;
	for (struct field field; !fault && usp_cursor_left(&cur);) {
		if (!read_field(&cur, &field))
			fault = MALFORMED;
		else if (is_list(&field, SAMPLE_LOCATION))
			fault = parse_stack(file, field.bytes);
		else if (is_list(&field, SAMPLE_VALUE))
			fault = parse_values(file, field.bytes);
		else if (is_record(&field, SAMPLE_LABEL))
			fault = parse_label(file, field.bytes);
	}
	if (fault)
		return fault;
	struct usp_profile *samples = file->samples;
	for (size_t i = 0; !usp_profile_sample_count(samples) && i < file->values.count; i++)
		usp_profile_add_value_type(samples, NULL, NULL);
	if (!file->values.count || file->values.count != samples->value_types.count)
		return "a sample does not have one value for each sample type";
	usp_profile_add_sample(samples, &(struct usp_profile_sample){
						.locations = file->stack.items,
						.depth = file->stack.count,
						.labels = file->sample_labels.items,
						.label_count = file->sample_labels.count,
						.values = file->values.items,
					});
	return NULL;
}

static const char *parse_string(struct usp_pprof *file, struct usp_cursor cur)
{
	if (file->strings.count == MAX_TABLE_SIZE)
		return TABLE_FULL;
	size_t size = strnlen((const char *)cur.next, usp_cursor_left(&cur));
	*usp_vector_add(&file->strings) = usp_intern_add(&file->profile->strings, cur.next, size);
	return NULL;
}

static const char *parse_comments(struct usp_pprof *file, struct usp_cursor cur)
{
	for (uint64_t index; usp_cursor_left(&cur);) {
		if (!usp_cursor_uleb(&cur, &index) || index >= MAX_TABLE_SIZE)
			return MALFORMED;
		usp_intern_add(&file->comments, &index, sizeof(index));
	}
	return NULL;
}

static const char *parse_field(struct usp_pprof *file, const struct field *field)
{
	if (is_list(field, PROFILE_COMMENT))
		return parse_comments(file, field->bytes);
	if (!holds_records(field->id)) {
		if (field->wire == WIRE_VARINT && field->id < USP_COUNT(file->numbers))
			file->numbers[field->id] = field->number;
		return NULL;
	}
	if (is_record(field, PROFILE_SAMPLE))
		return parse_sample(file, field->bytes);
	if (is_record(field, PROFILE_STRING))
		return parse_string(file, field->bytes);

	struct usp_pprof_fields record;
	if (field->wire != WIRE_BYTES || !read_numbers(field->bytes, &record))
		return MALFORMED;
	switch (field->id) {
	case PROFILE_SAMPLE_TYPE:
		if (file->value_types.count == USP_PPROF_MAX_TYPES)
			return "it has more than the limit of 64 sample types";
		*usp_vector_add(&file->value_types) = record;
		return NULL;
	case PROFILE_MAPPING:
		return add_record(&file->mappings, &record);
	case PROFILE_LOCATION:
		return parse_location(file, field->bytes, &record);
	case PROFILE_FUNCTION:
		return add_record(&file->functions, &record);
	default:
		file->period_type = record;
		return NULL;
	}
}

static const char *parse_next(struct usp_pprof *file, struct usp_source *source)
{
	struct field field;
	bool has_room = usp_source_want(source, MAX_FIELD_HEAD_SIZE);
	if (!read_field_head(&source->window, &field))
		return has_room ? MALFORMED : CUT_OFF;
	if (field.wire != WIRE_VARINT) {
		if (field.number > USP_MAX_RECORD_SIZE)
			return "a pprof record is larger than the limit of 16 MiB";
		usp_source_want(source, field.number);
	}
	return read_field_contents(&source->window, &field) ? parse_field(file, &field) : CUT_OFF;
}

static size_t table_memory(const struct usp_pprof_table *table)
{
	return usp_map_memory(&table->places) + usp_vector_memory(&table->records);
}

size_t usp_pprof_memory(const struct usp_pprof *file)
{
	return usp_profile_memory(file->profile) + usp_profile_memory(file->samples) +
	       usp_vector_memory(&file->strings) + usp_intern_memory(&file->comments) +
	       table_memory(&file->mappings) + table_memory(&file->locations) +
	       table_memory(&file->functions) + usp_vector_memory(&file->lines) +
	       usp_vector_memory(&file->location_ids) + usp_map_memory(&file->location_indexes) +
	       usp_intern_memory(&file->labels);
}

struct usp_error *usp_pprof_parse(struct usp_pprof *file, struct usp_source *source,
				  struct usp_profile *profile)
{
	*file = (struct usp_pprof){ .profile = profile, .samples = usp_profile_create() };
	while (usp_source_want(source, 1) && usp_source_affords(source, usp_pprof_memory(file))) {
		const char *fault = parse_next(file, source);
		if (fault)
			return usp_error_format("%s", fault);
	}
	return NULL;
}

static void table_deinit(struct usp_pprof_table *table)
{
	usp_map_deinit(&table->places);
	free(table->records.items);
}

void usp_pprof_deinit(struct usp_pprof *file)
{
	free(file->strings.items);
	free(file->value_types.items);
	usp_intern_deinit(&file->comments);
	table_deinit(&file->mappings);
	table_deinit(&file->locations);
	table_deinit(&file->functions);
	free(file->lines.items);
	usp_profile_destroy(file->samples);
	free(file->location_ids.items);
	usp_map_deinit(&file->location_indexes);
	usp_intern_deinit(&file->labels);
	free(file->stack.items);
	free(file->sample_labels.items);
	free(file->values.items);
}
