// What a process's control groups say of it.
#pragma once

#include "target/proc.h"

// The path of the process's control group, for the caller to free. NULL for the root or on failure.
char *usp_cgroup_of(pid_t pid);
// The container id within such a path, for the caller to free, or NULL.
char *usp_cgroup_container(const char *cgroup);

// Appends the online CPUs that the process's cpuset allows; for a pid of 0, all that are online.
void usp_cgroup_cpus(pid_t pid, struct usp_ids *cpus);
// Appends those of the cpuset, if any, by the texts of its cgroup file and of our mountinfo, which
// it changes.
void usp_cgroup_parse_cpus(char *cgroups, char *mounts, struct usp_ids *cpus);
