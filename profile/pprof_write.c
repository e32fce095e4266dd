// pprof: a gzipped protocol buffer, written a record at a time.
#include "base/text.h"
#include "formats.h"
#include "pprof.h"
#include "pprof_header.h"

#include <zlib.h>

enum {
	CHUNK_SIZE = 64 * 1024,
	GZIP_WINDOW_BITS = 15 + 16,
	// A recording rewrites its file every few seconds; the higher levels save little here.
	GZIP_LEVEL = 3,
};

struct writer {
	const struct usp_profile *profile;
	FILE *file;
	z_stream gzip;
	struct usp_buffer pending, record, part; // A record nests in `pending`, a part in `record`.
	struct usp_intern extra_strings; // They follow the profile's own in the table.
};

static void writer_deinit(struct writer *writer)
{
	deflateEnd(&writer->gzip);
	usp_buffer_deinit(&writer->pending);
	usp_buffer_deinit(&writer->record);
	usp_buffer_deinit(&writer->part);
	usp_intern_deinit(&writer->extra_strings);
}

static void put_varint(struct usp_buffer *out, uint64_t value)
{
	uint8_t bytes[10];
	size_t size = 0;
	for (; value >= 0x80; value >>= 7)
		bytes[size++] = value | 0x80;
	bytes[size++] = value;
	usp_buffer_append(out, bytes, size);
}

static void put_number(struct usp_buffer *out, unsigned field, uint64_t value)
{
	if (!value)
		return;
	put_varint(out, field << 3 | WIRE_VARINT);
	put_varint(out, value);
}

// Leaves `contents` empty.
static void put_nested(struct usp_buffer *out, unsigned field, struct usp_buffer *contents)
{
	put_varint(out, field << 3 | WIRE_BYTES);
	put_varint(out, contents->size);
	usp_buffer_append(out, contents->data, contents->size);
	contents->size = 0;
}

static void compress_pending(struct writer *writer, int flush)
{
	uint8_t chunk[CHUNK_SIZE / 4];
	writer->gzip.next_in = writer->pending.data;
	writer->gzip.avail_in = writer->pending.size;
	do {
		writer->gzip.next_out = chunk;
		writer->gzip.avail_out = sizeof(chunk);
		deflate(&writer->gzip, flush);
		fwrite(chunk, 1, sizeof(chunk) - writer->gzip.avail_out, writer->file);
	} while (!writer->gzip.avail_out);
	writer->pending.size = 0;
}

static void end_record(struct writer *writer, unsigned field)
{
	put_nested(&writer->pending, field, &writer->record);
	if (writer->pending.size >= CHUNK_SIZE)
		compress_pending(writer, Z_NO_FLUSH);
}

// Takes the text.
static uint64_t add_extra_string(struct writer *writer, char *text)
{
	uint64_t index = usp_intern_add_text(&writer->extra_strings, text);
	free(text);
	return usp_intern_count(&writer->profile->strings) + index;
}

static void write_value_type(struct writer *writer, unsigned field, struct usp_value_type type)
{
	put_number(&writer->record, VALUE_TYPE_NAME, type.name);
	put_number(&writer->record, VALUE_TYPE_UNIT, type.unit);
	end_record(writer, field);
}

static void write_header(struct writer *writer)
{
	const struct usp_profile *profile = writer->profile;
	for (size_t i = 0; i < profile->value_types.count; i++)
		write_value_type(writer, PROFILE_SAMPLE_TYPE, profile->value_types.items[i]);
	if (profile->period_type.name)
		write_value_type(writer, PROFILE_PERIOD_TYPE, profile->period_type);
	put_number(&writer->pending, PROFILE_PERIOD, profile->period);
	put_number(&writer->pending, PROFILE_TIME, profile->start_unix_ns);
	put_number(&writer->pending, PROFILE_DURATION, profile->duration_ns);
	put_number(&writer->pending, PROFILE_DEFAULT_TYPE, profile->default_type);

	put_varint(&writer->record, add_extra_string(writer, usp_pprof_header_format(profile)));
	for (size_t i = 0; i < profile->comments.count; i++)
		put_varint(&writer->record, profile->comments.items[i]);
	end_record(writer, PROFILE_COMMENT);
}

// Only a number that reads back as the same text. pprof drops a numeric label of 0.
static bool is_numeric(const char *key, const char *value)
{
	if (strcmp(key, "pid") != 0 && strcmp(key, "tid") != 0 && strcmp(key, "bytes") != 0)
		return false;
	size_t digits = strspn(value, "0123456789");
	return digits && digits <= 18 && !value[digits] && *value != '0';
}

static void write_sample(struct writer *writer, struct usp_profile_sample sample)
{
	const struct usp_profile *profile = writer->profile;
	struct usp_buffer *part = &writer->part;
	for (size_t i = 0; i < sample.depth; i++)
		put_varint(part, sample.locations[i] + 1);
	put_nested(&writer->record, SAMPLE_LOCATION, part);
	for (size_t i = 0; i < profile->value_types.count; i++)
		put_varint(part, sample.values[i]);
	put_nested(&writer->record, SAMPLE_VALUE, part);
	for (size_t i = 0; i < sample.label_count; i++) {
		struct usp_label label = sample.labels[i];
		const char *value = usp_profile_string(profile, label.value);
		put_number(part, LABEL_KEY, label.key);
		if (is_numeric(usp_profile_string(profile, label.key), value))
			put_number(part, LABEL_NUMBER, strtoull(value, NULL, 10));
		else
			put_number(part, LABEL_TEXT, label.value);
		put_nested(&writer->record, SAMPLE_LABEL, part);
	}
	end_record(writer, PROFILE_SAMPLE);
}

static void write_mapping(struct writer *writer, uint32_t id)
{
	const struct usp_profile_mapping *mapping = usp_profile_mapping(writer->profile, id);
	struct usp_buffer *record = &writer->record;
	put_number(record, MAPPING_ID, id + 1);
	put_number(record, MAPPING_START, mapping->start);
	put_number(record, MAPPING_LIMIT, mapping->limit);
	put_number(record, MAPPING_FILE_OFFSET, mapping->file_off);
	put_number(record, MAPPING_FILE, mapping->file);
	put_number(record, MAPPING_BUILD_ID, mapping->build_id);
	// The names are final: a reader is not to look for the binary.
	for (unsigned field = MAPPING_HAS_FUNCTIONS; field <= MAPPING_HAS_INLINE_FRAMES; field++)
		put_number(record, field, true);
	end_record(writer, PROFILE_MAPPING);
}

static void write_location(struct writer *writer, uint32_t id)
{
	struct usp_location location = usp_profile_location(writer->profile, id);
	put_number(&writer->record, LOCATION_ID, id + 1);
	if (location.mapping != USP_NO_ID)
		put_number(&writer->record, LOCATION_MAPPING, location.mapping + 1);
	put_number(&writer->record, LOCATION_ADDRESS, location.address);
	for (size_t i = 0; i < location.line_count; i++) {
		put_number(&writer->part, LINE_FUNCTION, location.lines[i].function + 1);
		put_number(&writer->part, LINE_NUMBER, location.lines[i].line);
		put_nested(&writer->record, LOCATION_LINE, &writer->part);
	}
	end_record(writer, PROFILE_LOCATION);
}

// The language goes in front of the system name, where other tools keep it and do not show it.
// That also stops pprof from taking a name such as "<module>" for C++ and cutting it short.
static uint64_t tag_system_name(struct writer *writer, const struct usp_function *function)
{
	const char *name = usp_profile_string(writer->profile, function->system_name);
	if (function->language == USP_LANGUAGE_NATIVE && *name != '[')
		return function->system_name;
	return add_extra_string(writer,
				usp_format("[%s]%s", usp_language_names[function->language], name));
}

static void write_function(struct writer *writer, uint32_t id)
{
	const struct usp_function *function = usp_profile_function(writer->profile, id);
	put_number(&writer->record, FUNCTION_ID, id + 1);
	put_number(&writer->record, FUNCTION_NAME, function->name);
	put_number(&writer->record, FUNCTION_SYSTEM_NAME, tag_system_name(writer, function));
	put_number(&writer->record, FUNCTION_FILE, function->file);
	put_number(&writer->record, FUNCTION_FIRST_LINE, function->first_line);
	end_record(writer, PROFILE_FUNCTION);
}

static void write_strings(struct writer *writer, const struct usp_intern *strings)
{
	for (uint32_t id = 0; id < usp_intern_count(strings); id++) {
		// Strict readers refuse a whole file for one string that is not UTF-8.
		for (const char *text = usp_intern_bytes(strings, id); *text;)
			usp_utf8_append(&writer->record, usp_utf8_next(&text));
		end_record(writer, PROFILE_STRING);
	}
}

struct usp_error *usp_pprof_write(FILE *file, const struct usp_profile *profile)
{
	USP_CLEANUP(writer_deinit) struct writer writer = { .profile = profile, .file = file };
	if (deflateInit2(&writer.gzip, GZIP_LEVEL, Z_DEFLATED, GZIP_WINDOW_BITS, MAX_MEM_LEVEL,
			 Z_DEFAULT_STRATEGY) != Z_OK)
		return usp_error_format("cannot start to compress: out of memory");
	write_header(&writer);
	for (uint32_t id = 0; id < usp_profile_sample_count(profile); id++)
		write_sample(&writer, usp_profile_sample(profile, id));
	for (uint32_t id = 0; id < usp_intern_count(&profile->mappings); id++)
		write_mapping(&writer, id);
	for (uint32_t id = 0; id < usp_intern_count(&profile->locations); id++)
		write_location(&writer, id);
	for (uint32_t id = 0; id < usp_intern_count(&profile->functions); id++)
		write_function(&writer, id);
	write_strings(&writer, &profile->strings);
	write_strings(&writer, &writer.extra_strings);
	compress_pending(&writer, Z_FINISH);
	return NULL;
}
