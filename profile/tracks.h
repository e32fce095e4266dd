// A profile's samples by thread and in time order, for the formats that have a time axis.
// Where the profile has no timeline, each thread's distinct stacks are laid end to end.
#pragma once

#include "graph.h"
#include "profile/timeline.h"

struct usp_track {
	const char *host, *rank, *pid, *tid, *process, *thread; // Labels, or "".
	uint64_t first_moment, moment_count;
	uint64_t weight, start_ns, end_ns;
	size_t first_sample, sample_count; // In `samples_by_track`.
};

struct usp_tracks {
	struct usp_graph graph;
	const char *unit; // Of the weights. A moment's `weight_ns` is in it too.
	USP_VECTOR(struct usp_track) list;
	uint32_t *sample_tracks, *samples_by_track;
	struct usp_timeline *sorted;
};

// The caller sets the tree's options in zeroed storage first, and deinitialises after a failure
// too.
struct usp_error *usp_tracks_init(struct usp_tracks *tracks, const struct usp_profile *profile);
void usp_tracks_deinit(struct usp_tracks *tracks);

// Writes a JSON array with an element for each of the track's moments.
struct usp_error *
usp_track_write_column(FILE *file, const struct usp_tracks *tracks, const struct usp_track *track,
		       void (*write)(FILE *file, const struct usp_moment *moment, void *context),
		       void *context);
// Appends "python3", or "python3 (node7, rank 2)".
void usp_track_process_text(const struct usp_track *track, struct usp_buffer *text);
