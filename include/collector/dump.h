// Every thread's stack, now.
#pragma once

#include "collector/settings.h"
#include "profile/profile.h"

// Gives a profile with one sample for each thread, whose labels include `state`. A blocked thread
// is disturbed only if its stack cannot be told otherwise. All our threads must have
// SIGCHLD blocked.
struct usp_error *usp_dump_process(pid_t pid, const struct usp_profile_settings *wanted,
				   struct usp_profile **ret);
