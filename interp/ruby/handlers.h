// Which of the VM's instructions the dispatch loop is carrying out. Each has a handler in the loop,
// whose address is the instruction's first word. A compiler scatters and shares their code.
#pragma once

#include "interp/branches.h"

// The ways into the loop's code, other than from the machine instruction before.
struct usp_ruby_handlers {
	USP_VECTOR(struct usp_ruby_way {
		uint64_t to;
		uint64_t from; // 0 says that the instruction before does not lead here.
	})
	ways; // Sorted.
};

// Adds one part of the loop, which begins at `start`.
void usp_ruby_handlers_add(struct usp_ruby_handlers *handlers, uint64_t start,
			   const struct usp_branches *branches);
void usp_ruby_handlers_deinit(struct usp_ruby_handlers *handlers);
// Whether every way to `addr` passes through the start of this handler. Not for use in a hold.
bool usp_ruby_handler_owns(const struct usp_ruby_handlers *handlers, uint64_t handler,
			   uint64_t addr);
