// The code that YJIT and ZJIT generate.
#pragma once

#include "base/cursor.h"
#include "state.h"

// Learns where YJIT's code is from the bytes of a thread's control frames.
void usp_ruby_note_yjit(struct usp_ruby *ruby, const struct usp_space *space,
			struct usp_cursor frames);
// Whether a frame is of compiled Ruby, and not of other generated code.
bool usp_ruby_is_compiled(struct usp_ruby *ruby, const struct usp_walk *walk, size_t index);
// Unwinds a frame in anonymous memory, if it is YJIT's. ZJIT's need no rules of their own.
enum usp_step usp_ruby_step_compiled(struct usp_ruby *ruby, const struct usp_frame *frame,
				     struct usp_memory *memory, struct usp_regs *regs);
// Whether compiled code stored its VM pc for the call that this frame is making. It does so only
// if the callee may need it, and otherwise leaves an old one.
bool usp_ruby_call_stores_pc(const struct usp_arch *arch, const struct usp_frame *frame,
			     struct usp_memory *memory);
