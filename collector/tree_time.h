// The CPU time of the target's process tree, by the kernel's clocks.
#pragma once

#include "tracker.h"

// The time of a process passes to its parent when that reaps it, so the sum only grows. It loses
// that of an orphan that ends, and of a child whose parent ignores SIGCHLD. Children that have
// ended and are not reaped yet count only `with_zombies`, for which all of /proc is read.
uint64_t usp_tree_time_ns(const struct usp_tracker *tracker, pid_t root, bool with_zombies);
