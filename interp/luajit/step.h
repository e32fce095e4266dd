// Native unwinding through the interpreter and through compiled traces.
#pragma once

#include "layout.h"

// The `step` of struct usp_runtime.
enum usp_step usp_luajit_step(struct usp_luajit *vm, const struct usp_walk *walk,
			      struct usp_memory *memory, struct usp_regs *regs);
