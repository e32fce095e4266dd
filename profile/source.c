#include "source.h"

#include <errno.h>

#define TOO_MUCH_MEMORY "it needs more memory than the limit of 256 MiB plus 64 times its size"
#define GUNZIP "; if it really is a profile, gunzip it first"

enum {
	CHUNK_SIZE = 64 * 1024,
	GZIP_WINDOW_BITS = 15 + 16,
	// Any stretch of a gzipped input may inflate to this size, plus its own size times the
	// ratio, so padding elsewhere buys nothing. A bomb's ratio is about 1,000, and that of
	// unspool's own files always stays below the limit.
	FREE_INFLATED_SIZE = 128 << 20,
	MAX_RATIO = 256,
	// The same for memory, over the whole input.
	FREE_MEMORY = 256 << 20,
	MAX_MEMORY_RATIO = 64,
};

// Adds to `raw`, and returns false if nothing more came.
static bool read_raw(struct usp_source *source)
{
	size_t kept = usp_cursor_left(&source->raw);
	if (source->fd < 0)
		return false;
	if (kept)
		memmove(source->raw_chunk, source->raw.next, kept);
	ssize_t size =
		TEMP_FAILURE_RETRY(read(source->fd, source->raw_chunk + kept, CHUNK_SIZE - kept));
	if (size < 0)
		source->error = usp_error_os(errno, "cannot read it");
	if (size <= 0)
		source->fd = -1;
	source->raw = usp_cursor_of(source->raw_chunk, kept + USP_MAX(size, 0));
	return size > 0;
}

static bool starts_gzip(struct usp_source *source)
{
	while (usp_cursor_left(&source->raw) < 2) {
		if (!read_raw(source))
			return false;
	}
	return source->raw.next[0] == 0x1f && source->raw.next[1] == 0x8b;
}

void usp_source_init(struct usp_source *source, const struct usp_input *input)
{
	*source = (struct usp_source){
		.fd = input->fd,
		.raw = usp_cursor_of(input->head, input->head_size),
		.raw_chunk = usp_alloc(CHUNK_SIZE),
		.inflation_credit = FREE_INFLATED_SIZE,
	};
	source->gzipped = source->in_member = starts_gzip(source);
	if (source->gzipped && inflateInit2(&source->gzip, GZIP_WINDOW_BITS) != Z_OK)
		source->error = usp_error_format("cannot inflate it: out of memory");
}

void usp_source_deinit(struct usp_source *source)
{
	inflateEnd(&source->gzip);
	free(source->raw_chunk);
	usp_buffer_deinit(&source->bytes);
	usp_error_destroy(source->error);
}

static bool fail(struct usp_source *source, const char *cause)
{
	if (!source->error)
		source->error = usp_error_format("%s", cause);
	return false;
}

static bool inflate_more(struct usp_source *source)
{
	z_stream *gzip = &source->gzip;
	if (!source->in_member) {
		if (!starts_gzip(source))
			return fail(source, "something follows the end of its gzip data");
		inflateReset(gzip);
	}
	size_t offered = USP_MIN(usp_cursor_left(&source->raw), CHUNK_SIZE);
	gzip->next_in = (uint8_t *)source->raw.next;
	gzip->avail_in = offered;
	gzip->next_out = usp_buffer_extend(&source->bytes, CHUNK_SIZE);
	gzip->avail_out = CHUNK_SIZE;
	int status = inflate(gzip, Z_NO_FLUSH);
	source->bytes.size -= gzip->avail_out;
	int64_t taken = (int64_t)offered - gzip->avail_in;
	int64_t credit =
		source->inflation_credit + taken * MAX_RATIO - (CHUNK_SIZE - gzip->avail_out);
	source->inflation_credit = USP_MIN(credit, FREE_INFLATED_SIZE);
	source->taken_size += taken;
	usp_cursor_skip(&source->raw, taken);
	source->in_member = status != Z_STREAM_END;

	if (status == Z_BUF_ERROR)
		return fail(source, "it is cut off: its gzip data ends too early");
	if (status != Z_OK && status != Z_STREAM_END)
		return fail(source, "its gzip data is damaged");
	if (credit < 0)
		return fail(source,
			    "it inflates past the limit of 128 MiB plus 256 times its size" GUNZIP);
	return true;
}

bool usp_source_affords(struct usp_source *source, uint64_t memory)
{
	return memory <= FREE_MEMORY + source->taken_size * MAX_MEMORY_RATIO ||
	       fail(source, source->gzipped ? TOO_MUCH_MEMORY GUNZIP : TOO_MUCH_MEMORY);
}

static bool produce(struct usp_source *source)
{
	if (!usp_cursor_left(&source->raw) && !read_raw(source) && !source->in_member)
		return false;
	if (source->error)
		return false;
	if (source->gzipped)
		return inflate_more(source);
	size_t size = USP_MIN(usp_cursor_left(&source->raw), CHUNK_SIZE);
	source->taken_size += size;
	return usp_cursor_copy(&source->raw, usp_buffer_extend(&source->bytes, size), size);
}

bool usp_source_want(struct usp_source *source, size_t size)
{
	struct usp_buffer *bytes = &source->bytes;
	if (usp_cursor_left(&source->window) >= size)
		return true;
	bytes->size = usp_cursor_left(&source->window);
	if (bytes->size)
		memmove(bytes->data, source->window.next, bytes->size);
	while (bytes->size < size && produce(source))
		continue;
	source->window = usp_cursor_of(bytes->data, bytes->size);
	return bytes->size >= size;
}
