// Checks for the unit test programs, which exit 0 to pass, 1 to fail and 77 to skip.
// They run in the root of the source tree.
#pragma once

#include "base/error.h"

#include <inttypes.h>

#define CHECK_FAIL(format, ...) \
	(fprintf(stderr, "%s:%d: " format "\n", __FILE__, __LINE__, __VA_ARGS__), exit(1))

#define CHECK(condition) ((condition) ? (void)0 : CHECK_FAIL("not true: %s", #condition))

#define CHECK_EQ(got, want) \
	do { \
		uint64_t got_ = (uint64_t)(got), want_ = (uint64_t)(want); \
		if (got_ != want_) \
			CHECK_FAIL("%s is %#" PRIx64 ", not %#" PRIx64, #got, got_, want_); \
	} while (0)

#define CHECK_TEXT(got, want) \
	do { \
		const char *got_ = (got), *want_ = (want); \
		if (!got_ || strcmp(got_, want_) != 0) \
			CHECK_FAIL("%s is \"%s\", not \"%s\"", #got, got_ ? got_ : "(null)", \
				   want_); \
	} while (0)

#define CHECK_OK(call) \
	do { \
		struct usp_error *error_ = (call); \
		if (error_) \
			CHECK_FAIL("%s failed: %s", #call, error_->message); \
	} while (0)

// A seeded generator for property tests.
static inline uint64_t check_random(uint64_t *state)
{
	*state = *state * 6364136223846793005u + 1442695040888963407u;
	return *state ^ *state >> 32;
}
