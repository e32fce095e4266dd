// When each sample was taken. Kept in an unlinked temporary file, so memory stays flat.
#pragma once

#include "base/error.h"

// An unlinked file in TMPDIR, or -1 with errno set; and the error for a failure to make or use one.
int usp_spool_open(void);
struct usp_error *usp_spool_error(int os_code);

struct usp_moment {
	uint64_t time_ns; // Since the profile's start.
	uint64_t weight_ns;
	uint32_t sample; // An id in the profile.
	uint32_t count; // How many samples it stands for.
};

struct usp_timeline;

struct usp_error *usp_timeline_create(struct usp_timeline **ret);
void usp_timeline_destroy(struct usp_timeline *timeline);
// Moments come nearly in time order; a wait is added when it ends, with the time of its start.
// A failure to write is reported by usp_timeline_each.
void usp_timeline_add(struct usp_timeline *timeline, const struct usp_moment *moment);
// Visits the moments in the order in which they were added. More may be added afterwards.
struct usp_error *usp_timeline_each(struct usp_timeline *timeline,
				    void (*visit)(void *context, const struct usp_moment *moment),
				    void *context);
// The same for `count` of them, after the first `skipped`.
struct usp_error *
usp_timeline_each_in(struct usp_timeline *timeline, uint64_t skipped, uint64_t count,
		     void (*visit)(void *context, const struct usp_moment *moment), void *context);
// Makes a copy that is in order of group, and within a group of time. `sample_groups` holds a
// number for each sample id, such as that of its thread. The sort runs on disk.
struct usp_error *usp_timeline_sort(struct usp_timeline *timeline, const uint32_t *sample_groups,
				    struct usp_timeline **ret);
