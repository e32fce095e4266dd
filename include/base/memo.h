// A fixed-size cache from a key to a few words, for readers on several CPUs at once. No call
// waits. It may forget anything, but never gives another key's words or a mix of two puts.
#pragma once

#include "base/util.h"

struct usp_memo {
	_Atomic(_Atomic uint64_t *) slots; // Allocated by the first put: most forks exec at once.
	size_t slot_count, word_count;
};

// `slot_count` is a power of two, at least 4.
void usp_memo_init(struct usp_memo *memo, size_t slot_count, size_t word_count);
void usp_memo_deinit(struct usp_memo *memo);
// The key is not 0. After a miss, `ret` is undefined.
bool usp_memo_get(const struct usp_memo *memo, uint64_t key, uint64_t *ret);
void usp_memo_put(struct usp_memo *memo, uint64_t key, const uint64_t *words);
