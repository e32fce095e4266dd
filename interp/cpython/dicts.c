// Dictionaries are searched in order: the hashes of strings are secret to the target.
#include "objects.h"

#include "base/hash.h"

enum {
	ENTRY_MAX = 1 << 15,
	GROUP_SIZE = 64,
	KEY_MAX = 16,
	// A general entry is a hash, a key and a value. One in a table of strings has no hash.
	GENERAL_WORDS = 3,
	STRING_WORDS = 2,
};

struct table {
	uint64_t entries, count;
	size_t entry_words;
	uint64_t values; // The first one, if they are kept apart from the keys.
};

static bool read_index_size(const struct usp_py_layout *layout, const uint8_t *keys, uint64_t *ret)
{
	if (layout->keys_slots) {
		uint64_t slots = usp_py_u64(keys, layout->keys_slots);
		*ret = slots * (slots <= UINT8_MAX ? 1 : slots <= UINT16_MAX ? 2 : 4);
		return true;
	}
	if (keys[layout->keys_log2_index_size] >= 32)
		return false;
	*ret = UINT64_C(1) << keys[layout->keys_log2_index_size];
	return true;
}

static struct table open_keys(const struct usp_py_layout *layout, struct usp_memory *memory,
			      uint64_t keys_addr, uint64_t values)
{
	uint8_t keys[USP_PY_STRUCT_MAX];
	uint64_t index_size;
	if (!keys_addr || !usp_memory_read(memory, keys_addr, keys, layout->keys_indices) ||
	    !read_index_size(layout, keys, &index_size))
		return (struct table){ 0 };
	bool strings_only = layout->keys_kind && keys[layout->keys_kind];
	return (struct table){
		.entries = keys_addr + layout->keys_indices + index_size,
		.count = USP_MIN(usp_py_u64(keys, layout->keys_count), ENTRY_MAX),
		.entry_words = strings_only ? STRING_WORDS : GENERAL_WORDS,
		.values = values ? values + layout->values_items : 0,
	};
}

static struct table open_dict(const struct usp_py_layout *layout, struct usp_memory *memory,
			      uint64_t dict)
{
	if (!dict)
		return (struct table){ 0 };
	return open_keys(layout, memory, usp_py_pointer(memory, dict + layout->dict_keys),
			 usp_py_pointer(memory, dict + layout->dict_values));
}

static uint64_t value_slot(const struct table *table, size_t index)
{
	if (table->values)
		return table->values + index * sizeof(uint64_t);
	return table->entries + ((index + 1) * table->entry_words - 1) * sizeof(uint64_t);
}

// Returns how many entries it read, from `first` on.
static size_t read_group(struct usp_memory *memory, const struct table *table, size_t first,
			 uint64_t ret[GROUP_SIZE * GENERAL_WORDS])
{
	size_t count = USP_MIN(table->count - first, GROUP_SIZE);
	size_t entry_size = table->entry_words * sizeof(uint64_t);
	return usp_memory_read(memory, table->entries + first * entry_size, ret, count * entry_size)
		       ? count
		       : 0;
}

static bool is_string(const struct usp_py_layout *layout, struct usp_memory *memory, uint64_t addr,
		      const char *text)
{
	char data[KEY_MAX];
	size_t size = strlen(text);
	return addr && size <= sizeof(data) &&
	       usp_py_pointer(memory, addr + layout->object_length) == size &&
	       usp_memory_read(memory, addr + layout->string_ascii_size, data, size) &&
	       memcmp(data, text, size) == 0;
}

static uint64_t find_string(const struct usp_py_layout *layout, struct usp_memory *memory,
			    struct table table, const char *key)
{
	uint64_t words[GROUP_SIZE * GENERAL_WORDS] = { 0 };
	for (size_t first = 0, count; (count = read_group(memory, &table, first, words));
	     first += count) {
		for (size_t i = 0; i < count; i++) {
			if (is_string(layout, memory, words[(i + 1) * table.entry_words - 2], key))
				return value_slot(&table, first + i);
		}
	}
	return 0;
}

uint64_t usp_py_dict_find(const struct usp_py_layout *layout, struct usp_memory *memory,
			  uint64_t dict, const char *key)
{
	return find_string(layout, memory, open_dict(layout, memory, dict), key);
}

uint64_t usp_py_dict_find_int(const struct usp_py_layout *layout, struct usp_memory *memory,
			      uint64_t dict, uint64_t key)
{
	struct table table = open_dict(layout, memory, dict);
	uint64_t words[GROUP_SIZE * GENERAL_WORDS] = { 0 };
	if (table.entry_words != GENERAL_WORDS)
		return 0;
	for (size_t first = 0, count; (count = read_group(memory, &table, first, words));
	     first += count) {
		// An int under 2^61 is its own hash. A deleted entry has no key.
		for (size_t i = 0; i < count; i++) {
			if (words[i * GENERAL_WORDS] == key && words[i * GENERAL_WORDS + 1])
				return value_slot(&table, first + i);
		}
	}
	return 0;
}

uint64_t usp_py_dict_stamp(const struct usp_py_layout *layout, struct usp_memory *memory,
			   uint64_t dict)
{
	struct table table = open_dict(layout, memory, dict);
	return table.count ? usp_hash_mix(usp_hash_u64(table.entries), table.count) : 0;
}

// From 3.11 an instance has no dictionary until one is needed, but only the values for the keys
// that its class keeps.
static struct table open_managed(const struct usp_py_layout *layout, struct usp_memory *memory,
				 uint64_t object, uint64_t type, uint64_t flags)
{
	uint64_t dict = usp_py_pointer(memory, object + layout->managed_dict), values = 0;
	if (dict & 1) // 3.12 tags the values.
		values = dict + 1;
	else if (dict)
		return open_dict(layout, memory, dict);
	else if (layout->managed_values)
		values = usp_py_pointer(memory, object + layout->managed_values);
	else if (flags & layout->inline_values_flag)
		values = object + usp_py_pointer(memory, type + layout->type_basic_size);
	uint64_t keys = values ? usp_py_pointer(memory, type + layout->type_shared_keys) : 0;
	return open_keys(layout, memory, keys, values);
}

uint64_t usp_py_attribute_find(const struct usp_py_layout *layout, struct usp_memory *memory,
			       uint64_t object, const char *name)
{
	uint64_t type = object ? usp_py_pointer(memory, object + layout->object_type) : 0;
	if (!type)
		return 0;
	uint64_t flags = usp_py_pointer(memory, type + layout->type_flags);
	if (flags & layout->managed_dict_flag)
		return find_string(layout, memory,
				   open_managed(layout, memory, object, type, flags), name);
	int64_t offset = usp_py_pointer(memory, type + layout->type_dict_offset);
	if (offset <= 0)
		return 0;
	return usp_py_dict_find(layout, memory, usp_py_pointer(memory, object + offset), name);
}
