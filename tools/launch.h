// The command to be profiled: forked early, and let go once its events are open.
#pragma once

#include "base/error.h"

#include <signal.h>

struct usp_launch {
	pid_t pid;
	int link_fd; // To the child, until it has called exec.
	int exit_fd; // Readable once it has ended, or -1 on a kernel without pidfds.
};

// Call it before any thread starts. The child gets the signal handling and limits of this moment.
struct usp_error *usp_launch_init(struct usp_launch *launch, char **argv);
// A child that was never let go ends without running anything.
void usp_launch_deinit(struct usp_launch *launch);
// Has the child call exec. Returns 0, or the errno with which that failed.
int usp_launch_release(struct usp_launch *launch);
// Whether it has ended. It stays in /proc until usp_launch_status.
bool usp_launch_ended(const struct usp_launch *launch);
// Where we must stay their ancestor to read them, its orphans become our children.
void usp_launch_reap_orphans(const struct usp_launch *launch);
// Waits for its end, and returns its exit status as a shell would.
int usp_launch_status(struct usp_launch *launch);
