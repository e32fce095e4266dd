#pragma once

#include <stdbool.h>

// Whether the comma-separated list in UNSPOOL_DISABLE names this kernel feature. Code that tries a
// feature asks here first, so that each fallback can be run on a kernel that does not need it.
bool usp_feature_disabled(const char *name);
// Adds a string literal to that list. Call it before any thread starts.
void usp_feature_disable(const char *name);
