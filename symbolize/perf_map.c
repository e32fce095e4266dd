// Finding a process's perf map, deciding whether to believe it, and following it as it grows.
#include "jit_names.h"

#include "base/clock.h"
#include "symbolize/symbolize.h"
#include "target/module_file.h"
#include "target/proc.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>

enum {
	CHUNK_SIZE = 64 << 10,
	MAX_SIZE_AT_ONCE = 1 << 30,
	SEAM_SIZE = 64,
	// A file's times come from a clock that lags by up to a tick of the kernel.
	CLOCK_SLACK_MS = 10,
};

struct usp_perf_map {
	pthread_mutex_t lock; // Over all that follows.
	pid_t pid;
	bool offline, finished;
	uint64_t start_ticks; // The process's, since boot; 0 if it was gone too soon.
	uint64_t start_wall_ns;
	uid_t owner;
	int folder_fd; // The process's own /tmp, or -1 if that is ours.
	char path[32];

	int fd; // Kept open, since the file may be deleted before the process has done with it.
	struct stat status; // When it was last read.
	uint64_t offset;
	uint8_t seam[SEAM_SIZE]; // The bytes before `offset`, which tell growth from a rewrite.
	struct usp_jit_names names;
};

// 0 if there is no such process.
static uint64_t read_start_ticks(pid_t pid)
{
	struct usp_proc_stat stat;
	return usp_proc_stat(pid, pid, &stat) ? stat.start_ticks : 0;
}

// Notes whose files the process makes, and returns the pid by which it knows itself.
static pid_t read_status(struct usp_perf_map *map)
{
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer status = { 0 };
	if (!usp_proc_read(&status, "/proc/%d/status", map->pid))
		return map->pid;
	const char *uids = strstr(usp_buffer_text(&status), "\nUid:");
	if (uids)
		sscanf(uids, " Uid: %*u %*u %*u %u", &map->owner);
	return usp_proc_own_id(map->pid);
}

static uint64_t wall_ns_of_start(uint64_t start_ticks)
{
	uint64_t now_ns = usp_clock_ns(CLOCK_REALTIME);
	// A process that is gone already mapped its code a moment ago.
	if (!start_ticks)
		return now_ns - USP_SECOND;
	return now_ns - usp_clock_ns(CLOCK_BOOTTIME) +
	       start_ticks * (USP_SECOND / sysconf(_SC_CLK_TCK)) - CLOCK_SLACK_MS * USP_MS;
}

// Held from the start, because a process's mounts go when it does.
static int open_foreign_tmp(pid_t pid)
{
	USP_CLEANUP(usp_closep) int root_fd = usp_foreign_root_open(pid);
	if (root_fd < 0)
		return -1;
	int folder_fd = usp_path_locate(root_fd, "/tmp", USP_LINKS_FOLLOWED);
	// With no /tmp the process has no map, and ours is not its.
	return folder_fd >= 0 ? folder_fd : open("/dev/null", O_PATH | O_CLOEXEC);
}

struct usp_perf_map *usp_perf_map_create(pid_t pid, bool offline)
{
	struct usp_perf_map *map = usp_zalloc(1, sizeof(*map));
	pthread_mutex_init(&map->lock, NULL);
	map->pid = pid;
	map->offline = offline;
	map->owner = geteuid();
	map->fd = map->folder_fd = -1;
	if (!offline) {
		map->start_ticks = read_start_ticks(pid);
		map->start_wall_ns = wall_ns_of_start(map->start_ticks);
		map->folder_fd = open_foreign_tmp(pid);
		pid = read_status(map);
	}
	snprintf(map->path, sizeof(map->path), "/tmp/perf-%d.map", pid);
	return map;
}

static void close_files(struct usp_perf_map *map)
{
	usp_closep(&map->fd);
	usp_closep(&map->folder_fd);
	map->fd = map->folder_fd = -1;
	map->finished = true;
}

void usp_perf_map_destroy(struct usp_perf_map *map)
{
	if (!map)
		return;
	close_files(map);
	usp_jit_names_deinit(&map->names);
	pthread_mutex_destroy(&map->lock);
	free(map);
}

static void refuse(const struct usp_perf_map *map, const char *cause)
{
	usp_notice("ignoring %s of process %d: %s", map->path, map->pid, cause);
}

static bool is_trusted(struct usp_perf_map *map, const struct stat *status)
{
	// A second name could be the target's hard link to a file that it may not read.
	if (status->st_nlink > 1) {
		refuse(map, "it has a second hard link");
		return false;
	}
	if (!status->st_uid || status->st_uid == map->owner || status->st_uid == geteuid())
		return true;
	// A server may have given up root since.
	if (!map->offline)
		read_status(map);
	if (status->st_uid != map->owner)
		refuse(map, "it belongs to another user");
	return status->st_uid == map->owner;
}

// Whether there is a file by the name now that is not the one in hand.
static bool open_new_file(struct usp_perf_map *map, int *fd_ret, struct stat *status_ret)
{
	USP_CLEANUP(usp_closep) int our_folder_fd = -1;
	const char *name = usp_basename(map->path);
	bool ours = map->folder_fd < 0;
	if (fstatat(ours ? AT_FDCWD : map->folder_fd, ours ? map->path : name, status_ret,
		    AT_SYMLINK_NOFOLLOW) != 0 ||
	    (map->fd >= 0 && status_ret->st_ino == map->status.st_ino))
		return false;
	if (!S_ISREG(status_ret->st_mode)) {
		refuse(map, "it is not a regular file");
		return false;
	}
	if (ours)
		our_folder_fd = usp_path_locate(AT_FDCWD, "/tmp", USP_LINKS_FOLLOWED);
	*fd_ret = usp_file_open(ours ? our_folder_fd : map->folder_fd, name, USP_LINKS_REFUSED,
				status_ret);
	if (*fd_ret < 0 && errno == EACCES)
		refuse(map, "permission to read it is denied");
	return *fd_ret >= 0;
}

static void read_seam(const struct usp_perf_map *map, uint8_t seam[SEAM_SIZE])
{
	size_t size = USP_MIN(map->offset, SEAM_SIZE);
	memset(seam, 0, SEAM_SIZE);
	usp_file_read(map->fd, map->offset - size, seam, size);
}

static uint64_t written_ns(const struct stat *status)
{
	return status->st_mtim.tv_sec * USP_SECOND + status->st_mtim.tv_nsec;
}

static void start_over(struct usp_perf_map *map)
{
	map->offset = 0;
	memset(map->seam, 0, SEAM_SIZE);
	map->names.line.size = 0;
}

static void read_to(struct usp_perf_map *map, uint64_t size)
{
	USP_CLEANUP(usp_freep) char *chunk = usp_alloc(CHUNK_SIZE);
	size_t got = 1, bad_lines = map->names.bad_lines;
	for (; got && map->offset < size && !map->names.full; map->offset += got) {
		got = usp_file_read(map->fd, map->offset, chunk, CHUNK_SIZE);
		usp_jit_names_feed(&map->names, chunk, got);
	}
	if (map->names.bad_lines > bad_lines)
		usp_notice("skipping lines of %s that are not \"START SIZE NAME\"", map->path);
}

static bool pid_was_reused(const struct usp_perf_map *map)
{
	uint64_t start_ticks = map->offline ? 0 : read_start_ticks(map->pid);
	return start_ticks && start_ticks != map->start_ticks;
}

static void read_changes(struct usp_perf_map *map)
{
	struct stat now;
	uint8_t seam[SEAM_SIZE];
	if (map->fd < 0 || fstat(map->fd, &now) != 0 ||
	    (now.st_size == map->status.st_size && written_ns(&now) == written_ns(&map->status)))
		return;
	if (pid_was_reused(map)) {
		close_files(map);
		return;
	}
	read_seam(map, seam);
	if ((uint64_t)now.st_size <= map->offset || memcmp(seam, map->seam, SEAM_SIZE) != 0)
		start_over(map);
	map->status = now;
	// What an earlier process of this pid left is passed over: some JITs only append.
	if (written_ns(&now) < map->start_wall_ns)
		map->offset = now.st_size;
	const uint64_t limit = map->offset + MAX_SIZE_AT_ONCE;
	read_to(map, USP_MIN((uint64_t)now.st_size, limit));
	read_seam(map, map->seam);
	if (map->names.full || (uint64_t)now.st_size > limit) {
		usp_notice("%s is too large: its later entries are ignored", map->path);
		close_files(map);
	}
}

static void refresh(struct usp_perf_map *map)
{
	int fd;
	struct stat status;
	read_changes(map);
	if (map->finished || !open_new_file(map, &fd, &status))
		return;
	if (!is_trusted(map, &status)) {
		close(fd);
		return;
	}
	usp_closep(&map->fd);
	map->fd = fd;
	map->status = (struct stat){ .st_ino = status.st_ino };
	start_over(map);
	read_changes(map);
}

void usp_perf_map_refresh(struct usp_perf_map *map)
{
	pthread_mutex_lock(&map->lock);
	refresh(map);
	pthread_mutex_unlock(&map->lock);
}

void usp_perf_map_finish(struct usp_perf_map *map)
{
	pthread_mutex_lock(&map->lock);
	refresh(map);
	if (!map->finished && map->names.line.size)
		usp_notice("ignoring the last line of %s: it was left half written", map->path);
	close_files(map);
	pthread_mutex_unlock(&map->lock);
}

const char *usp_perf_map_find(struct usp_perf_map *map, uint64_t target_addr,
			      struct usp_buffer *name)
{
	name->size = 0;
	pthread_mutex_lock(&map->lock);
	const char *found = usp_jit_names_find(&map->names, target_addr);
	if (found)
		usp_buffer_append(name, found, strlen(found));
	pthread_mutex_unlock(&map->lock);
	return found ? usp_buffer_text(name) : NULL;
}
