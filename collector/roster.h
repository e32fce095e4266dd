// The tracker's tables of processes and threads, in both of its views.
#pragma once

#include "base/map.h"
#include "plan.h"

#include <pthread.h>

struct usp_process {
	struct usp_plan *latest; // Changed under the roster's lock.
	struct usp_plan *trailing; // NULL before its first plan's time.
	size_t thread_count; // Living ones.
	size_t pruned_count; // Its mappings, when those that were gone were last left out.
	// What /proc said at the last scan, or 0.
	uint64_t start_ticks, stack_addr, mappings_hash;
	// Its mappings are unknown in this span.
	uint64_t unknown_from_ns, unknown_until_ns;
};

struct usp_thread {
	pid_t pid;
	bool alive;
	char latest_name[USP_COMM_SIZE], trailing_name[USP_COMM_SIZE];
};

// A process's new plan, or else a thread's new name or its end.
struct usp_roster_change {
	uint64_t time_ns;
	pid_t pid, tid;
	struct usp_plan *plan;
	char name[USP_COMM_SIZE];
};

struct usp_roster_queue {
	USP_VECTOR(struct usp_roster_change) changes;
	size_t done;
};

struct usp_roster {
	pthread_mutex_t lock; // For other threads to look up a latest plan.
	struct usp_map processes, threads;
	struct usp_roster_queue updates, ends;
};

void usp_roster_init(struct usp_roster *roster);
void usp_roster_deinit(struct usp_roster *roster);

// Makes it the process's latest plan, and takes over the reference.
struct usp_process *usp_roster_publish(struct usp_roster *roster, struct usp_plan *plan,
				       uint64_t time_ns);
// The same for a plan that only adds mappings to the latest, and so may stand in for it as well.
void usp_roster_extend(struct usp_roster *roster, struct usp_plan *plan, uint64_t time_ns);
// Adds the thread if it is new. Its process must have a plan.
void usp_roster_name_thread(struct usp_roster *roster, pid_t pid, pid_t tid, const char *name,
			    uint64_t time_ns);
// A process ends with its last thread. Both stay known a little longer, for their last samples.
void usp_roster_end_thread(struct usp_roster *roster, pid_t tid, uint64_t time_ns);
// Ends each of the process's threads that is not among `spared`, which may be NULL.
void usp_roster_end_threads(struct usp_roster *roster, pid_t pid, const struct usp_map *spared,
			    uint64_t time_ns);
void usp_roster_advance(struct usp_roster *roster, uint64_t time_ns);
