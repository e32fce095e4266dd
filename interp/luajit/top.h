// Finds a coroutine's innermost frame while it is in the interpreter, or in C called from there.
#pragma once

#include "stack.h"

// `regs` are those of the interpreter's native frame, as far as they are known. `interrupted` says
// that it was stopped between any two instructions, and not at a call.
bool usp_luajit_top_find(const struct usp_luajit_abi *abi, struct usp_luajit_stack *stack,
			 const struct usp_regs *regs, bool interrupted, int32_t vmstate,
			 struct usp_luajit_place *ret);
