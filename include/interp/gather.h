// Many small reads in one system call. The kernel's price is per piece, so neighbours share one.
#pragma once

#include "base/buffer.h"
#include "target/memory.h"

enum { USP_GATHER_MAX = 128 };

struct usp_gather {
	struct usp_piece pieces[USP_GATHER_MAX];
	size_t count;
};

// Returns the piece, whose buffer is set by the read. There must be room.
static inline const struct usp_piece *usp_gather_add(struct usp_gather *gather, uint64_t addr,
						     size_t size)
{
	gather->pieces[gather->count] = (struct usp_piece){ .addr = addr, .size = size };
	return &gather->pieces[gather->count++];
}

// Replaces the contents of `room`, into which the pieces then point. True only if all were read.
bool usp_gather_read(struct usp_gather *gather, struct usp_memory *memory, struct usp_buffer *room);
