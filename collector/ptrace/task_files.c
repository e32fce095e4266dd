#include "task_files.h"

#include "base/feature.h"

#include <fcntl.h>
#include <sys/resource.h>

// Modules and perf events need descriptors more.
enum { DESCRIPTORS_PER_OPEN_TASK = 128 };

void usp_task_files_init(struct usp_task_files *files, size_t count)
{
	struct rlimit limit = { 0 };
	getrlimit(RLIMIT_NOFILE, &limit);
	*files = (struct usp_task_files){
		.count = USP_MIN(1 + limit.rlim_cur / DESCRIPTORS_PER_OPEN_TASK, count),
		.has_schedstat = !usp_feature_disabled("schedstat"),
	};
}

static void close_file(struct usp_open_file *file)
{
	if (file->tid)
		close(file->fd);
	file->tid = 0;
}

void usp_task_files_deinit(struct usp_task_files *files)
{
	for (size_t i = 0; i < files->count; i++)
		for (size_t which = 0; which < USP_TASK_FILE_COUNT; which++)
			close_file(&files->open[i][which]);
}

static bool read_text(int fd, char ret[USP_TASK_TEXT_SIZE])
{
	ssize_t size = pread(fd, ret, USP_TASK_TEXT_SIZE - 1, 0);
	ret[USP_MAX(size, 0)] = '\0';
	return size >= 0;
}

static bool read_file(struct usp_open_file *file, pid_t pid, pid_t tid, const char *name,
		      char ret[USP_TASK_TEXT_SIZE])
{
	// The file of a thread that has ended fails, even if another has its id now.
	if (file->tid == tid && read_text(file->fd, ret))
		return true;
	close_file(file);
	char path[64];
	snprintf(path, sizeof(path), "/proc/%d/task/%d/%s", pid, tid, name);
	if ((file->fd = open(path, O_RDONLY | O_CLOEXEC)) < 0)
		return false;
	file->tid = tid;
	return read_text(file->fd, ret);
}

bool usp_task_files_read(struct usp_task_files *files, pid_t pid, pid_t tid,
			 enum usp_task_file which, char ret[USP_TASK_TEXT_SIZE])
{
	static const char *const names[USP_TASK_FILE_COUNT] = {
		[USP_TASK_SCHEDSTAT] = "schedstat", [USP_TASK_SYSCALL] = "syscall",
		[USP_TASK_STAT] = "stat",	    [USP_TASK_STATUS] = "status",
		[USP_TASK_SCHED] = "sched",	    [USP_TASK_CHILDREN] = "children",
	};
	return read_file(&files->open[(size_t)tid % files->count][which], pid, tid, names[which],
			 ret);
}

bool usp_task_files_stat(struct usp_task_files *files, pid_t pid, pid_t tid,
			 struct usp_proc_stat *ret)
{
	char text[USP_TASK_TEXT_SIZE];
	return usp_task_files_read(files, pid, tid, USP_TASK_STAT, text) &&
	       usp_proc_parse_stat(text, ret);
}

bool usp_task_text_number(const char *text, const char *key, int base, uint64_t *ret)
{
	const char *found = strstr(text, key);
	*ret = found ? strtoull(found + strlen(key), NULL, base) : 0;
	return found;
}

// A kernel that keeps no statistics shows zeros.
static bool parse_times(char *text, struct usp_proc_times *ret)
{
	ret->cpu_ns = strtoull(text, &text, 10);
	ret->runnable_ns = strtoull(text, &text, 10);
	ret->runs = strtoull(text, &text, 10);
	return ret->runs;
}

bool usp_task_files_times(struct usp_task_files *files, pid_t pid, pid_t tid,
			  struct usp_proc_times *ret)
{
	char text[USP_TASK_TEXT_SIZE];
	return (files->has_schedstat &&
		usp_task_files_read(files, pid, tid, USP_TASK_SCHEDSTAT, text) &&
		parse_times(text, ret)) ||
	       usp_proc_times(pid, tid, ret);
}
