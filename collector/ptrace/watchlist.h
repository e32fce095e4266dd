// The threads that may be running, as the tracker's thread tells the errands that look at CPUs.
#pragma once

#include "../stack_search.h"

#include <pthread.h>

struct usp_watched {
	pid_t pid, tid;
	int cpu; // Where it was last seen.
	// Its kernel time bears out that it is in a system call whenever its stack shows one.
	bool calls_are_live;
	bool is_calm; // It has had no kernel time of late.
	// While these two hold, the process's plan has all its code.
	uint64_t exec_stack_addr, code_kib;
	struct usp_stack_bounds stack; // All that it may use, or empty if that is not known.
};

struct usp_watched_threads {
	struct usp_watched *items;
	size_t count, capacity;
};

enum { USP_STOP_COUNT_SLOTS = 509 };

struct usp_watchlist {
	pthread_mutex_t lock;
	struct usp_watched_threads threads;
	struct usp_fragile_sites sites; // As stops have shown them.
	// By thread id. The kernel counts a stop as a nap.
	_Atomic uint64_t stop_counts[USP_STOP_COUNT_SLOTS];
};

void usp_watchlist_init(struct usp_watchlist *list);
void usp_watchlist_deinit(struct usp_watchlist *list);
// Swaps `threads` with the list's.
void usp_watchlist_publish(struct usp_watchlist *list, struct usp_watched_threads *threads);
void usp_watchlist_copy(struct usp_watchlist *list, struct usp_watched_threads *ret);

// The bounds of the stack that the thread was born with, or empty ones. It may read the maps.
struct usp_stack_bounds usp_watched_find_stack(const struct usp_plan *plan, pid_t tid,
					       const struct usp_proc_stat *stat);
// The part of those that it has used, since a read below that could make the kernel grow the stack.
// They are empty if it is too large to search.
struct usp_stack_bounds usp_watched_stack_in_use(const struct usp_watched *thread);
// The size of a process's code, from the text of a status file.
uint64_t usp_watched_code_kib(const char *status);
