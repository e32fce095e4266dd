// Small macros, allocation and scope-bound cleanup.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define USP_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define USP_MIN(a, b) ((a) < (b) ? (a) : (b))
#define USP_MAX(a, b) ((a) > (b) ? (a) : (b))
#define USP_COMPARE(a, b) (((a) > (b)) - ((a) < (b)))
#define USP_PRINTF(index) __attribute__((format(printf, index, (index) + 1)))
#define USP_UNUSED __attribute__((unused))
#define USP_CLEANUP(function) __attribute__((cleanup(function)))
#define USP_CONTAINER_OF(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

// These exit with 1 when memory runs out, so bound a length from any input before passing it.
#define USP_ALLOCATES __attribute__((returns_nonnull, warn_unused_result))
USP_ALLOCATES void *usp_alloc(size_t size);
USP_ALLOCATES void *usp_zalloc(size_t count, size_t size);
USP_ALLOCATES void *usp_resize(void *items, size_t count, size_t size);
USP_ALLOCATES char *usp_strdup(const char *text);
USP_ALLOCATES char *usp_strndup(const char *text, size_t max_size);
USP_ALLOCATES USP_PRINTF(1) char *usp_format(const char *format, ...);

static inline void usp_freep(void *pointer)
{
	free(*(void **)pointer);
}

static inline void usp_closep(const int *fd)
{
	if (*fd >= 0)
		close(*fd);
}

static inline void usp_fclosep(FILE **file)
{
	if (*file)
		fclose(*file);
}

static inline bool usp_starts_with(const char *text, const char *prefix)
{
	return strncmp(text, prefix, strlen(prefix)) == 0;
}

static inline bool usp_ends_with(const char *text, const char *suffix)
{
	size_t size = strlen(text), suffix_size = strlen(suffix);
	return size >= suffix_size && memcmp(text + size - suffix_size, suffix, suffix_size) == 0;
}

static inline const char *usp_basename(const char *path)
{
	const char *slash = strrchr(path, '/');
	return slash ? slash + 1 : path;
}
