// Fast hashes for tables in memory. They are no part of any file format.
#pragma once

#include "base/util.h"

static inline uint64_t usp_hash_mix(uint64_t hash, uint64_t word)
{
	// Folding the wide product lets every input bit reach the low bits, which pick the slot.
	__uint128_t product = (__uint128_t)(hash ^ word ^ 0x2d358dccaa6c78a5) * 0x9e3779b97f4a7c15;
	return (uint64_t)product ^ (uint64_t)(product >> 64);
}

static inline uint64_t usp_hash_u64(uint64_t word)
{
	return usp_hash_mix(0, word);
}

static inline uint64_t usp_hash_bytes(const void *bytes, size_t size)
{
	const uint8_t *next = bytes;
	uint64_t hash = usp_hash_u64(size), word;
	for (; size >= sizeof(word); size -= sizeof(word), next += sizeof(word)) {
		memcpy(&word, next, sizeof(word));
		hash = usp_hash_mix(hash, word);
	}
	for (word = 0; size; size--)
		word = word << 8 | *next++;
	return usp_hash_mix(hash, word);
}
