// Folded stacks, taken as editors and shells save them.
#include "base/text.h"
#include "frame.h"
#include "source.h"

#include <ctype.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define END_OF_FILE_MARK '\x1a' // Some Windows tools still add one.

enum { SHOWN_SIZE = 40 };

enum encoding {
	UTF8,
	UTF16_LITTLE,
	UTF16_BIG,
};

struct reader {
	struct usp_source *source;
	struct usp_profile *profile;
	enum encoding encoding;
	bool after_return; // A line feed would now end no line.
	struct usp_buffer line; // In UTF-8.
	struct usp_intern frames; // Their text.
	USP_VECTOR(uint32_t) frame_locations, stack;
	int64_t total;
	uint64_t line_count, two_number_count; // Of lines with a stack.
};

static void reader_deinit(struct reader *reader)
{
	usp_buffer_deinit(&reader->line);
	usp_intern_deinit(&reader->frames);
	free(reader->frame_locations.items);
	free(reader->stack.items);
}

// Without a byte-order mark, UTF-16 shows in the zero half of its ASCII characters.
static enum encoding guess_encoding(struct usp_cursor head)
{
	uint16_t unit;
	size_t little = 0, big = 0, count = 0;
	for (; count < 256 && usp_cursor_u16(&head, &unit); count++) {
		if (!count && (unit == 0xfeff || unit == 0xfffe))
			return unit == 0xfeff ? UTF16_LITTLE : UTF16_BIG;
		little += unit && unit < 0x100;
		big += unit && !(unit & 0xff);
	}
	if (little * 2 > count)
		return UTF16_LITTLE;
	return big * 2 > count ? UTF16_BIG : UTF8;
}

static bool take_unit(struct usp_cursor *cur, enum encoding encoding, uint16_t *ret)
{
	if (encoding == UTF8) {
		uint8_t byte = 0;
		bool found = usp_cursor_u8(cur, &byte);
		*ret = byte;
		return found;
	}
	if (!usp_cursor_u16(cur, ret))
		return false;
	if (encoding == UTF16_BIG)
		*ret = __builtin_bswap16(*ret);
	return true;
}

bool usp_folded_recognise(struct usp_cursor head)
{
	enum encoding encoding = guess_encoding(head);
	bool has_frames = false, in_count = false;
	uint16_t unit, previous = 0, first = 0; // The line's first in ASCII, which no mark is.
	for (; take_unit(&head, encoding, &unit) && unit; previous = unit) {
		if (unit == '\n' || unit == '\r') {
			if (has_frames || (first && first != '#' && !in_count))
				return has_frames && in_count;
			first = 0;
			in_count = false;
		} else if (unit != ' ' && unit != '\t' && unit != END_OF_FILE_MARK) {
			bool starts_word = previous == ' ' || previous == '\t';
			in_count = unit >= '0' && unit <= '9' ? in_count || starts_word
							      : in_count && unit == '.';
			has_frames |= unit == ';';
			first = first || unit > '~' ? first : unit;
		}
	}
	return has_frames && in_count && !usp_cursor_left(&head);
}

// Each of these adds to the line and returns its terminator, or -1 if the window ends first.
static int scan_utf8(struct reader *reader)
{
	struct usp_cursor *window = &reader->source->window;
	const uint8_t *end = window->next;
	while (end < window->end && (*end > '\r' || (*end && *end != '\n' && *end != '\r')))
		end++;
	usp_buffer_append(&reader->line, window->next, end - window->next);
	window->next = end;
	uint8_t terminator;
	return usp_cursor_u8(window, &terminator) ? terminator : -1;
}

static int scan_utf16(struct reader *reader)
{
	struct usp_source *source = reader->source;
	uint16_t unit, low;
	while (take_unit(&source->window, reader->encoding, &unit)) {
		if (!unit || unit == '\n' || unit == '\r')
			return unit;
		if ((unit & 0xfc00) != 0xd800) {
			usp_utf8_append(&reader->line, unit);
			continue;
		}
		usp_source_want(source, sizeof(low));
		struct usp_cursor rest = source->window;
		bool is_pair = take_unit(&rest, reader->encoding, &low) && (low & 0xfc00) == 0xdc00;
		if (is_pair)
			source->window = rest;
		usp_utf8_append(&reader->line,
				is_pair ? 0x10000 + ((unit & 0x3ff) << 10 | (low & 0x3ff)) : unit);
		break;
	}
	return -1;
}

static struct usp_error *read_line(struct reader *reader, bool *is_last_ret)
{
	size_t unit_size = reader->encoding == UTF8 ? 1 : 2;
	reader->line.size = 0;
	while (usp_source_want(reader->source, unit_size)) {
		int end = reader->encoding == UTF8 ? scan_utf8(reader) : scan_utf16(reader);
		if (reader->line.size > USP_MAX_RECORD_SIZE)
			return usp_error_format("the line is longer than the limit of 16 MiB");
		if (!end)
			return usp_error_format(
				"it holds binary data, and is not pprof, perf.data or "
				"folded stacks");
		bool is_rest_of_crlf = end == '\n' && reader->after_return && !reader->line.size;
		reader->after_return = end == '\r';
		if (end > 0 && !is_rest_of_crlf)
			return NULL;
	}
	*is_last_ret = true;
	if (usp_cursor_left(&reader->source->window))
		return usp_error_format("it is cut off inside a UTF-16 character");
	return NULL;
}

static uint32_t frame_location(struct reader *reader, const char *text, size_t size)
{
	uint32_t id = usp_intern_add(&reader->frames, text, size);
	if (id == reader->frame_locations.count) {
		struct usp_line line =
			usp_frame_parse(reader->profile, usp_intern_bytes(&reader->frames, id));
		struct usp_location location = { .mapping = USP_NO_ID,
						 .line_count = 1,
						 .lines = &line };
		*usp_vector_add(&reader->frame_locations) =
			usp_profile_add_location(reader->profile, &location);
	}
	return reader->frame_locations.items[id];
}

static struct usp_error *add_stack(struct reader *reader, const char *start, const char *end,
				   int64_t count)
{
	reader->stack.count = 0;
	while (end > start) {
		const char *separator = memrchr(start, ';', end - start);
		const char *frame = separator ? separator + 1 : start;
		if (reader->stack.count == USP_MAX_FRAMES)
			return usp_error_format(USP_TOO_DEEP);
		if (frame < end)
			*usp_vector_add(&reader->stack) =
				frame_location(reader, frame, end - frame);
		end = separator ? separator : start;
	}
	struct usp_profile_sample sample = { .locations = reader->stack.items,
					     .depth = reader->stack.count,
					     .values = &count };
	usp_profile_add_sample(reader->profile, &sample);
	return NULL;
}

// "12.0" is what a script that counts in floating point writes; "12.000" may be twelve thousand.
static bool is_count(const char *word)
{
	const char *rest = word + strspn(word, "0123456789");
	if (rest == word || (*rest && *rest != '.'))
		return false;
	size_t zeros = *rest ? strspn(++rest, "0") : 0;
	return !rest[zeros] && zeros != 3;
}

static char *trim_end(const char *start, char *end)
{
	while (end > start && (isblank((unsigned char)end[-1]) || end[-1] == END_OF_FILE_MARK))
		end--;
	return end;
}

static bool ends_in_number(const char *start, const char *end)
{
	const char *digits = end;
	while (digits > start && isdigit((unsigned char)digits[-1]))
		digits--;
	return digits < end && digits > start && isblank((unsigned char)digits[-1]);
}

static bool is_comment(const char *line)
{
	return *line == '#' && (!line[1] || (line[1] == ' ' && !strchr(line, ';')));
}

static struct usp_error *parse_line(struct reader *reader)
{
	char *line = (char *)usp_buffer_text(&reader->line);
	char *end = trim_end(line, line + reader->line.size), *word = end;
	*end = '\0';
	// Files that were joined end to end have a mark in the middle.
	if (usp_starts_with(line, BYTE_ORDER_MARK))
		line += strlen(BYTE_ORDER_MARK);
	if (!*line || is_comment(line))
		return NULL;
	while (word > line && !isblank((unsigned char)word[-1]))
		word--;
	if (word == line || !is_count(word))
		return usp_error_format(
			"a line of folded stacks ends in a space and a whole number, "
			"but this one ends in '%s'",
			end - USP_MIN(end - word, SHOWN_SIZE));
	int64_t count = strtoll(word, NULL, 10);
	if (!usp_total_add(&reader->total, count))
		return usp_error_format("the counts add up to more than the limit of 2^62");
	const char *stack_end = trim_end(line, word);
	reader->line_count++;
	reader->two_number_count += ends_in_number(line, stack_end);
	return add_stack(reader, line + strspn(line, " \t"), stack_end, count);
}

static bool is_affordable(const struct reader *reader)
{
	return usp_source_affords(reader->source, usp_profile_memory(reader->profile) +
							  usp_intern_memory(&reader->frames));
}

struct usp_error *usp_folded_read(struct usp_source *source, struct usp_profile *profile,
				  uint64_t *line_ret)
{
	USP_CLEANUP(reader_deinit)
	struct reader reader = { .source = source,
				 .profile = profile,
				 .encoding = guess_encoding(source->window) };
	usp_profile_add_value_type(profile, "samples", "count");
	*line_ret = 0;
	for (bool is_last = false; !is_last && is_affordable(&reader);) {
		++*line_ret;
		struct usp_error *error = read_line(&reader, &is_last);
		if (error || (error = parse_line(&reader)))
			return error;
	}
	if (reader.line_count > 1 && reader.two_number_count == reader.line_count)
		usp_notice(
			"every line of some folded stacks ends in two numbers, as from difffolded.pl; the first is taken as part of a name");
	profile->counts = usp_counts_of_stacks(profile, NULL);
	return NULL;
}
