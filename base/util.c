#include "base/util.h"

#include <stdarg.h>

static void *checked(void *memory)
{
	if (!memory) {
		fputs("unspool: out of memory\n", stderr);
		_exit(1);
	}
	return memory;
}

void *usp_alloc(size_t size)
{
	return checked(malloc(size ? size : 1));
}

void *usp_zalloc(size_t count, size_t size)
{
	return checked(calloc(count ? count : 1, size ? size : 1));
}

void *usp_resize(void *items, size_t count, size_t size)
{
	return checked(reallocarray(items, count ? count : 1, size ? size : 1));
}

char *usp_strdup(const char *text)
{
	return checked(strdup(text));
}

char *usp_strndup(const char *text, size_t max_size)
{
	return checked(strndup(text, max_size));
}

char *usp_format(const char *format, ...)
{
	char *text;
	va_list args;
	va_start(args, format);
	int size = vasprintf(&text, format, args);
	va_end(args);
	return checked(size < 0 ? NULL : text);
}
