// The ptrace sampler's ticks with --wall, most of which only look for waits.
#pragma once

#include "sampler.h"

void usp_sampler_tick_for_wall(struct ptrace_source *sampler, uint64_t now_ns);
