// A stable radix sort, for tables so large that qsort would be most of the cost of loading them.
#pragma once

#include "base/util.h"

enum { USP_SORT_ITEM_SIZE = 16 };

// Each item has that size, and starts with its key, a uint64_t.
void usp_sort_by_key(void *items, size_t count);
