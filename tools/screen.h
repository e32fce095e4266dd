// A full-screen view on the terminal of stdin and stdout, read key by key.
#pragma once

#include "base/buffer.h"

#include <termios.h>

struct usp_screen {
	struct termios saved;
	bool taken;
	unsigned rows, columns;
	unsigned rows_used;
	struct usp_buffer page;
};

// False, and nothing changes, unless both streams are a capable terminal.
bool usp_screen_take(struct usp_screen *screen);
// Leaves the terminal as it was found. The screen may be taken again.
void usp_screen_restore(struct usp_screen *screen);

// A page is drawn at once, when it ends. Without a terminal it is printed as plain lines.
void usp_screen_begin(struct usp_screen *screen, unsigned plain_rows);
// The text is made safe, and cut to fit. `style` is SGR parameters, or NULL.
void usp_screen_line(struct usp_screen *screen, const char *style, const char *text);
void usp_screen_end(struct usp_screen *screen);
