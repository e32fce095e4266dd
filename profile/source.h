// The bytes of an input, a window at a time, inflated if they are gzipped.
#pragma once

#include "base/cursor.h"
#include "profile/input.h"

#include <zlib.h>

// Limits that hold for every format.
#define USP_MAX_RECORD_SIZE ((size_t)16 << 20) // A line, or a record of pprof.
#define USP_MAX_FRAMES ((size_t)1 << 20) // In one stack.
#define USP_TOO_DEEP "a stack is deeper than the limit of 1,048,576 frames"
#define USP_MAX_TOTAL (INT64_C(1) << 62) // Of a column, so that no sum of its values overflows.

struct usp_source {
	struct usp_cursor window; // The reader consumes this.
	// The first failure, after which the input seems to end. The reader's own error may then
	// be only a consequence.
	struct usp_error *error;

	int fd; // -1 after its end.
	struct usp_cursor raw; // Not yet in the window.
	uint8_t *raw_chunk;
	struct usp_buffer bytes; // What the window points into.
	bool gzipped, in_member;
	z_stream gzip;
	uint64_t taken_size; // Of the file itself, so far.
	int64_t inflation_credit; // How much more may come out, unless more goes in.
};

void usp_source_init(struct usp_source *source, const struct usp_input *input);
void usp_source_deinit(struct usp_source *source);
// Makes the window hold at least `size` bytes, or all that are left and then returns false.
// Earlier pointers into the window die.
bool usp_source_want(struct usp_source *source, size_t size);

// Whether an input of the size seen so far may take this much memory. If not, the source fails.
bool usp_source_affords(struct usp_source *source, uint64_t memory);

// Adds the magnitude of `value`, unless that would pass USP_MAX_TOTAL.
static inline bool usp_total_add(int64_t *total, int64_t value)
{
	int64_t room = USP_MAX_TOTAL - 1 - *total;
	if (value > room || value < -room)
		return false;
	*total += value < 0 ? -value : value;
	return true;
}

bool usp_pprof_recognise(struct usp_cursor head);
// The error does not name the input. Both readers leave a failure of the source to their caller.
struct usp_error *usp_pprof_read(struct usp_source *source, struct usp_profile *profile);
// Whether the start of a text has a line of several frames and a count.
bool usp_folded_recognise(struct usp_cursor head);
// `*line_ret` is the number of the line that an error is about, or 0.
struct usp_error *usp_folded_read(struct usp_source *source, struct usp_profile *profile,
				  uint64_t *line_ret);
