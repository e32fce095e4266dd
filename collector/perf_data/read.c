// The forms of perf.data, and what is said when one ends badly.
#include "profile/timeline.h"
#include "replay.h"

#include <errno.h>
#include <fcntl.h>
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

static struct usp_error *report_ending(const struct usp_perf_stream *stream, const char *name,
				       bool is_unfinished)
{
	if (stream->ending == USP_PERF_ENDING_UNREADABLE)
		return usp_error_os(stream->read_errno, "cannot read past byte %" PRIu64,
				    stream->file_off);
	if (stream->ending == USP_PERF_ENDING_DAMAGED)
		usp_notice("%s is damaged near byte %" PRIu64
			   ": only the records before it are read",
			   name, stream->file_off);
	else if (stream->ending == USP_PERF_ENDING_CUT || is_unfinished)
		usp_notice(
			"%s is cut off (truncated), or perf did not finish it: its whole records "
			"are read, up to byte %" PRIu64,
			name, stream->file_off);
	return NULL;
}

static struct usp_error *play(struct usp_replay *replay, struct usp_perf_stream *stream)
{
	for (struct usp_perf_record record; usp_perf_stream_next(stream, &record);) {
		struct usp_error *error = usp_replay_take(replay, &record);
		if (error)
			return error;
	}
	return report_ending(stream, replay->name, replay->header.is_unfinished);
}

struct part {
	char *path;
	struct usp_perf_stream stream;
	uint64_t reached_ns;
	bool has_ended;
};

struct parts {
	USP_VECTOR(struct part) list;
};

static struct usp_error *parts_init(struct parts *parts, const char *first_path)
{
	for (;;) {
		USP_CLEANUP(usp_freep)
		char *path = usp_format("%s.%zu", first_path, parts->list.count);
		int fd = open(path, O_RDONLY | O_CLOEXEC);
		if (fd < 0)
			return errno == ENOENT ? NULL : usp_error_os(errno, "cannot open %s", path);
		struct part *part = usp_vector_add(&parts->list);
		*part = (struct part){ .path = usp_strdup(path) };
		usp_perf_stream_init(&part->stream, fd, usp_cursor_of(NULL, 0));
	}
}

static void parts_deinit(struct parts *parts)
{
	usp_vector_each (part, &parts->list) {
		close(part->stream.fd);
		usp_perf_stream_deinit(&part->stream);
		free(part->path);
	}
	free(parts->list.items);
}

// `perf record --threads` leaves each thread's records in a file beside the first, without rounds.
// Reading on where the time is earliest keeps them close enough for the queue to order.
static struct usp_error *play_parts(struct usp_replay *replay)
{
	USP_CLEANUP(parts_deinit) struct parts parts = {};
	struct usp_error *error = parts_init(&parts, replay->name);
	while (!error) {
		struct part *earliest = NULL;
		usp_vector_each (part, &parts.list) {
			if (!part->has_ended &&
			    (!earliest || part->reached_ns < earliest->reached_ns))
				earliest = part;
		}
		if (!earliest)
			break;
		struct usp_perf_record record;
		earliest->has_ended = !usp_perf_stream_next(&earliest->stream, &record);
		error = earliest->has_ended
				? report_ending(&earliest->stream, earliest->path, false)
				: usp_replay_take(replay, &record);
		earliest->reached_ns = replay->last_time_ns;
	}
	return error;
}

static struct usp_error *play_file(struct usp_replay *replay, int fd, uint64_t base)
{
	uint64_t data_off, data_size;
	struct usp_error *error =
		usp_perf_header_read(&replay->header, fd, base, &data_off, &data_size);
	if (error)
		return error;
	if (lseek(fd, (off_t)(base + data_off), SEEK_SET) < 0)
		return usp_error_os(errno, "cannot find its records");
	USP_CLEANUP(usp_perf_stream_deinit) struct usp_perf_stream stream;
	usp_perf_stream_init(&stream, fd, usp_cursor_of(NULL, 0));
	stream.file_off = data_off;
	stream.unfetched = data_size;
	error = play(replay, &stream);
	return error || !replay->header.is_folder_part ? error : play_parts(replay);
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
		usp_perf_origin_note_file(&replay->origin, input->fd);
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
