// The records of a perf.data file or pipe, one at a time and decompressed.
// The format is that of tools/perf/Documentation/perf.data-file-format.txt in Linux.
#pragma once

#include "base/cursor.h"
#include "base/error.h"

#include <zstd.h>

// The records that perf adds to the kernel's.
enum {
	USP_PERF_RECORD_ATTR = 64,
	USP_PERF_RECORD_TRACING_DATA = 66,
	USP_PERF_RECORD_BUILD_ID = 67,
	USP_PERF_RECORD_FINISHED_ROUND = 68,
	USP_PERF_RECORD_AUXTRACE = 71,
	USP_PERF_RECORD_EVENT_UPDATE = 78,
	USP_PERF_RECORD_FEATURE = 80,
	USP_PERF_RECORD_COMPRESSED = 81,
	USP_PERF_RECORD_COMPRESSED2 = 83,
};

struct usp_perf_record {
	uint32_t type;
	uint16_t misc;
	struct usp_cursor bytes, body; // With its header, and without.
};

// False unless a whole record is next.
bool usp_perf_record_split(struct usp_cursor *cur, struct usp_perf_record *ret);

struct usp_perf_window {
	uint8_t *storage;
	struct usp_cursor unread;
};

enum usp_perf_ending {
	USP_PERF_ENDING_CLEAN,
	USP_PERF_ENDING_CUT,
	USP_PERF_ENDING_DAMAGED,
	USP_PERF_ENDING_UNREADABLE, // See `read_errno`.
};

struct usp_perf_stream {
	int fd;
	uint64_t unfetched; // How much more to read from `fd`, or UINT64_MAX for all there is.
	uint64_t file_off; // Of the next record that is not compressed.
	struct usp_perf_window raw, inflated;
	ZSTD_DStream *inflater;
	ZSTD_inBuffer compressed; // Points into `raw`.
	bool inflater_has_more;
	enum usp_perf_ending ending;
	int read_errno;
};

// `head` is what has been read from `fd` already. It is the first of the stream's bytes.
void usp_perf_stream_init(struct usp_perf_stream *stream, int fd, struct usp_cursor head);
void usp_perf_stream_deinit(struct usp_perf_stream *stream);

// The next bytes, without moving past them: at least `size`, up to 64 KiB, unless the stream ends.
struct usp_cursor usp_perf_stream_peek(struct usp_perf_stream *stream, size_t size);
bool usp_perf_stream_skip(struct usp_perf_stream *stream, uint64_t size);
// The record lasts until the next call. False at the end; `ending` tells which kind.
bool usp_perf_stream_next(struct usp_perf_stream *stream, struct usp_perf_record *ret);
