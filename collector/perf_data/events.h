// Which of a recording's events make the profile. Their samples do not add up, so it is one.
#pragma once

#include "header.h"
#include "unwind/arch.h"

// Sets `is_chosen` for the event of this name, or with NULL for the first that takes samples.
struct usp_error *usp_perf_events_choose(struct usp_perf_header *header, const char *name,
					 size_t *index_ret);
// Tells the user of the events that had samples and were left out.
void usp_perf_events_notice(const struct usp_perf_header *header, const char *input_name,
			    size_t chosen);
// Whether the event's periods are nanoseconds of CPU time.
bool usp_perf_event_is_clock(const struct usp_perf_event *event);
// NULL if unspool cannot read the registers in the event's samples.
const struct usp_arch *usp_perf_event_arch(const struct usp_perf_header *header,
					   const struct usp_perf_event *event);
