// Puts a recording's records in time order. perf empties one CPU's ring after another, and marks
// the end of each round; nothing is older than the newest record of the round before the last.
// Zeroed storage, with `deliver` set, is an empty one.
#pragma once

#include "base/buffer.h"

struct usp_round_entry {
	uint64_t time_ns, sequence;
	size_t size; // Of the memory that it holds.
	bool is_sample;
	void *item;
};

struct usp_rounds {
	// Takes over the item.
	void (*deliver)(void *context, const struct usp_round_entry *entry);
	void *context;
	USP_VECTOR(struct usp_round_entry) entries;
	size_t held_size;
	uint64_t next_sequence, newest_ns, safe_ns;
};

// Records of one time keep their order. The entry's `sequence` is filled in.
void usp_rounds_add(struct usp_rounds *rounds, struct usp_round_entry entry);
void usp_rounds_end_round(struct usp_rounds *rounds);
// Delivers all that is left, and frees the storage.
void usp_rounds_finish(struct usp_rounds *rounds);
