// What the targets for pprof and folded stacks share: whatever is read must also merge, compare,
// be written in every format, and survive being stored.
#pragma once

#include "../unit/check.h"
#include "profile/diff.h"
#include "profile/input.h"
#include "profile/merge.h"
#include "profile/output.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static inline struct usp_error *fuzz_read(const void *data, size_t size, struct usp_profile **ret)
{
	struct usp_input input = { .name = "input", .head = data, .head_size = size, .fd = -1 };
	return usp_input_read(&input, ret);
}

static inline char *fuzz_write(enum usp_format format, const struct usp_profile *profile,
			       size_t *size_ret)
{
	char *bytes;
	FILE *file = open_memstream(&bytes, size_ret);
	CHECK_OK(usp_format_write(format, file, profile));
	fclose(file);
	return bytes;
}

static inline void fuzz_profile_input(const void *data, size_t size)
{
	USP_CLEANUP(usp_profile_destroyp) struct usp_profile *profile = NULL;
	usp_error_destroy(fuzz_read(data, size, &profile));
	if (!profile)
		return;
	USP_CLEANUP(usp_merge_deinit) struct usp_merge merge = { 0 };
	CHECK_OK(usp_merge_add(&merge, profile));
	usp_error_destroy(usp_merge_add(&merge, profile));
	USP_CLEANUP(usp_diff_deinit) struct usp_diff diff;
	struct usp_diff_options options = { .relative = size % 2, .max_drift_percent = 100 };
	usp_error_destroy(usp_diff_init(&diff, profile, merge.profile, &options));

	for (enum usp_format format = 0; format < USP_FORMAT_COUNT; format++) {
		if (format != USP_FORMAT_PPROF)
			free(fuzz_write(format, profile, &size));
	}
	USP_CLEANUP(usp_freep) char *stored = fuzz_write(USP_FORMAT_PPROF, profile, &size);
	USP_CLEANUP(usp_profile_destroyp) struct usp_profile *copy = NULL;
	CHECK_OK(fuzz_read(stored, size, &copy));
}
