// Tables of items that each start with their key, a uint64_t.
#pragma once

#include "base/util.h"

enum { USP_SORT_ITEM_SIZE = 16 };

// A stable radix sort of items of that size, for tables so large that qsort would be most of the
// cost of loading them.
void usp_sort_by_key(void *items, size_t count);

// How many of the sorted items have a key of at most `key`.
size_t usp_count_up_to(const void *items, size_t count, size_t item_size, uint64_t key);

#define usp_vector_count_up_to(vector, key) \
	usp_count_up_to((vector)->items, (vector)->count, sizeof(*(vector)->items), key)
