// Messages and the status line, which share stderr.
#include "base/text.h"
#include "command.h"

#include <pthread.h>
#include <sys/ioctl.h>

#define ERASE_LINE "\r\033[K"

static pthread_mutex_t stderr_lock = PTHREAD_MUTEX_INITIALIZER;
static bool status_shown; // Under stderr_lock.

bool usp_is_capable_terminal(FILE *stream)
{
	const char *kind = getenv("TERM");
	return isatty(fileno(stream)) && kind && strcmp(kind, "dumb") != 0;
}

bool usp_use_colour(FILE *stream)
{
	const char *refusal = getenv("NO_COLOR");
	return usp_is_capable_terminal(stream) && !(refusal && *refusal);
}

static void replace_status(const char *text, bool is_status)
{
	pthread_mutex_lock(&stderr_lock);
	fprintf(stderr, "%s%s", status_shown ? ERASE_LINE : "", text);
	status_shown = is_status;
	pthread_mutex_unlock(&stderr_lock);
}

void usp_say(const char *message)
{
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer line = { 0 };
	usp_buffer_printf(&line, "unspool: ");
	usp_append_printable(&line, message);
	usp_buffer_printf(&line, "\n");
	replace_status(usp_buffer_text(&line), false);
}

void usp_status(const char *text)
{
	// A job in the background must not draw over the one in front.
	if (!usp_is_capable_terminal(stderr) || tcgetpgrp(STDERR_FILENO) != getpgrp())
		return;
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer line = { 0 };
	usp_append_printable(&line, text);
	struct winsize window;
	if (ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col)
		line.size = USP_MIN(line.size, window.ws_col - 1u);
	// With the cursor back at the start, the command's own output overwrites the status.
	if (*text)
		usp_buffer_printf(&line, "\r");
	replace_status(usp_buffer_text(&line), *text);
}

int usp_fail(struct usp_error *error)
{
	usp_say(error->message);
	usp_error_destroy(error);
	return USP_EXIT_ERROR;
}
