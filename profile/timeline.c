#include "profile/timeline.h"

#include <errno.h>
#include <fcntl.h>

// Moments in one read or write, and in one run of the sort. A sort takes one run of memory, and
// then a block for each run: about 4 MiB each for an hour of 8 busy CPUs at 999 Hz.
#define BLOCK_MOMENTS 1024
#define RUN_MOMENTS (160 * BLOCK_MOMENTS)

struct usp_timeline {
	int fd;
	int write_errno; // Of the first write that failed.
	uint64_t stored_count;
	size_t pending_count;
	struct usp_moment pending[BLOCK_MOMENTS];
};

// Reads the moments from `next` to `end` of a file, a block at a time.
struct reader {
	int fd;
	uint64_t next, end;
	size_t at, count;
	struct usp_moment block[BLOCK_MOMENTS];
};

static const char *spool_folder(void)
{
	const char *folder = getenv("TMPDIR");
	return folder && *folder ? folder : "/tmp";
}

struct usp_error *usp_spool_error(int os_code)
{
	return usp_error_os(os_code,
			    "cannot keep a temporary file in %s (set TMPDIR to another folder)",
			    spool_folder());
}

int usp_spool_open(void)
{
	USP_CLEANUP(usp_freep) char *path = usp_format("%s/unspool-XXXXXX", spool_folder());
	int fd = mkostemp(path, O_CLOEXEC);
	if (fd >= 0)
		unlink(path);
	return fd;
}

// These two return 0 or an errno.
static int spool_write(int fd, uint64_t index, const struct usp_moment *moments, size_t count)
{
	size_t size = count * sizeof(*moments);
	for (size_t done = 0; done < size;) {
		ssize_t got = pwrite(fd, (const char *)moments + done, size - done,
				     (off_t)(index * sizeof(*moments) + done));
		if (got < 0 && errno != EINTR)
			return errno;
		done += USP_MAX(got, 0);
	}
	return 0;
}

static int spool_read(int fd, uint64_t index, struct usp_moment *moments, size_t count)
{
	size_t size = count * sizeof(*moments);
	ssize_t got = TEMP_FAILURE_RETRY(pread(fd, moments, size, index * sizeof(*moments)));
	if (got < 0)
		return errno;
	return (size_t)got == size ? 0 : EIO;
}

struct usp_error *usp_timeline_create(struct usp_timeline **ret)
{
	int fd = usp_spool_open();
	if (fd < 0)
		return usp_spool_error(errno);
	*ret = usp_zalloc(1, sizeof(**ret));
	(*ret)->fd = fd;
	return NULL;
}

void usp_timeline_destroy(struct usp_timeline *timeline)
{
	if (timeline)
		close(timeline->fd);
	free(timeline);
}

static int flush(struct usp_timeline *timeline)
{
	if (!timeline->write_errno)
		timeline->write_errno = spool_write(timeline->fd, timeline->stored_count,
						    timeline->pending, timeline->pending_count);
	timeline->stored_count += timeline->pending_count;
	timeline->pending_count = 0;
	return timeline->write_errno;
}

void usp_timeline_add(struct usp_timeline *timeline, const struct usp_moment *moment)
{
	timeline->pending[timeline->pending_count++] = *moment;
	if (timeline->pending_count == BLOCK_MOMENTS)
		flush(timeline);
}

// Afterwards `at` is below `count`, unless the reader is at its end.
static int reader_fill(struct reader *reader)
{
	if (reader->at < reader->count)
		return 0;
	reader->at = 0;
	reader->count = USP_MIN(reader->end - reader->next, BLOCK_MOMENTS);
	reader->next += reader->count;
	return spool_read(reader->fd, reader->next - reader->count, reader->block, reader->count);
}

struct usp_error *
usp_timeline_each_in(struct usp_timeline *timeline, uint64_t skipped, uint64_t count,
		     void (*visit)(void *context, const struct usp_moment *moment), void *context)
{
	int code = flush(timeline);
	struct reader reader = { .fd = timeline->fd, .next = skipped, .end = skipped + count };
	while (!code && !(code = reader_fill(&reader)) && reader.count)
		visit(context, &reader.block[reader.at++]);
	return code ? usp_spool_error(code) : NULL;
}

struct usp_error *usp_timeline_each(struct usp_timeline *timeline,
				    void (*visit)(void *context, const struct usp_moment *moment),
				    void *context)
{
	uint64_t count = timeline->stored_count + timeline->pending_count;
	return usp_timeline_each_in(timeline, 0, count, visit, context);
}

static int compare_moments(const void *left, const void *right, void *sample_groups)
{
	const struct usp_moment *a = left, *b = right;
	const uint32_t *groups = sample_groups;
	if (groups[a->sample] != groups[b->sample])
		return USP_COMPARE(groups[a->sample], groups[b->sample]);
	if (a->time_ns != b->time_ns)
		return USP_COMPARE(a->time_ns, b->time_ns);
	return USP_COMPARE(a->sample, b->sample);
}

static int write_sorted_runs(const struct usp_timeline *timeline, const uint32_t *groups, int fd)
{
	USP_CLEANUP(usp_freep) struct usp_moment *run = usp_alloc(RUN_MOMENTS * sizeof(*run));
	for (uint64_t start = 0; start < timeline->stored_count; start += RUN_MOMENTS) {
		size_t count = USP_MIN(timeline->stored_count - start, RUN_MOMENTS);
		int code = spool_read(timeline->fd, start, run, count);
		if (code)
			return code;
		qsort_r(run, count, sizeof(*run), compare_moments, (void *)groups);
		if ((code = spool_write(fd, start, run, count)))
			return code;
	}
	return 0;
}

static bool reader_precedes(const struct reader *a, const struct reader *b, const uint32_t *groups)
{
	return compare_moments(&a->block[a->at], &b->block[b->at], (void *)groups) < 0;
}

static void sift_down(struct reader **heap, size_t count, size_t at, const uint32_t *groups)
{
	for (size_t child; (child = 2 * at + 1) < count; at = child) {
		child += child + 1 < count && reader_precedes(heap[child + 1], heap[child], groups);
		if (!reader_precedes(heap[child], heap[at], groups))
			return;
		struct reader *parent = heap[at];
		heap[at] = heap[child];
		heap[child] = parent;
	}
}

static int merge_runs(int fd, uint64_t moment_count, const uint32_t *groups,
		      struct usp_timeline *sorted)
{
	size_t count = (moment_count + RUN_MOMENTS - 1) / RUN_MOMENTS;
	USP_CLEANUP(usp_freep) struct reader *readers = usp_zalloc(count, sizeof(*readers));
	USP_CLEANUP(usp_freep) struct reader **heap = usp_zalloc(count, sizeof(struct reader *));
	int code = 0;
	for (size_t i = count; i-- && !code;) {
		heap[i] = &readers[i];
		readers[i].fd = fd;
		readers[i].next = i * RUN_MOMENTS;
		readers[i].end = USP_MIN(moment_count, (i + 1) * RUN_MOMENTS);
		if (!(code = reader_fill(&readers[i])))
			sift_down(heap, count, i, groups);
	}
	while (count && !code) {
		usp_timeline_add(sorted, &heap[0]->block[heap[0]->at++]);
		if ((code = reader_fill(heap[0])))
			break;
		if (!heap[0]->count)
			heap[0] = heap[--count];
		sift_down(heap, count, 0, groups);
	}
	return code;
}

struct usp_error *usp_timeline_sort(struct usp_timeline *timeline, const uint32_t *sample_groups,
				    struct usp_timeline **ret)
{
	USP_CLEANUP(usp_closep) int fd = usp_spool_open();
	int code = fd < 0 ? errno : flush(timeline);
	if (code || (code = write_sorted_runs(timeline, sample_groups, fd)))
		return usp_spool_error(code);
	struct usp_error *error = usp_timeline_create(ret);
	if (error || !(code = merge_runs(fd, timeline->stored_count, sample_groups, *ret)))
		return error;
	usp_timeline_destroy(*ret);
	*ret = NULL;
	return usp_spool_error(code);
}
