// What a batch engine says about this process, as labels and as parts of an output's name.
#pragma once

#include "profile/profile.h"

#include <time.h>

// Each is "" where the environment does not tell.
struct usp_naming {
	char host[256], rank[64], job[64], task[64];
};

// Reads the host's name, and the variables of Open MPI, PMIx, PMI, Slurm, PBS and LSF.
void usp_naming_init(struct usp_naming *naming);

// Under a batch engine, fills `ret` with those of `host`, `rank`, `job` and `task` that are known,
// as strings of the profile, and returns their number. Elsewhere returns 0.
#define USP_NAMING_MAX_LABELS 4
size_t usp_naming_labels(const struct usp_naming *naming, struct usp_profile *profile,
			 struct usp_label ret[USP_NAMING_MAX_LABELS]);

// Expands %h (host), %r (rank), %j (job), %a (array task), %p (`pid`), %t (`start`, in UTC) and %%.
// In a job array, %r is TASK.RANK unless the pattern has %a. An error is one of usage.
struct usp_error *usp_naming_expand(const struct usp_naming *naming, const char *pattern, pid_t pid,
				    time_t start, char **ret);
// Whether the pattern has that placeholder: 't' for %t.
bool usp_naming_uses(const char *pattern, char letter);
// Creates the missing folders of `path` if `pattern`, which it was expanded from, has a
// placeholder. In a plain name, a missing folder is more likely a slip, and is left to be reported.
struct usp_error *usp_naming_create_folders(const char *pattern, const char *path);
