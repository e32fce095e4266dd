#include "base/text.h"

static bool is_character(uint32_t value)
{
	return value && value <= 0x10ffff && (value < 0xd800 || value > 0xdfff);
}

static size_t continuation_count(uint32_t character)
{
	return (character >= 0x80) + (character >= 0x800) + (character >= 0x10000);
}

uint32_t usp_utf8_next(const char **text)
{
	const uint8_t *bytes = (const uint8_t *)(*text)++;
	if (bytes[0] < 0x80)
		return bytes[0];
	if (bytes[0] < 0xc0 || bytes[0] >= 0xf8)
		return USP_REPLACEMENT_CHARACTER;
	size_t more = 1 + (bytes[0] >= 0xe0) + (bytes[0] >= 0xf0);
	uint32_t character = bytes[0] & 0x3f >> more;
	for (size_t i = 1; i <= more; i++) {
		if ((bytes[i] & 0xc0) != 0x80)
			return USP_REPLACEMENT_CHARACTER;
		character = character << 6 | (bytes[i] & 0x3f);
	}
	if (!is_character(character) || continuation_count(character) != more)
		return USP_REPLACEMENT_CHARACTER;
	*text += more;
	return character;
}

void usp_utf8_append(struct usp_buffer *buffer, uint32_t character)
{
	static const uint8_t leads[] = { 0, 0xc0, 0xe0, 0xf0 };
	if (!is_character(character))
		character = USP_REPLACEMENT_CHARACTER;
	size_t more = continuation_count(character);
	uint8_t *bytes = usp_buffer_extend(buffer, more + 1);
	for (size_t i = more; i; i--, character >>= 6)
		bytes[i] = 0x80 | (character & 0x3f);
	bytes[0] = leads[more] | character;
}

static bool is_control(uint32_t character)
{
	return character < 0x20 || (character >= 0x7f && character < 0xa0);
}

void usp_append_printable(struct usp_buffer *buffer, const char *text)
{
	while (*text) {
		uint32_t character = usp_utf8_next(&text);
		usp_utf8_append(buffer, is_control(character) ? '?' : character);
	}
}

void usp_append_json(struct usp_buffer *buffer, const char *text)
{
	usp_buffer_append(buffer, "\"", 1);
	while (*text) {
		uint32_t character = usp_utf8_next(&text);
		if (character == '"' || character == '\\')
			usp_buffer_printf(buffer, "\\%c", (int)character);
		else if (is_control(character) || character == '<')
			usp_buffer_printf(buffer, "\\u%04x", character);
		else
			usp_utf8_append(buffer, character);
	}
	usp_buffer_append(buffer, "\"", 1);
}
