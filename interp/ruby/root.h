// The native root of a fiber or of an M:N thread. No call frame information marks it: its first
// function merely finds a return address of 0, or in some arm64 builds its own address.
#pragma once

#include "state.h"

// One of these words is the address at which a context's native stack starts.
struct usp_ruby_stack_start {
	uint64_t words[2 * USP_RUBY_DRIFT_WORDS + 1];
	bool is_read;
};

// All 0 if it cannot be read.
struct usp_ruby_stack_start usp_ruby_read_stack_start(const struct usp_ruby *ruby,
						      struct usp_memory *memory, uint64_t context);
// Whether a walk that stopped short has in fact reached that start. Later walks of this process
// then end there as whole.
bool usp_ruby_learn_root(struct usp_ruby *ruby, const struct usp_walk *walk,
			 const struct usp_ruby_stack_start *start);
bool usp_ruby_is_root(const struct usp_ruby *ruby, const struct usp_frame *frame);
// False if the walk has ended at such a root, but not at that start. The root is then forgotten.
bool usp_ruby_check_root(struct usp_ruby *ruby, const struct usp_walk *walk,
			 const struct usp_ruby_stack_start *start);
