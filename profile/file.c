// Replacing a file atomically.
#include "base/clock.h"
#include "base/hash.h"
#include "profile/output.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio_ext.h>
#include <sys/stat.h>

enum { MAX_LINKS = 40, MAX_NAME_TRIES = 100 };

struct destination {
	char *path; // With symbolic links followed, so that a link stays one.
	char *temporary; // NULL for a stream, and once it is renamed.
	bool exists;
	struct stat status;
};

static void destination_deinit(struct destination *destination)
{
	if (destination->temporary)
		unlink(destination->temporary);
	free(destination->temporary);
	free(destination->path);
}

static struct usp_error *cannot_write(const char *path, int code)
{
	struct usp_error *error = usp_error_os(code, "cannot write %s", path);
	const char *remedy = NULL;
	if (code == ENOENT)
		remedy = "create its folder first";
	else if (code == EACCES || code == EPERM || code == EROFS)
		remedy = "name a file in a folder that you may write to";
	else if (code == ENOSPC || code == EDQUOT)
		remedy = "free some space, or name a file on another disk";
	else if (code == EBUSY)
		remedy = "a file that is mounted by itself cannot be replaced, so mount its folder";
	else if (code == EMFILE)
		remedy = "raise the limit with 'ulimit -n'";
	if (remedy) {
		USP_CLEANUP(usp_freep) char *cause = error->message;
		error->message = usp_format("%s; %s", cause, remedy);
	}
	return error;
}

static char *sibling(const char *path, const char *name)
{
	return usp_format("%.*s%s", (int)(usp_basename(path) - path), path, name);
}

static char *follow_links(const char *path)
{
	char *current = usp_strdup(path), target[PATH_MAX];
	for (int i = 0; i < MAX_LINKS; i++) {
		ssize_t size = readlink(current, target, sizeof(target) - 1);
		if (size < 0)
			break;
		target[size] = '\0';
		USP_CLEANUP(usp_freep) char *link = current;
		current = *target == '/' ? usp_strdup(target) : sibling(link, target);
	}
	return current;
}

static bool is_stream(const struct stat *status)
{
	return !S_ISREG(status->st_mode) && !S_ISDIR(status->st_mode);
}

bool usp_output_is_stream(const char *path)
{
	struct stat status;
	return stat(path, &status) == 0 && is_stream(&status);
}

// In a folder such as /tmp, only its owner may replace a file.
static bool is_protected(const struct destination *destination)
{
	USP_CLEANUP(usp_freep) char *folder = sibling(destination->path, ".");
	struct stat status;
	uid_t user = geteuid();
	return user != 0 && user != destination->status.st_uid && stat(folder, &status) == 0 &&
	       status.st_mode & S_ISVTX && user != status.st_uid;
}

// As after `docker run -v FILE:FILE`. Linux tells from 5.8; before, the rename fails.
static bool is_mounted(const char *path)
{
	struct statx status;
	return statx(AT_FDCWD, path, 0, 0, &status) == 0 &&
	       status.stx_attributes & STATX_ATTR_MOUNT_ROOT;
}

// Returns an errno, or 0.
static int destination_init(struct destination *destination, const char *path)
{
	// The kernel follows the links first, so its rules for links in shared folders apply.
	destination->exists = stat(path, &destination->status) == 0;
	if (!destination->exists && errno != ENOENT)
		return errno;
	destination->path = follow_links(path);
	if (!destination->exists)
		return 0;
	if (S_ISDIR(destination->status.st_mode))
		return EISDIR;
	if (faccessat(AT_FDCWD, path, W_OK, AT_EACCESS) != 0)
		return errno;
	if (is_stream(&destination->status))
		return 0;
	if (is_mounted(path))
		return EBUSY;
	return is_protected(destination) ? EPERM : 0;
}

// The name is hidden, so that a merge of the folder passes it by.
static int open_temporary(struct destination *destination)
{
	for (int i = 0; i < MAX_NAME_TRIES; i++) {
		char name[48];
		snprintf(name, sizeof(name), ".unspool-%016" PRIx64 ".tmp",
			 usp_hash_mix(usp_hash_u64(getpid()), usp_clock_ns(CLOCK_REALTIME) + i));
		USP_CLEANUP(usp_freep) char *path = sibling(destination->path, name);
		mode_t mode = destination->exists ? destination->status.st_mode & 0777 : 0666;
		int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
		if (fd >= 0) {
			destination->temporary = usp_strdup(path);
			if (destination->exists)
				fchmod(fd, mode);
		}
		if (fd >= 0 || errno != EEXIST)
			return fd;
	}
	return -1;
}

struct usp_error *usp_file_check(const char *path)
{
	USP_CLEANUP(destination_deinit) struct destination destination = { 0 };
	int code = destination_init(&destination, path);
	if (code)
		return cannot_write(path, code);
	// Opening a FIFO would wait for its reader, and closing it would end the reader's input.
	if (destination.exists && is_stream(&destination.status))
		return NULL;
	USP_CLEANUP(usp_closep) int fd = open_temporary(&destination);
	return fd < 0 ? cannot_write(path, errno) : NULL;
}

// A stream over a descriptor that remembers why its first write failed; errno would not last.
struct sink {
	int fd, code;
};

static ssize_t sink_write(void *cookie, const char *bytes, size_t size)
{
	struct sink *sink = cookie;
	for (size_t done = 0; done < size && !sink->code;) {
		ssize_t written = write(sink->fd, bytes + done, size - done);
		if (written >= 0)
			done += written;
		else if (errno != EINTR)
			sink->code = errno;
	}
	return sink->code ? 0 : (ssize_t)size;
}

static void commit(struct sink *sink, struct destination *destination)
{
	// Some file systems have no fsync.
	if (destination->temporary && fsync(sink->fd) != 0 && errno != EINVAL)
		sink->code = errno;
	if (close(sink->fd) != 0 && !sink->code)
		sink->code = errno;
	if (sink->code || !destination->temporary)
		return;
	if (rename(destination->temporary, destination->path) != 0) {
		sink->code = errno;
		return;
	}
	free(destination->temporary);
	destination->temporary = NULL;
}

struct usp_error *usp_file_replace(const char *path,
				   struct usp_error *(*write)(FILE *file, const void *context),
				   const void *context)
{
	USP_CLEANUP(destination_deinit) struct destination destination = { 0 };
	struct sink sink = { .code = destination_init(&destination, path) };
	if (sink.code)
		return cannot_write(path, sink.code);
	bool in_place = destination.exists && is_stream(&destination.status);
	sink.fd = in_place ? open(path, O_WRONLY | O_NOCTTY | O_CLOEXEC)
			   : open_temporary(&destination);
	if (sink.fd < 0)
		return cannot_write(path, errno);

	struct usp_error *error = NULL;
	FILE *file = fopencookie(&sink, "w", (cookie_io_functions_t){ .write = sink_write });
	if (file) {
		__fsetlocking(file, FSETLOCKING_BYCALLER);
		error = write(file, context);
		fclose(file);
	} else {
		sink.code = errno;
	}
	if (error || sink.code)
		close(sink.fd);
	else
		commit(&sink, &destination);
	if (!sink.code)
		return error ? usp_error_wrap(error, "cannot write %s", path) : NULL;
	usp_error_destroy(error);
	return cannot_write(path, sink.code);
}
