// Copies a thread's control frames and their environments in one or two system calls.
#pragma once

#include "thread.h"

enum {
	USP_RUBY_STACK_VALUES_SIZE = 16384,
	USP_RUBY_STACK_ESCAPED = 64,
};

// The words that end at an environment pointer.
struct usp_ruby_env_copy {
	uint64_t addr, words[3];
};

struct usp_ruby_stack {
	// Serves environments from the copies below, and all else from the process.
	struct usp_memory memory;
	struct usp_memory *live;
	size_t escaped_count; // Environments that a Proc or a Binding has moved to the heap.
	struct usp_ruby_env_copy escaped[USP_RUBY_STACK_ESCAPED];
	uint8_t values[USP_RUBY_STACK_VALUES_SIZE];
};

// Reads the innermost `count` control frames into `frames`, which has room for their bytes.
bool usp_ruby_stack_read(struct usp_ruby_stack *stack, struct usp_memory *live,
			 const struct usp_ruby_thread *thread, size_t frame_size, size_t count,
			 uint8_t *frames);
