// The native root of a fiber or of an M:N thread. No call frame information marks it: its first
// function merely finds a return address of 0, or on arm64 since 3.3 its own address.
#pragma once

#include "state.h"

// Whether a walk that stopped short has in fact reached the start of its context's native stack.
// Later walks then end there as whole.
bool usp_ruby_learn_root(struct usp_ruby *ruby, const struct usp_hold *hold, uint64_t context);
bool usp_ruby_is_root(const struct usp_ruby *ruby, const struct usp_frame *frame);
