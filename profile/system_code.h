// Telling a program's own native functions from those that only carry its calls to the kernel.
#pragma once

#include "profile/profile.h"

// Whether the location is in the C library, the loader or the like. Most formats do not say.
bool usp_is_system_library(const struct usp_profile *profile, const struct usp_location *location);
// The same by a function's name, for folded stacks, static programs and inlined wrappers.
bool usp_is_system_name(const char *name);
