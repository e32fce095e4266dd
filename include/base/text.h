// Names from a target are arbitrary bytes.
#pragma once

#include "base/buffer.h"

#define USP_REPLACEMENT_CHARACTER 0xfffd

// Decodes the character at `*text`, which is not the final NUL, and moves past it. A byte that
// starts no valid UTF-8 gives USP_REPLACEMENT_CHARACTER.
uint32_t usp_utf8_next(const char **text);
// A NUL, a surrogate or a value past Unicode's end becomes USP_REPLACEMENT_CHARACTER.
void usp_utf8_append(struct usp_buffer *buffer, uint32_t character);
// Appends valid UTF-8 with each control character as '?', so that it cannot steer a terminal.
void usp_append_printable(struct usp_buffer *buffer, const char *text);
// Appends a quoted JSON string, which is also safe inside an HTML script element.
void usp_append_json(struct usp_buffer *buffer, const char *text);
