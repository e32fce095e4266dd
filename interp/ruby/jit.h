// The code that YJIT and ZJIT generate.
#pragma once

#include "state.h"

// Unwinds a frame in anonymous memory, if it is theirs.
enum usp_step usp_ruby_step_compiled(struct usp_ruby *ruby, const struct usp_frame *frame,
				     struct usp_memory *memory, struct usp_regs *regs);
// Whether compiled code stored its VM pc for the call that this frame is making. It does so only
// if the callee may need it, and otherwise leaves an old one.
bool usp_ruby_call_stores_pc(const struct usp_arch *arch, const struct usp_frame *frame,
			     struct usp_memory *memory);
