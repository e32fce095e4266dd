// What /proc and /sys say of processes. Any may end at any moment, so failure is routine.
#pragma once

#include "target/module_cache.h"

#include <signal.h>

enum { USP_COMM_SIZE = 16 };

struct usp_ids {
	int *items; // Pids, tids or CPU numbers.
	size_t count, capacity;
};

static inline void usp_ids_deinit(struct usp_ids *ids)
{
	free(ids->items);
}

// Replaces the buffer's contents with the file's. On failure errno tells why.
USP_PRINTF(2) bool usp_proc_read(struct usp_buffer *text, const char *path_format, ...);
// The number that a file such as a sysctl starts with.
bool usp_proc_number(const char *path, long *ret);
// The number after "KEY:" in a thread's status file.
bool usp_proc_status(pid_t tid, const char *key, long *ret);

// An error unless /proc shows the processes of our own pid namespace.
struct usp_error *usp_proc_check(void);
// By how much our time namespace sets CLOCK_MONOTONIC ahead of the kernel's own.
int64_t usp_proc_clock_offset_ns(void);

// The id by which a thread or process knows itself, in its own pid namespace.
pid_t usp_proc_own_id(pid_t id);

struct usp_proc_stat {
	char comm[USP_COMM_SIZE];
	char state; // As ps shows it: R, S, D, T, t, Z...
	bool exiting; // Its exit may have been reported already, while the state is still R.
	pid_t parent;
	uint64_t faults;
	uint64_t user_ns, kernel_ns; // In steps of 10 ms.
	uint64_t children_user_ns, children_kernel_ns; // Of those that it has waited for.
	uint64_t start_ticks; // With the pid, it identifies the process.
	uint64_t stack_addr; // An exec moves it. 0 without leave to trace the process.
	long thread_count;
	bool was_only_forked; // It has not called exec since.
	int nice, cpu; // The CPU on which it runs, waits to, or last ran.
};

// For the text of a stat file.
bool usp_proc_parse_stat(char *text, struct usp_proc_stat *ret);

// With a `tid` of 0, of the whole process.
bool usp_proc_stat(pid_t pid, pid_t tid, struct usp_proc_stat *ret);

static inline bool usp_proc_is_dead(const struct usp_proc_stat *stat)
{
	return stat->exiting || stat->state == 'Z' || stat->state == 'X';
}

struct usp_proc_times {
	uint64_t cpu_ns; // A running thread's may be a scheduler tick old.
	uint64_t runnable_ns; // Spent waiting for a CPU; 0 where the kernel does not count it.
	uint64_t runs; // How often it has been given a CPU.
};

bool usp_proc_times(pid_t pid, pid_t tid, struct usp_proc_times *ret);

// A process whose leader has exited lives on in its other threads.
bool usp_proc_is_alive(pid_t pid);
// The same with an error that says why not. A thread's id becomes its process's.
struct usp_error *usp_proc_find(pid_t *pid);

// For waitid, which also reports the stops of a traced task, whatever it was asked for.
static inline bool usp_wait_saw_end(const siginfo_t *info)
{
	return info->si_pid && info->si_code != CLD_TRAPPED && info->si_code != CLD_STOPPED;
}

// The lowest page in [low, high) that the process has touched, `high` if there is none, or 0 if
// that cannot be told. It touches none itself.
uint64_t usp_proc_lowest_used(pid_t pid, pid_t tid, uint64_t low, uint64_t high);
// The start of the mapping around `addr` if a guard lies just below, as with a thread's stack, or
// 0.
uint64_t usp_proc_guarded_start(pid_t pid, pid_t tid, uint64_t addr);

// These append.
void usp_proc_all(struct usp_ids *pids);
void usp_proc_threads(pid_t pid, struct usp_ids *tids);
// The process and all below it, except ourselves.
void usp_proc_tree(pid_t pid, struct usp_ids *pids);

// Takes the next executable mapping from the text of /proc/PID/maps, which it changes. Leaves the
// report's pid and tid as they are.
bool usp_proc_next_mapping(char **text, struct usp_mapping_report *report);
