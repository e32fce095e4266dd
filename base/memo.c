#include "base/memo.h"

#include "base/hash.h"

#include <stdatomic.h>

// A slot is a sequence number, odd during a write, then the key and the words.
enum { SEQUENCE, KEY, WORDS };
enum { WAYS = 4 };

void usp_memo_init(struct usp_memo *memo, size_t slot_count, size_t word_count)
{
	*memo = (struct usp_memo){ .slot_count = slot_count, .word_count = word_count };
}

void usp_memo_deinit(struct usp_memo *memo)
{
	free(atomic_exchange(&memo->slots, NULL));
}

static _Atomic uint64_t *slot_at(const struct usp_memo *memo, _Atomic uint64_t *slots, uint64_t key,
				 size_t way)
{
	return slots +
	       ((usp_hash_u64(key) + way) & (memo->slot_count - 1)) * (WORDS + memo->word_count);
}

bool usp_memo_get(const struct usp_memo *memo, uint64_t key, uint64_t *ret)
{
	_Atomic uint64_t *slots = memo->slots;
	for (size_t way = 0; slots && key && way < WAYS; way++) {
		_Atomic uint64_t *slot = slot_at(memo, slots, key, way);
		uint64_t sequence = slot[SEQUENCE];
		if (slot[KEY] != key)
			continue;
		for (size_t i = 0; i < memo->word_count; i++)
			ret[i] = slot[WORDS + i];
		// Each load above acquires, so a word from a later write shows here as a new
		// number.
		return sequence % 2 == 0 && slot[SEQUENCE] == sequence;
	}
	return false;
}

static _Atomic uint64_t *slots_for_writing(struct usp_memo *memo)
{
	_Atomic uint64_t *slots = memo->slots;
	if (slots)
		return slots;
	_Atomic uint64_t *fresh =
		usp_zalloc(memo->slot_count, (WORDS + memo->word_count) * sizeof(*fresh));
	if (atomic_compare_exchange_strong(&memo->slots, &slots, fresh))
		return fresh;
	free(fresh);
	return slots;
}

// The key's own slot, or else the one written least often, which is an empty one if any is.
static _Atomic uint64_t *choose_slot(struct usp_memo *memo, uint64_t key)
{
	_Atomic uint64_t *slots = slots_for_writing(memo), *chosen = slot_at(memo, slots, key, 0);
	for (size_t way = 0; way < WAYS; way++) {
		_Atomic uint64_t *slot = slot_at(memo, slots, key, way);
		if (slot[KEY] == key)
			return slot;
		if (slot[SEQUENCE] < chosen[SEQUENCE])
			chosen = slot;
	}
	return chosen;
}

void usp_memo_put(struct usp_memo *memo, uint64_t key, const uint64_t *words)
{
	_Atomic uint64_t *slot = choose_slot(memo, key);
	uint64_t sequence = slot[SEQUENCE];
	if (sequence % 2 ||
	    !atomic_compare_exchange_strong(&slot[SEQUENCE], &sequence, sequence + 1))
		return;
	// Release: a reader that sees any of these also sees the odd number.
	atomic_store_explicit(&slot[KEY], key, memory_order_release);
	for (size_t i = 0; i < memo->word_count; i++)
		atomic_store_explicit(&slot[WORDS + i], words[i], memory_order_release);
	atomic_store_explicit(&slot[SEQUENCE], sequence + 2, memory_order_release);
}
