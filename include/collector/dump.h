// Every thread's stack, now.
#pragma once

#include "collector/session.h"

// Gives a profile with one sample for each thread, whose labels include `state`. A blocked thread
// is read as it waits, and a running one is sampled.
struct usp_error *usp_dump_process(pid_t pid, const struct usp_profile_settings *settings,
				   enum usp_hold_mode hold, struct usp_profile **ret,
				   struct usp_pauses *pauses_ret);
