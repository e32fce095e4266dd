// What a batch engine says about this process, as labels and as parts of an output's name.
#pragma once

#include "base/error.h"

#include <time.h>

// Each is "" where the environment does not tell.
struct usp_naming {
	char host[256], rank[64], job[64], task[64];
};

// Reads the host's name, and the variables of Open MPI, PMIx, PMI, Slurm, PBS and LSF.
void usp_naming_init(struct usp_naming *naming);

// Expands %h (host), %r (rank), %j (job), %a (array task), %p (`pid`), %t (`start`, in UTC) and %%.
// In a job array, %r is TASK.RANK unless the pattern has %a. An error is one of usage.
struct usp_error *usp_naming_expand(const struct usp_naming *naming, const char *pattern, pid_t pid,
				    time_t start, char **ret);
// Whether the pattern has that placeholder: 't' for %t.
bool usp_naming_uses(const char *pattern, char letter);
// Creates the missing folders of `path` if `pattern`, which it was expanded from, has a
// placeholder. In a plain name, a missing folder is more likely a slip, and is left to be reported.
struct usp_error *usp_naming_create_folders(const char *pattern, const char *path);
