#include "base/sort.h"

enum {
	RADIX_BITS = 11,
	RADIX = 1 << RADIX_BITS,
};

struct item {
	uint8_t bytes[USP_SORT_ITEM_SIZE];
};

static uint64_t key_of(const void *item)
{
	uint64_t key;
	memcpy(&key, item, sizeof(key));
	return key;
}

static void sort_by_digit(const struct item *from, struct item *to, size_t count, unsigned shift)
{
	size_t starts[RADIX + 1] = { 0 };
	for (size_t i = 0; i < count; i++)
		starts[(key_of(&from[i]) >> shift) % RADIX + 1]++;
	for (size_t digit = 1; digit < RADIX; digit++)
		starts[digit] += starts[digit - 1];
	for (size_t i = 0; i < count; i++)
		memcpy(&to[starts[(key_of(&from[i]) >> shift) % RADIX]++], &from[i], sizeof(*to));
}

void usp_sort_by_key(void *items, size_t count)
{
	if (!count)
		return;
	USP_CLEANUP(usp_freep) struct item *spare = usp_resize(NULL, count, sizeof(*spare));
	struct item *from = items, *to = spare;
	uint64_t differing = 0;
	for (size_t i = 0; i < count; i++)
		differing |= key_of(&from[i]) ^ key_of(from);
	for (unsigned shift = 0; shift < 64 && differing >> shift; shift += RADIX_BITS) {
		sort_by_digit(from, to, count, shift);
		struct item *sorted = to;
		to = from;
		from = sorted;
	}
	if (from != items)
		memcpy(items, from, count * sizeof(*from));
}

size_t usp_count_up_to(const void *items, size_t count, size_t item_size, uint64_t key)
{
	if (!count)
		return 0;
	const uint8_t *bytes = items;
	size_t low = 0;
	// Without a branch that depends on the key, which could not be predicted.
	for (size_t half; (half = count / 2); count -= half)
		low += key_of(bytes + (low + half) * item_size) <= key ? half : 0;
	return low + (key_of(bytes + low * item_size) <= key);
}
