// Names an Erlang process.
#include "node.h"

#include "base/hash.h"

enum {
	// Indexes of words in a ProcDict: sizeMask and usedSlots share the first.
	DICTIONARY_SIZES = 0,
	DICTIONARY_SLOTS = 3,
	MAX_SLOTS_SEARCHED = 64,
	MAX_CHAIN = 16,
};

static bool read_tuple(struct usp_memory *memory, uint64_t term, uint64_t *ret, size_t arity)
{
	uint64_t addr = usp_beam_untag(term), header;
	return usp_beam_is_boxed(term) && usp_memory_u64(memory, addr, &header) &&
	       header == arity << 6 &&
	       usp_beam_read_words(memory, addr + USP_BEAM_WORD, ret, arity);
}

static bool is_initial_call_key(struct usp_beam_node *node, struct usp_memory *memory, uint64_t key)
{
	if (!node->initial_call_atom) {
		const char *text = usp_beam_atom_text(node, memory, key);
		if (text && strcmp(text, "$initial_call") == 0)
			node->initial_call_atom = key;
	}
	return key && key == node->initial_call_atom;
}

static const char *call_in_entry(struct usp_beam_node *node, struct usp_memory *memory,
				 uint64_t entry)
{
	uint64_t pair[2], mfa[USP_BEAM_MFA_WORDS];
	if (!read_tuple(memory, entry, pair, 2) || !is_initial_call_key(node, memory, pair[0]) ||
	    !read_tuple(memory, pair[1], mfa, USP_BEAM_MFA_WORDS))
		return NULL;
	mfa[2] >>= 4; // A small integer.
	const struct usp_code *code = usp_beam_call_code(node, memory, mfa);
	return code ? code->name : NULL;
}

// A slot holds a {Key, Value} tuple, or a list of them.
static const char *call_in_slot(struct usp_beam_node *node, struct usp_memory *memory,
				uint64_t slot)
{
	uint64_t cell[2];
	for (size_t left = MAX_CHAIN; left && usp_beam_is_list(slot); left--, slot = cell[1]) {
		if (!usp_beam_read_words(memory, usp_beam_untag(slot), cell, 2))
			return NULL;
		const char *call = call_in_entry(node, memory, cell[0]);
		if (call)
			return call;
	}
	return call_in_entry(node, memory, slot);
}

static const char *call_in_slot_at(struct usp_beam_node *node, struct usp_memory *memory,
				   uint64_t pid, uint64_t addr)
{
	uint64_t slot, kept;
	if (!usp_memory_u64(memory, addr, &slot))
		return NULL;
	// While a collection moves the entry, the slot is unchanged but leads nowhere.
	uint64_t key = usp_hash_mix(usp_hash_u64(pid), slot) | 1;
	if (usp_memo_get(&node->labels, key, &kept))
		return (const char *)(uintptr_t)kept;
	const char *call = call_in_slot(node, memory, slot);
	if (call)
		usp_memo_put(&node->labels, key, &(uint64_t){ (uintptr_t)call });
	return call;
}

// OTP's behaviours and Elixir's tasks all start alike, and keep the real call in the dictionary.
static const char *translated_call(struct usp_beam_node *node, struct usp_memory *memory,
				   const uint64_t *process)
{
	uint64_t dictionary = process[node->layout->dictionary], sizes;
	if (!dictionary || !usp_memory_u64(memory, dictionary + DICTIONARY_SIZES, &sizes))
		return NULL;
	uint32_t mask = sizes, used = sizes >> 32;
	size_t first = 0, end = USP_MIN(used, (uint32_t)MAX_SLOTS_SEARCHED);
	uint64_t atom = node->initial_call_atom;
	if (atom) {
		// erl_process_dict.c, pd_hash_value_to_ix. An atom's hash is its index.
		first = atom >> 6 & mask;
		first &= first < used ? mask : mask >> 1;
		end = first + 1;
	}
	const char *call = NULL;
	for (size_t i = first; i < end && !call; i++)
		call = call_in_slot_at(node, memory, process[USP_BEAM_PROCESS_ID],
				       dictionary + (DICTIONARY_SLOTS + i) * USP_BEAM_WORD);
	return call;
}

static const char *registered_name(struct usp_beam_node *node, struct usp_memory *memory,
				   uint64_t entry_addr)
{
	uint64_t name;
	if (!usp_memory_u64(memory, entry_addr + USP_BEAM_REGISTERED_NAME * USP_BEAM_WORD, &name))
		return NULL;
	const char *text = usp_beam_atom_text(node, memory, name);
	return text ? usp_beam_without_elixir(text) : NULL;
}

const char *usp_beam_process_label(struct usp_beam_node *node, struct usp_memory *memory,
				   const uint64_t *process)
{
	const struct usp_beam_layout *layout = node->layout;
	if (process[layout->registered])
		return registered_name(node, memory, process[layout->registered]);
	const struct usp_code *initial =
		usp_beam_call_code(node, memory, process + layout->initial);
	if (!initial)
		return NULL;
	bool generic = usp_starts_with(initial->name, "proc_lib:init_p/") ||
		       usp_starts_with(initial->name, "Task.Supervised.");
	const char *call = generic ? translated_call(node, memory, process) : NULL;
	return call ? call : initial->name;
}
