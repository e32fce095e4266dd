// Reads the two files of /proc that tell of a blocked thread. Those of the threads last asked about
// stay open, because opening one costs several times the read, and a short wait may end meanwhile.
#pragma once

#include "target/proc.h"

enum usp_task_file { USP_TASK_SCHEDSTAT, USP_TASK_SYSCALL, USP_TASK_FILE_COUNT };
enum { USP_TASK_TEXT_SIZE = 256, USP_MAX_OPEN_TASKS = 64 };

struct usp_open_file {
	pid_t tid; // Or 0 if there is none.
	int fd;
};

struct usp_task_files {
	size_t count; // How many threads' files may be open.
	bool has_schedstat;
	struct usp_open_file open[USP_MAX_OPEN_TASKS][USP_TASK_FILE_COUNT]; // By thread id.
};

void usp_task_files_init(struct usp_task_files *files);
// Accepts zeroed storage.
void usp_task_files_deinit(struct usp_task_files *files);
// Gives the text with a final NUL. On failure errno tells why.
bool usp_task_files_read(struct usp_task_files *files, pid_t pid, pid_t tid,
			 enum usp_task_file which, char ret[USP_TASK_TEXT_SIZE]);
// Does what usp_proc_times does.
bool usp_task_files_times(struct usp_task_files *files, pid_t pid, pid_t tid,
			  struct usp_proc_times *ret);
