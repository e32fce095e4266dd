// Memory that can be told what will be read, and then fetches all of it in one system call.
// Functions, prototypes and strings are scattered, but those of one file lie close together.
#pragma once

#include "target/memory.h"

enum {
	USP_LUAJIT_BLOCK_SIZE = 512,
	USP_LUAJIT_BLOCKS = 1024,
	USP_LUAJIT_NEEDS_MAX = 96,
};

// The addresses of blocks, and after the last a 0 if there is room.
struct usp_luajit_needs {
	uint64_t addrs[USP_LUAJIT_NEEDS_MAX];
};

// For one capture.
struct usp_luajit_prefetch {
	struct usp_memory memory;
	struct usp_memory *source;
	struct usp_luajit_needs needs; // The first that were wanted or read.
	size_t need_count;
	size_t count, fetched_count; // The blocks between the two are wanted.
	uint16_t table[2 * USP_LUAJIT_BLOCKS]; // By hash: a block's index plus one.
	struct usp_luajit_block {
		uint64_t addr;
		const uint8_t *copy; // In `bytes`, or NULL.
		bool needed;
	} blocks[USP_LUAJIT_BLOCKS];
	size_t used_size;
	uint8_t bytes[USP_LUAJIT_BLOCKS * USP_LUAJIT_BLOCK_SIZE];
};

// `expected` may be NULL. Those blocks come with the first fetch, whatever that is for.
void usp_luajit_prefetch_init(struct usp_luajit_prefetch *prefetch, struct usp_memory *source,
			      const struct usp_luajit_needs *expected);
// Only a hint: the address may be wrong, and a read needs none.
void usp_luajit_prefetch_want(struct usp_luajit_prefetch *prefetch, uint64_t addr, size_t size);
void usp_luajit_prefetch_run(struct usp_luajit_prefetch *prefetch);
