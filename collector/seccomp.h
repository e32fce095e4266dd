#pragma once

#include <stdbool.h>

// Whether a seccomp filter stands in the way of the call behind a feature, as named for
// usp_feature_disabled.
bool usp_seccomp_denies(const char *feature);
