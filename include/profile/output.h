// Writing a profile to a file whose name picks the format.
#pragma once

#include "profile/profile.h"

enum usp_format {
	USP_FORMAT_PPROF,
	USP_FORMAT_FOLDED,
	USP_FORMAT_SVG,
	USP_FORMAT_HTML,
	USP_FORMAT_SPEEDSCOPE,
	USP_FORMAT_FIREFOX,
	USP_FORMAT_COUNT,
};

// The error lists the endings that are known.
struct usp_error *usp_format_from_path(const char *path, enum usp_format *ret);
bool usp_format_wants_timeline(enum usp_format format);
// Finds out whether usp_output_write could succeed, and leaves an existing file as it is.
struct usp_error *usp_output_check(const char *path);
// Replaces the file atomically: after a failure the earlier one is still whole.
struct usp_error *usp_output_write(const char *path, const struct usp_profile *profile);

// Whether the path is a FIFO or a device. That cannot be replaced, so write to it only once.
bool usp_output_is_stream(const char *path);

// The same for contents of any kind. `write` need not check the stream for errors.
struct usp_error *usp_file_check(const char *path);
struct usp_error *usp_file_replace(const char *path,
				   struct usp_error *(*write)(FILE *file, const void *context),
				   const void *context);

// `name` is such as "pprof", or the ending of such a file.
struct usp_error *usp_format_from_name(const char *name, enum usp_format *ret);
// The caller flushes the stream and checks it for errors.
struct usp_error *usp_format_write(enum usp_format format, FILE *file,
				   const struct usp_profile *profile);
