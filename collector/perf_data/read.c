// The two forms of perf.data, and what is said when one ends badly.
#include "profile/timeline.h"
#include "replay.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/stat.h>

enum {
	MAGIC_SIZE = 8,
	PIPE_HEADER_SIZE = 16,
};

static bool starts_with(const void *head, size_t size, const char *magic)
{
	return size >= MAGIC_SIZE && memcmp(head, magic, MAGIC_SIZE) == 0;
}

bool usp_perf_data_recognise(const void *head, size_t size)
{
	return starts_with(head, size, USP_PERF_MAGIC) ||
	       starts_with(head, size, USP_PERF_SWAPPED_MAGIC);
}

static void notice_faults(const struct usp_replay *replay, const struct usp_perf_stream *stream)
{
	if (stream->ending == USP_PERF_ENDING_DAMAGED)
		usp_notice("%s is damaged near byte %" PRIu64
			   ": only the records before it are read",
			   replay->name, stream->file_off);
	else if (stream->ending == USP_PERF_ENDING_CUT || replay->header.is_unfinished)
		usp_notice(
			"%s is cut off (truncated), or perf did not finish it: its whole records "
			"are read, up to byte %" PRIu64,
			replay->name, stream->file_off);
	if (replay->malformed_count)
		usp_notice("%s: malformed records left out: %" PRIu64, replay->name,
			   replay->malformed_count);
}

static struct usp_error *play(struct usp_replay *replay, struct usp_perf_stream *stream)
{
	for (struct usp_perf_record record; usp_perf_stream_next(stream, &record);) {
		struct usp_error *error = usp_replay_take(replay, &record);
		if (error)
			return error;
	}
	if (stream->ending == USP_PERF_ENDING_UNREADABLE)
		return usp_error_os(stream->read_errno, "cannot read past byte %" PRIu64,
				    stream->file_off);
	notice_faults(replay, stream);
	return NULL;
}

static struct usp_error *play_file(struct usp_replay *replay, int fd, uint64_t base)
{
	uint64_t data_off, data_size;
	struct usp_error *error =
		usp_perf_header_read(&replay->header, fd, base, &data_off, &data_size);
	if (error)
		return error;
	if (replay->header.is_folder_part)
		return usp_error_format("it is one part of a recording by `perf record --threads`; "
					"join them with `perf inject -i FOLDER -o FILE`");
	if (lseek(fd, (off_t)(base + data_off), SEEK_SET) < 0)
		return usp_error_os(errno, "cannot find its records");
	USP_CLEANUP(usp_perf_stream_deinit) struct usp_perf_stream stream;
	usp_perf_stream_init(&stream, fd, usp_cursor_of(NULL, 0));
	stream.file_off = data_off;
	stream.unfetched = data_size;
	return play(replay, &stream);
}

// A file's build ids come after its records, so one that arrives through a pipe is kept on disk.
static struct usp_error *play_spooled(struct usp_replay *replay, struct usp_perf_stream *stream)
{
	USP_CLEANUP(usp_closep) int fd = usp_spool_open();
	if (fd < 0)
		return usp_spool_error(errno);
	for (struct usp_cursor bytes;
	     bytes = usp_perf_stream_peek(stream, 1), bytes.next != bytes.end;) {
		ssize_t size = TEMP_FAILURE_RETRY(write(fd, bytes.next, usp_cursor_left(&bytes)));
		if (size < 0)
			return usp_spool_error(errno);
		usp_perf_stream_skip(stream, size);
	}
	if (stream->read_errno)
		return usp_error_os(stream->read_errno, "cannot read it");
	return play_file(replay, fd, 0);
}

static struct usp_error *play_input(struct usp_replay *replay, const struct usp_input *input)
{
	if (!starts_with(input->head, input->head_size, USP_PERF_MAGIC))
		return usp_error_format("it is from a big-endian host, which unspool cannot read");
	struct stat status;
	off_t base = lseek(input->fd, 0, SEEK_CUR) - (off_t)input->head_size;
	bool is_file = base >= 0 && fstat(input->fd, &status) == 0 && S_ISREG(status.st_mode);
	if (is_file)
		replay->origin.written = status.st_mtim;
	USP_CLEANUP(usp_perf_stream_deinit) struct usp_perf_stream stream;
	usp_perf_stream_init(&stream, input->fd, usp_cursor_of(input->head, input->head_size));
	uint64_t header_size;
	if (!usp_cursor_u64_at(usp_perf_stream_peek(&stream, PIPE_HEADER_SIZE), MAGIC_SIZE,
			       &header_size))
		return usp_error_format("its header is cut off or damaged");
	if (header_size != PIPE_HEADER_SIZE)
		return is_file ? play_file(replay, input->fd, base) : play_spooled(replay, &stream);
	usp_perf_stream_skip(&stream, PIPE_HEADER_SIZE);
	return play(replay, &stream);
}

struct usp_error *usp_perf_data_read(const struct usp_input *input,
				     const struct usp_perf_data_settings *settings,
				     struct usp_profile **ret)
{
	USP_CLEANUP(usp_replay_deinit)
	struct usp_replay replay = { .name = input->name, .options = settings };
	struct usp_error *error = play_input(&replay, input);
	if (!error)
		error = usp_replay_finish(&replay, ret);
	return error ? usp_error_wrap(error, "%s", input->name) : NULL;
}
