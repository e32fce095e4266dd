#include "target/module_file.h"

#include "base/feature.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/syscall.h>

// Without openat2 no link can be kept inside a root, so none is followed, and nor is "..".
static int locate_part_by_part(int root_fd, const char *path)
{
	USP_CLEANUP(usp_freep) char *parts = usp_strdup(path);
	int fd = openat(root_fd, root_fd == AT_FDCWD && path[0] == '/' ? "/" : ".",
			O_PATH | O_CLOEXEC);
	char *rest = NULL;
	for (char *part = strtok_r(parts, "/", &rest); part && fd >= 0;
	     part = strtok_r(NULL, "/", &rest)) {
		USP_CLEANUP(usp_closep) int folder_fd = fd;
		struct stat status;
		if (fstatat(folder_fd, part, &status, AT_SYMLINK_NOFOLLOW) != 0)
			return -1;
		if (S_ISLNK(status.st_mode) || (root_fd != AT_FDCWD && strcmp(part, "..") == 0)) {
			errno = ELOOP;
			return -1;
		}
		fd = openat(folder_fd, part, O_PATH | O_NOFOLLOW | O_CLOEXEC);
	}
	return fd;
}

int usp_path_locate(int root_fd, const char *path, enum usp_links links)
{
	if (root_fd == AT_FDCWD && links == USP_LINKS_FOLLOWED)
		return open(path, O_PATH | O_CLOEXEC);
	struct open_how how = {
		.flags = O_PATH | O_CLOEXEC,
		.resolve =
			(root_fd == AT_FDCWD ? 0 : RESOLVE_IN_ROOT) |
			(links == USP_LINKS_REFUSED ? RESOLVE_NO_SYMLINKS : RESOLVE_NO_MAGICLINKS),
	};
	if (!usp_feature_disabled("openat2")) {
		int fd = syscall(SYS_openat2, root_fd, path, &how, sizeof(how));
		if (fd >= 0 || (errno != ENOSYS && errno != EPERM && errno != EAGAIN))
			return fd;
	}
	return locate_part_by_part(root_fd, path);
}

int usp_file_open(int root_fd, const char *path, enum usp_links links, struct stat *status_ret)
{
	USP_CLEANUP(usp_closep) int path_fd = usp_path_locate(root_fd, path, links);
	if (path_fd < 0 || fstat(path_fd, status_ret) != 0)
		return -1;
	// The files of /proc, some of which block a reader, claim to be empty.
	if (!S_ISREG(status_ret->st_mode) || !status_ret->st_size) {
		errno = S_ISREG(status_ret->st_mode) ? ENODATA : EINVAL;
		return -1;
	}
	char link[32];
	snprintf(link, sizeof(link), "/proc/self/fd/%d", path_fd);
	// O_NONBLOCK: the owner's lease on the file must not make us wait.
	const int flags = O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC;
	int fd = open(link, flags);
	// A recording can be read where /proc is not mounted.
	if (fd < 0 && errno == ENOENT && root_fd == AT_FDCWD && links == USP_LINKS_FOLLOWED)
		fd = open(path, flags);
	return fd;
}

size_t usp_file_read(int fd, uint64_t file_off, void *buffer, size_t size)
{
	size_t done = 0;
	while (done < size) {
		ssize_t got = pread(fd, (uint8_t *)buffer + done, size - done, file_off + done);
		if (got < 0 && errno == EINTR)
			continue;
		if (got <= 0)
			break;
		done += got;
	}
	return done;
}

static bool is_same_file(const char *a, const char *b)
{
	struct stat first, second;
	return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
	       first.st_ino == second.st_ino;
}

int usp_foreign_root_open(pid_t tid)
{
	char root[64], mounts[64];
	snprintf(root, sizeof(root), "/proc/%d/root", tid);
	snprintf(mounts, sizeof(mounts), "/proc/%d/ns/mnt", tid);
	if (is_same_file(root, "/") && is_same_file(mounts, "/proc/self/ns/mnt"))
		return -1;
	return open(root, O_PATH | O_DIRECTORY | O_CLOEXEC);
}
