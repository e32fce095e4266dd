#include "base/arena.h"

enum { MIN_BLOCK_SIZE = 1024, MAX_BLOCK_SIZE = 64 * 1024 };

struct usp_arena_block {
	struct usp_arena_block *next;
	uint8_t bytes[];
};

void usp_arena_deinit(struct usp_arena *arena)
{
	while (arena->blocks) {
		struct usp_arena_block *block = arena->blocks;
		arena->blocks = block->next;
		free(block);
	}
	*arena = (struct usp_arena){ 0 };
}

static uint8_t *add_block(struct usp_arena *arena, size_t size)
{
	struct usp_arena_block *block = usp_alloc(sizeof(*block) + size);
	block->next = arena->blocks;
	arena->blocks = block;
	arena->total_size += size;
	return block->bytes;
}

void *usp_arena_alloc(struct usp_arena *arena, size_t size)
{
	size = size ? (size + 7) & ~(size_t)7 : 8;
	if (size > arena->left) {
		size_t block_size = USP_MIN(arena->total_size + MIN_BLOCK_SIZE, MAX_BLOCK_SIZE);
		// A block of its own keeps the rest of the current one in use.
		if (size > block_size / 4)
			return add_block(arena, size);
		arena->next = add_block(arena, block_size);
		arena->left = block_size;
	}
	arena->next += size;
	arena->left -= size;
	return arena->next - size;
}

void *usp_arena_copy(struct usp_arena *arena, const void *bytes, size_t size)
{
	uint8_t *copy = usp_arena_alloc(arena, size + 1);
	if (size)
		memcpy(copy, bytes, size);
	copy[size] = 0;
	return copy;
}
