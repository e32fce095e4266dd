// Many small allocations that never move and are freed together. Zeroed storage is an empty one.
#pragma once

#include "base/util.h"

struct usp_arena {
	struct usp_arena_block *blocks;
	uint8_t *next;
	size_t left;
	size_t total_size; // Of all blocks, for callers that cap their memory.
};

void usp_arena_deinit(struct usp_arena *arena);
// Undefined bytes, aligned to 8.
USP_ALLOCATES void *usp_arena_alloc(struct usp_arena *arena, size_t size);
// A copy with a NUL after it.
USP_ALLOCATES void *usp_arena_copy(struct usp_arena *arena, const void *bytes, size_t size);
