// Matching functions across builds.
#pragma once

#include "profile/profile.h"

// Copies both profiles without what a rebuild changes: addresses, lines, folders, the compiler's
// suffixes and the program's name. Of the labels, only `comm` stays.
void usp_match_builds(const struct usp_profile *before, const struct usp_profile *after,
		      struct usp_profile **before_ret, struct usp_profile **after_ret);
