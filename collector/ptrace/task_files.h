// Reads the files of /proc that tell what a thread is doing. Those of the threads last asked about
// stay open, because opening one costs several times the read, and the thread may move on
// meanwhile.
#pragma once

#include "target/proc.h"

enum usp_task_file {
	USP_TASK_SCHEDSTAT,
	USP_TASK_SYSCALL,
	USP_TASK_STAT,
	USP_TASK_STATUS,
	USP_TASK_SCHED,
	USP_TASK_CHILDREN,
	USP_TASK_FILE_COUNT,
};

enum { USP_TASK_TEXT_SIZE = 4096, USP_MAX_OPEN_TASKS = 64 };

struct usp_open_file {
	pid_t tid; // Or 0 if there is none.
	int fd;
};

struct usp_task_files {
	size_t count; // How many threads' files may be open.
	bool has_schedstat;
	struct usp_open_file open[USP_MAX_OPEN_TASKS][USP_TASK_FILE_COUNT]; // By thread id.
};

// It keeps the files of `count` threads at most.
void usp_task_files_init(struct usp_task_files *files, size_t count);
// Accepts zeroed storage.
void usp_task_files_deinit(struct usp_task_files *files);
// Gives the text with a final NUL. On failure errno tells why.
bool usp_task_files_read(struct usp_task_files *files, pid_t pid, pid_t tid,
			 enum usp_task_file which, char ret[USP_TASK_TEXT_SIZE]);
// These do what usp_proc_stat and usp_proc_times do.
bool usp_task_files_stat(struct usp_task_files *files, pid_t pid, pid_t tid,
			 struct usp_proc_stat *ret);
bool usp_task_files_times(struct usp_task_files *files, pid_t pid, pid_t tid,
			  struct usp_proc_times *ret);

// The number after a key such as "\nVmLib:" in the text of a file.
bool usp_task_text_number(const char *text, const char *key, int base, uint64_t *ret);
