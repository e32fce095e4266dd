// What a recording says of itself: its events, its host and its build ids. A file has this in
// sections before and after its records; a pipe has it as its first records.
// Zeroed storage is an empty one.
#pragma once

#include "base/intern.h"
#include "base/map.h"
#include "stream.h"
#include "target/module.h"

#include <linux/perf_event.h>

#define USP_PERF_MAGIC "PERFILE2"
#define USP_PERF_SWAPPED_MAGIC "2ELIFREP"

struct usp_perf_event {
	struct perf_event_attr attr;
	char *name; // As perf spelled it, or else made from `attr`.
	bool is_chosen;
	uint64_t sample_count;
};

struct usp_perf_header {
	USP_VECTOR(struct usp_perf_event) events;
	struct usp_map event_indexes; // By the ids that records carry.
	char *arch, *host, *release; // As uname gives them, or NULL.
	int64_t unix_offset_ns; // The time of day less a record's time, or 0 if unknown.
	struct usp_intern paths;
	USP_VECTOR(struct usp_build_id) build_ids; // By path.
	uint64_t plain_records_size; // 0 unless they are all in one file, uncompressed.
	bool is_unfinished; // perf did not get to write what follows the records.
	bool is_folder_part; // From `perf record --threads`.
};

void usp_perf_header_deinit(struct usp_perf_header *header);

// Reads the sections of a file that starts at `base` in a seekable `fd`, and says where its records
// are. Their size is UINT64_MAX if perf never wrote it.
struct usp_error *usp_perf_header_read(struct usp_perf_header *header, int fd, uint64_t base,
				       uint64_t *data_off_ret, uint64_t *data_size_ret);
// Takes one of the records that perf adds. Those that say nothing of use are ignored.
void usp_perf_header_take(struct usp_perf_header *header, struct usp_perf_record record);
// The event of one of the kernel's records, or NULL if that cannot be told.
struct usp_perf_event *usp_perf_header_event(const struct usp_perf_header *header,
					     const struct usp_perf_record *record);
// NULL if there is none, here and below.
struct usp_perf_event *usp_perf_header_event_with_id(const struct usp_perf_header *header,
						     uint64_t id);
const struct usp_build_id *usp_perf_header_build_id(const struct usp_perf_header *header,
						    const char *path);
