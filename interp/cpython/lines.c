// The three forms of line table: Objects/lnotab_notes.txt and InternalDocs/code_objects.md.
#include "cpython.h"

#include "base/cursor.h"

enum {
	NO_LINE_STEP = -128,
	ENTRY_START = 0x80,
	FORM_ONE_LINE = 10, // It and the next two add 0, 1 and 2.
	FORM_NO_COLUMNS = 13,
	FORM_LONG = 14,
	FORM_NO_LINE = 15,
};

// 3.9: a step in the bytecode, then the step in lines that takes effect there.
static uint32_t line_from_steps(struct usp_cursor table, uint32_t line, int64_t offset)
{
	uint8_t size, step;
	while (usp_cursor_u8(&table, &size) && usp_cursor_u8(&table, &step) && size <= offset) {
		offset -= size;
		line += (int8_t)step;
	}
	return line;
}

// 3.10: the size of a range of bytecode, and the step to its line.
static uint32_t line_from_ranges(struct usp_cursor table, uint32_t line, int64_t offset)
{
	uint8_t size, step;
	while (usp_cursor_u8(&table, &size) && usp_cursor_u8(&table, &step)) {
		bool has_line = (int8_t)step != NO_LINE_STEP;
		line += has_line ? (int8_t)step : 0;
		if (offset < size)
			return has_line ? line : 0;
		offset -= size;
	}
	return 0;
}

static int32_t read_signed_varint(struct usp_cursor *table)
{
	uint32_t value = 0;
	uint8_t byte = 0x40;
	for (unsigned shift = 0; byte & 0x40 && shift < 32 && usp_cursor_u8(table, &byte);
	     shift += 6)
		value |= (uint32_t)(byte & 0x3f) << shift;
	return value & 1 ? -(int32_t)(value >> 1) : (int32_t)(value >> 1);
}

// From 3.11: entries of several forms, each for one to eight units of two bytes.
static uint32_t line_from_locations(struct usp_cursor table, uint32_t line, int64_t offset)
{
	uint8_t byte;
	while (usp_cursor_u8(&table, &byte)) {
		if (!(byte & ENTRY_START))
			continue;
		unsigned form = byte >> 3 & 15;
		if (form == FORM_NO_COLUMNS || form == FORM_LONG)
			line += read_signed_varint(&table);
		else if (form >= FORM_ONE_LINE && form < FORM_NO_COLUMNS)
			line += form - FORM_ONE_LINE;
		offset -= ((byte & 7) + 1) * 2;
		if (offset < 0)
			return form == FORM_NO_LINE ? 0 : line;
	}
	return 0;
}

uint32_t usp_py_line(unsigned minor, const struct usp_code *code, int64_t offset)
{
	struct usp_cursor table = usp_cursor_of(code->extra, code->extra_size);
	if (offset < 0)
		return code->first_line;
	if (minor == 9)
		return line_from_steps(table, code->first_line, offset);
	if (minor == 10)
		return line_from_ranges(table, code->first_line, offset);
	return line_from_locations(table, code->first_line, offset);
}
