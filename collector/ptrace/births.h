// Finds the new children of a set of processes, without perf records to announce them.
#pragma once

#include "base/map.h"
#include "target/proc.h"

// Zeroed storage is a new one.
struct usp_births {
	long last_pid, earlier_pid; // The newest in our pid namespace at the last two looks.
	uint64_t next_search_ns;
	pid_t adopter; // The parent of the set's orphans, or 0.
};

// Appends each process that is not a key of `known`, but whose parent is, or is appended before it.
void usp_births_find(struct usp_births *births, const struct usp_map *known, struct usp_ids *pids);
// The same, but it looks at every process. Returns false if more were born meanwhile, anywhere.
bool usp_births_search(struct usp_births *births, const struct usp_map *known,
		       struct usp_ids *pids);
