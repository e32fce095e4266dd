#include "screen.h"

#include "base/text.h"
#include "command.h"

#include <sys/ioctl.h>

// The alternate screen, no cursor and no wrapping; and back.
#define ENTER "\033[?1049h\033[?25l\033[?7l"
#define LEAVE "\033[?7h\033[?25h\033[?1049l"

enum { DEFAULT_ROWS = 24, DEFAULT_COLUMNS = 80 };

bool usp_screen_take(struct usp_screen *screen)
{
	if (!usp_is_capable_terminal(stdout) || tcgetattr(STDIN_FILENO, &screen->saved) != 0)
		return false;
	struct termios keys = screen->saved;
	keys.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
	keys.c_cc[VMIN] = 1;
	keys.c_cc[VTIME] = 0;
	tcsetattr(STDIN_FILENO, TCSANOW, &keys);
	fputs(ENTER, stdout);
	return screen->taken = true;
}

void usp_screen_restore(struct usp_screen *screen)
{
	usp_buffer_deinit(&screen->page);
	if (!screen->taken)
		return;
	fputs(LEAVE, stdout);
	fflush(stdout);
	tcsetattr(STDIN_FILENO, TCSANOW, &screen->saved);
	screen->taken = false;
}

void usp_screen_begin(struct usp_screen *screen, unsigned plain_rows)
{
	struct winsize window = { 0 };
	screen->page.size = screen->rows_used = 0;
	screen->rows = plain_rows;
	screen->columns = UINT32_MAX;
	if (!screen->taken)
		return;
	ioctl(STDOUT_FILENO, TIOCGWINSZ, &window);
	screen->rows = window.ws_row ? window.ws_row : DEFAULT_ROWS;
	screen->columns = window.ws_col ? window.ws_col : DEFAULT_COLUMNS;
	usp_buffer_printf(&screen->page, "\033[H");
}

void usp_screen_line(struct usp_screen *screen, const char *style, const char *text)
{
	if (screen->rows_used == screen->rows)
		return;
	const char *end = text;
	for (unsigned column = 0; *end && column < screen->columns; column++)
		usp_utf8_next(&end);
	USP_CLEANUP(usp_freep) char *shown = usp_strndup(text, end - text);
	bool styled = style && screen->taken && usp_use_colour(stdout);
	usp_buffer_printf(&screen->page, "%s%s", screen->rows_used++ ? "\n" : "",
			  screen->taken ? "\033[K" : "");
	if (styled)
		usp_buffer_printf(&screen->page, "\033[%sm", style);
	usp_append_printable(&screen->page, shown);
	if (styled)
		usp_buffer_printf(&screen->page, "\033[0m");
}

void usp_screen_end(struct usp_screen *screen)
{
	bool has_room = screen->rows_used < screen->rows;
	printf("%s%s", usp_buffer_text(&screen->page),
	       !screen->taken ? "\n\n"
	       : has_room     ? "\n\033[J"
			      : "");
	fflush(stdout);
}
