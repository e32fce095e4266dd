// The native root of a fiber or of an M:N thread. No call frame information marks it: its first
// function merely finds a return address of 0, or on arm64 since 3.3 its own address.
#pragma once

#include "state.h"

// Whether a walk that stopped short has in fact reached such a root. Later walks then stop there.
bool usp_ruby_learn_root(struct usp_ruby *ruby, const struct usp_walk *walk,
			 struct usp_memory *memory);
// Whether the walk's last frame, which is in the interpreter, has no caller.
bool usp_ruby_is_root(const struct usp_ruby *ruby, const struct usp_walk *walk,
		      struct usp_memory *memory, const struct usp_regs *regs);
// Whether the last frame is only the first function's own address, and no call at all.
bool usp_ruby_ends_in_phantom(const struct usp_ruby *ruby, const struct usp_walk *walk);
