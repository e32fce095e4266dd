// What the libFuzzer targets share.
#pragma once

#include "target/memory.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

// The input, repeated over the whole address space: every pointer leads somewhere, and chains of
// them loop. Like the live reader, it fails once a budget of reads is spent.
struct fuzz_memory {
	struct usp_memory memory;
	const uint8_t *data;
	size_t size;
	long budget;
};

static inline size_t fuzz_memory_read(struct usp_memory *memory, uint64_t addr, void *buffer,
				      size_t size)
{
	struct fuzz_memory *fake = USP_CONTAINER_OF(memory, struct fuzz_memory, memory);
	fake->budget -= 1 + (long)(size / 256);
	if (!fake->size || !addr || fake->budget < 0)
		return 0;
	for (size_t i = 0; i < size; i++)
		((uint8_t *)buffer)[i] = fake->data[(addr + i) % fake->size];
	return size;
}

static inline struct fuzz_memory fuzz_memory_of(const uint8_t *data, size_t size)
{
	return (struct fuzz_memory){ { .read = fuzz_memory_read }, data, size, 20000 };
}
