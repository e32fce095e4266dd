#include "stream.h"

#include <errno.h>

enum {
	HEADER_SIZE = 8,
	// Twice the largest record, and small enough to stay in a CPU's cache.
	WINDOW_SIZE = 1 << 17,
};

// 0 if not even the header is there.
static uint16_t next_record_size(struct usp_cursor cur)
{
	uint16_t size;
	return usp_cursor_u16_at(cur, HEADER_SIZE - sizeof(size), &size) ? size : 0;
}

bool usp_perf_record_split(struct usp_cursor *cur, struct usp_perf_record *ret)
{
	uint16_t size = next_record_size(*cur);
	if (size < HEADER_SIZE || !usp_cursor_split(cur, size, &ret->bytes))
		return false;
	ret->body = ret->bytes;
	return usp_cursor_u32(&ret->body, &ret->type) && usp_cursor_u16(&ret->body, &ret->misc) &&
	       usp_cursor_skip(&ret->body, sizeof(size));
}

static void window_init(struct usp_perf_window *window, struct usp_cursor head)
{
	size_t size = usp_cursor_left(&head);
	window->storage = usp_alloc(USP_MAX(size, WINDOW_SIZE));
	usp_cursor_copy(&head, window->storage, size);
	window->unread = usp_cursor_of(window->storage, size);
}

// Moves what is unread to the front, and returns its size.
static size_t window_compact(struct usp_perf_window *window)
{
	size_t size = usp_cursor_left(&window->unread);
	memmove(window->storage, window->unread.next, size);
	window->unread = usp_cursor_of(window->storage, size);
	return size;
}

void usp_perf_stream_init(struct usp_perf_stream *stream, int fd, struct usp_cursor head)
{
	*stream = (struct usp_perf_stream){ .fd = fd, .unfetched = UINT64_MAX };
	window_init(&stream->raw, head);
	window_init(&stream->inflated, usp_cursor_of(NULL, 0));
}

void usp_perf_stream_deinit(struct usp_perf_stream *stream)
{
	free(stream->raw.storage);
	free(stream->inflated.storage);
	ZSTD_freeDStream(stream->inflater);
}

struct usp_cursor usp_perf_stream_peek(struct usp_perf_stream *stream, size_t size)
{
	struct usp_perf_window *raw = &stream->raw;
	while (usp_cursor_left(&raw->unread) < size && stream->unfetched) {
		size_t kept = window_compact(raw);
		size_t room = USP_MIN(WINDOW_SIZE - kept, stream->unfetched);
		ssize_t got = TEMP_FAILURE_RETRY(read(stream->fd, raw->storage + kept, room));
		if (got < 0)
			stream->read_errno = errno;
		if (got <= 0)
			break;
		raw->unread.end += got;
		if (stream->unfetched != UINT64_MAX)
			stream->unfetched -= got;
	}
	return raw->unread;
}

bool usp_perf_stream_skip(struct usp_perf_stream *stream, uint64_t size)
{
	while (size) {
		struct usp_cursor available = usp_perf_stream_peek(stream, 1);
		size_t step = USP_MIN(size, usp_cursor_left(&available));
		if (!step)
			return false;
		usp_cursor_skip(&stream->raw.unread, step);
		stream->file_off += step;
		size -= step;
	}
	return true;
}

static bool end_with(struct usp_perf_stream *stream, enum usp_perf_ending ending)
{
	stream->ending = stream->read_errno ? USP_PERF_ENDING_UNREADABLE : ending;
	return false;
}

static bool starts_with_damage(struct usp_cursor cur)
{
	return usp_cursor_left(&cur) >= HEADER_SIZE && next_record_size(cur) < HEADER_SIZE;
}

static bool next_raw(struct usp_perf_stream *stream, struct usp_perf_record *ret)
{
	struct usp_cursor header = usp_perf_stream_peek(stream, HEADER_SIZE);
	if (starts_with_damage(header))
		return end_with(stream, USP_PERF_ENDING_DAMAGED);
	usp_perf_stream_peek(stream, next_record_size(header));
	if (usp_perf_record_split(&stream->raw.unread, ret)) {
		stream->file_off += usp_cursor_left(&ret->bytes);
		return true;
	}
	bool is_short = stream->unfetched && stream->unfetched != UINT64_MAX;
	bool has_rest =
		usp_cursor_left(&stream->raw.unread) || usp_cursor_left(&stream->inflated.unread);
	return end_with(stream, is_short || has_rest ? USP_PERF_ENDING_CUT : USP_PERF_ENDING_CLEAN);
}

// All compressed records together are one zstd stream, and a record may straddle two of them.
static bool start_inflating(struct usp_perf_stream *stream, struct usp_perf_record record)
{
	struct usp_cursor data = record.body;
	uint64_t size; // The newer kind is padded, and so says how much of it is data.
	if (record.type == USP_PERF_RECORD_COMPRESSED2 &&
	    !(usp_cursor_u64(&record.body, &size) && usp_cursor_split(&record.body, size, &data)))
		return false;
	if (!stream->inflater && !(stream->inflater = ZSTD_createDStream()))
		return false;
	stream->compressed = (ZSTD_inBuffer){ data.next, usp_cursor_left(&data), 0 };
	stream->inflater_has_more = true;
	return true;
}

static bool inflate_more(struct usp_perf_stream *stream)
{
	ZSTD_outBuffer out = { stream->inflated.storage, WINDOW_SIZE,
			       window_compact(&stream->inflated) };
	if (ZSTD_isError(ZSTD_decompressStream(stream->inflater, &out, &stream->compressed)))
		return false;
	stream->inflated.unread = usp_cursor_of(out.dst, out.pos);
	stream->inflater_has_more =
		stream->compressed.pos < stream->compressed.size || out.pos == out.size;
	return true;
}

// These two kinds are followed by data that their size leaves out.
static uint64_t trailing_size(struct usp_perf_record record)
{
	uint32_t short_size;
	uint64_t size;
	if (record.type == USP_PERF_RECORD_TRACING_DATA &&
	    usp_cursor_u32(&record.body, &short_size))
		return short_size;
	if (record.type == USP_PERF_RECORD_AUXTRACE && usp_cursor_u64(&record.body, &size))
		return size;
	return 0;
}

bool usp_perf_stream_next(struct usp_perf_stream *stream, struct usp_perf_record *ret)
{
	while (!usp_perf_record_split(&stream->inflated.unread, ret)) {
		if (starts_with_damage(stream->inflated.unread))
			return end_with(stream, USP_PERF_ENDING_DAMAGED);
		if (stream->inflater_has_more) {
			if (!inflate_more(stream))
				return end_with(stream, USP_PERF_ENDING_DAMAGED);
			continue;
		}
		if (!next_raw(stream, ret))
			return false;
		uint64_t trailing = trailing_size(*ret);
		if (ret->type == USP_PERF_RECORD_COMPRESSED ||
		    ret->type == USP_PERF_RECORD_COMPRESSED2) {
			if (!start_inflating(stream, *ret))
				return end_with(stream, USP_PERF_ENDING_DAMAGED);
		} else if (!trailing) {
			break;
		} else if (!usp_perf_stream_skip(stream, trailing)) {
			return end_with(stream, USP_PERF_ENDING_CUT);
		}
	}
	return true;
}
