// A recording's totals in the form that profiles store and summaries show.
#pragma once

#include "collector/session.h"
#include "profile/counts.h"

// `is_timed` is for an event that is a clock. The times include those of filtered samples.
// `kernel` and `cpu_ns` are left at 0.
struct usp_counts usp_totals_counts(const struct usp_totals *totals, bool is_timed, bool wall);
// The same for a live recording so far.
struct usp_counts usp_session_counts(const struct usp_session_options *options,
				     const struct usp_session_status *status);
