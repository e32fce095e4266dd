// Memory that can be told what will be read, and then fetches all of it in one system call.
// Functions, prototypes and strings are scattered, but those of one file lie close together.
#pragma once

#include "target/memory.h"

enum {
	USP_LUAJIT_BLOCK_SIZE = 512,
	USP_LUAJIT_BLOCKS = 512,
};

// For one capture.
struct usp_luajit_prefetch {
	struct usp_memory memory;
	struct usp_memory *source;
	size_t count, fetched_count; // The blocks between the two are wanted.
	uint16_t table[2 * USP_LUAJIT_BLOCKS]; // By hash: a block's index plus one.
	uint64_t addrs[USP_LUAJIT_BLOCKS];
	const uint8_t *copies[USP_LUAJIT_BLOCKS]; // In `bytes`, or NULL if the fetch failed.
	size_t used_size;
	uint8_t bytes[USP_LUAJIT_BLOCKS * USP_LUAJIT_BLOCK_SIZE];
};

void usp_luajit_prefetch_init(struct usp_luajit_prefetch *prefetch, struct usp_memory *source);
// Only a hint: the address may be wrong, and a read needs none.
void usp_luajit_prefetch_want(struct usp_luajit_prefetch *prefetch, uint64_t addr, size_t size);
void usp_luajit_prefetch_run(struct usp_luajit_prefetch *prefetch);
