// The two ends of a chain of frame pointers that the kernel followed: a caller that it skipped, and
// whether it reached its thread's start.
#pragma once

#include "../sample.h"
#include "base/intern.h"

// Zeroed storage, with `symbolizer` set, is ready for use.
struct usp_chain_judge {
	struct usp_symbolizer *symbolizer;
	struct usp_unwinder *unwinder;
	USP_VECTOR(uint64_t) longer_chain;
	struct usp_intern places; // A module's id and an ELF address.
	USP_VECTOR(bool) is_start; // By place.
};

void usp_chain_judge_deinit(struct usp_chain_judge *judge);
// Takes over a sample that has its plan, and returns it or a better one. Sets `user_chain_whole`,
// and cuts off what follows a start. `regs` may hold arm64's link register.
struct usp_sample *usp_chain_judge(struct usp_chain_judge *judge, struct usp_sample *sample);
