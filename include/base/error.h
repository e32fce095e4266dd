// Errors end an operation and travel up to the command line. Notices end nothing.
#pragma once

#include "base/util.h"

struct usp_error {
	int os_code; // The errno behind it, or 0.
	char *message; // The action, the object and the cause; the remedy when known.
};

USP_ALLOCATES USP_PRINTF(1) struct usp_error *usp_error_format(const char *format, ...);
// Appends ": " and the text for `os_code`.
USP_ALLOCATES USP_PRINTF(2) struct usp_error *usp_error_os(int os_code, const char *format, ...);
// Puts the context and ": " before the message. Returns `error`.
USP_ALLOCATES USP_PRINTF(2) struct usp_error *usp_error_wrap(struct usp_error *error,
							     const char *format, ...);
void usp_error_destroy(struct usp_error *error);

// Tells the user of a fallback or a loss, once for each distinct text. Any thread may call it.
// The text may hold a target's names: the handler makes it safe for a terminal.
USP_PRINTF(1) void usp_notice(const char *format, ...);
// While they wait, a full stderr can block no thread but the caller of usp_notices_show.
void usp_notices_make_wait(bool wait);
void usp_notices_show(void);
// Call before any thread starts. Without a handler, notices are dropped.
void usp_notice_set_handler(void (*handler)(const char *message));
