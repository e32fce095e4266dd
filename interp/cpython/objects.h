// Reading Python objects: strings, bytes, dictionaries and attributes.
#pragma once

#include "layout.h"

#include "target/memory.h"

// The bytes from which something was read. While they hash the same, it need not be read again.
struct usp_py_witness {
	uint64_t addr;
	uint32_t size, hash;
};

uint32_t usp_py_witness_hash(const void *bytes, size_t size);

// Append a str as UTF-8 and a NUL, cut to a limit, and the contents of a bytes object.
bool usp_py_read_string(const struct usp_py_layout *layout, struct usp_memory *memory,
			uint64_t addr, struct usp_buffer *out, struct usp_py_witness *ret);
bool usp_py_read_bytes(const struct usp_py_layout *layout, struct usp_memory *memory, uint64_t addr,
		       struct usp_buffer *out, struct usp_py_witness *ret);

// These return the address at which the pointer to the value is kept, or 0.
uint64_t usp_py_dict_find(const struct usp_py_layout *layout, struct usp_memory *memory,
			  uint64_t dict, const char *key);
uint64_t usp_py_dict_find_int(const struct usp_py_layout *layout, struct usp_memory *memory,
			      uint64_t dict, uint64_t key);
uint64_t usp_py_attribute_find(const struct usp_py_layout *layout, struct usp_memory *memory,
			       uint64_t object, const char *name);
// Changes whenever a key is added. 0 if unreadable.
uint64_t usp_py_dict_stamp(const struct usp_py_layout *layout, struct usp_memory *memory,
			   uint64_t dict);

// The pointer at `addr`, or 0 if it cannot be read.
static inline uint64_t usp_py_pointer(struct usp_memory *memory, uint64_t addr)
{
	uint64_t value;
	return addr && usp_memory_u64(memory, addr, &value) ? value : 0;
}
