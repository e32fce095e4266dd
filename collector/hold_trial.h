// Measures how well a reader can hold a thread on this host, on a child that works and naps.
#pragma once

#include "base/error.h"
#include "collector/holds.h"

struct usp_hold_trial {
	uint64_t tried, failed;
	enum usp_hindrance hindrance; // The likely cause of the failures.
};

struct usp_error *usp_hold_try(struct usp_hold_trial *ret);
