// What this host allows, found out by trying.
#pragma once

#include "base/error.h"

#include <sys/types.h>

// A seccomp filter may kill a process for a call, where another would only refuse it. This tries
// each optional call in a child, and disables the features that are fatal. Call it before any
// thread starts.
void usp_host_avoid_fatal_calls(void);

// The remedies may be NULL.
struct usp_finding {
	const char *facility;
	bool allowed;
	char *detail; // What is there, or the cause of the refusal.
	const char *consequence; // What unspool does without it.
	char *remedy, *container_remedy;
};

struct usp_diagnosis {
	struct usp_finding findings[16];
	size_t count;
	bool can_sample;
};

// With a `pid`, also for that process.
void usp_diagnosis_init(struct usp_diagnosis *diagnosis, pid_t pid);
void usp_diagnosis_deinit(struct usp_diagnosis *diagnosis);
