// Reading pprof and folded stacks, plain or gzipped, from any producer. docs/formats.md has the
// limits.
#pragma once

#include "profile/profile.h"

struct usp_input {
	const char *name; // For messages.
	// What was already read from `fd`, or the whole input if that is -1.
	const void *head;
	size_t head_size;
	int fd;
	// It may be some other file, such as a log in a folder of profiles: then there is no error,
	// and the result is NULL.
	bool optional;
};

// Tells the format by the content. Every error names the input.
struct usp_error *usp_input_read(const struct usp_input *input, struct usp_profile **ret);
