// A target's memory, wherever it comes from: a live process, a sample's copies, or a test's fake.
#pragma once

#include "base/util.h"

struct usp_piece {
	uint64_t addr;
	void *buffer;
	size_t size;
};

// Embed one to implement it.
struct usp_memory {
	// Returns how many bytes it read before the first that it could not.
	size_t (*read)(struct usp_memory *memory, uint64_t addr, void *buffer, size_t size);
	// Optional. True only if every piece was read whole.
	bool (*read_pieces)(struct usp_memory *memory, const struct usp_piece *pieces,
			    size_t count);
	// Bytes at hand, which are served without a call: a sample's slice of the stack.
	uint64_t slice_addr;
	const uint8_t *slice;
	size_t slice_size;
	// Counts the calls that went to the live process, whose answers may be later than the
	// sample.
	unsigned late_reads;
};

static inline bool usp_memory_in_slice(const struct usp_memory *memory, uint64_t addr, size_t size)
{
	uint64_t offset = addr - memory->slice_addr;
	return offset < memory->slice_size && size <= memory->slice_size - offset;
}

// For data of unknown length: reads up to `size` bytes and returns how many.
static inline size_t usp_memory_read_some(struct usp_memory *memory, uint64_t addr, void *buffer,
					  size_t size)
{
	if (!usp_memory_in_slice(memory, addr, size))
		return memory->read && size ? memory->read(memory, addr, buffer, size) : 0;
	memcpy(buffer, memory->slice + (addr - memory->slice_addr), size);
	return size;
}

static inline bool usp_memory_read(struct usp_memory *memory, uint64_t addr, void *buffer,
				   size_t size)
{
	return usp_memory_read_some(memory, addr, buffer, size) == size;
}

static inline bool usp_memory_u64(struct usp_memory *memory, uint64_t addr, uint64_t *ret)
{
	return usp_memory_read(memory, addr, ret, sizeof(*ret));
}

static inline bool usp_memory_u32(struct usp_memory *memory, uint64_t addr, uint32_t *ret)
{
	return usp_memory_read(memory, addr, ret, sizeof(*ret));
}

// Many scattered reads for about the price of one system call. True only if all succeed.
bool usp_memory_read_pieces(struct usp_memory *memory, const struct usp_piece *pieces,
			    size_t count);
