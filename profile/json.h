// Writing JSON straight to a stream.
#pragma once

#include "base/text.h"

// Writes `prefix` as it is, then the text as a quoted string.
static inline void usp_json_text(FILE *file, const char *prefix, const char *text)
{
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer quoted = {};
	usp_append_json(&quoted, text);
	fputs(prefix, file);
	fputs(usp_buffer_text(&quoted), file);
}

// What goes before the element of an array at this index.
static inline const char *usp_json_comma(size_t index)
{
	return index ? "," : "";
}
