// Short pieces of code that are known by their bytes: where signals return, and threads or
// functions start.
#pragma once

#include "flow.h"

enum { USP_PROLOGUE_SIZE = 8 };

// Whether that many bytes, which lie at `addr`, begin by saving the frame pointer in a new frame.
bool usp_is_prologue(const struct usp_arch *arch, uint64_t addr, const uint8_t *bytes);
// Whether an instruction here lets calls through a pointer land.
bool usp_has_entry_mark(struct usp_text *text, uint64_t addr);
// Whether a call ends at this address.
bool usp_follows_call(struct usp_text *text, uint64_t addr);
// The rule for a frame in a trampoline or at the start of a thread. False for other code.
bool usp_landmark_rule(struct usp_decoder *decoder, struct usp_text *text, uint64_t pc,
		       bool interrupted, struct usp_rule *ret);
// Whether the function that starts here is the one at the root of a makecontext stack.
bool usp_starts_context(struct usp_text *text, uint64_t addr);
// Whether the instruction before this address is a clone system call.
bool usp_follows_clone(struct usp_text *text, uint64_t addr);
