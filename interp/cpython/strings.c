#include "objects.h"

#include "base/hash.h"
#include "base/text.h"

enum {
	STRING_MAX = 1024, // Characters.
	BYTES_MAX = 4 << 20,
	BYTES_WITNESS_MAX = 256,
};

uint32_t usp_py_witness_hash(const void *bytes, size_t size)
{
	return usp_hash_bytes(bytes, size);
}

static void append_characters(struct usp_buffer *out, const uint8_t *data, size_t count,
			      size_t width)
{
	for (size_t i = 0; i < count; i++) {
		uint32_t character = 0;
		memcpy(&character, data + i * width, width);
		usp_utf8_append(out, character);
	}
	usp_buffer_append(out, "", 1);
}

bool usp_py_read_string(const struct usp_py_layout *layout, struct usp_memory *memory,
			uint64_t addr, struct usp_buffer *out, struct usp_py_witness *ret)
{
	uint8_t copy[USP_PY_STRUCT_MAX + STRING_MAX * sizeof(uint32_t)];
	if (!usp_memory_read(memory, addr, copy, layout->string_ascii_size))
		return false;
	uint32_t state = usp_py_u32(copy, layout->string_state);
	size_t width = state >> layout->string_kind_bit & 7;
	size_t count = USP_MIN(usp_py_u64(copy, layout->object_length), STRING_MAX);
	if (width != 1 && width != 2 && width != 4)
		return false;

	// The witness leaves out the reference count, which changes.
	uint64_t start = addr + layout->object_length, data = addr + layout->string_compact_size;
	if (!(state >> layout->string_compact_bit & 1))
		start = data = usp_py_pointer(memory, data);
	else if (state >> layout->string_ascii_bit & 1)
		data = addr + layout->string_ascii_size;
	size_t size = data - start + count * width;
	if (!usp_memory_read(memory, start, copy, size))
		return false;
	append_characters(out, copy + (data - start), count, width);
	*ret = (struct usp_py_witness){ start, size, usp_py_witness_hash(copy, size) };
	return true;
}

bool usp_py_read_bytes(const struct usp_py_layout *layout, struct usp_memory *memory, uint64_t addr,
		       struct usp_buffer *out, struct usp_py_witness *ret)
{
	uint8_t copy[USP_PY_STRUCT_MAX + BYTES_WITNESS_MAX];
	uint64_t size, start = addr + layout->object_length;
	size_t head_size = layout->bytes_data - layout->object_length;
	if (!usp_memory_u64(memory, start, &size) || size > BYTES_MAX)
		return false;
	size_t witnessed = USP_MIN(size, BYTES_WITNESS_MAX);
	uint8_t *data = usp_buffer_extend(out, size + 1); // So that it is never NULL.
	out->size--;
	if (!usp_memory_read(memory, start, copy, head_size + witnessed) ||
	    !usp_memory_read(memory, start + head_size + witnessed, data + witnessed,
			     size - witnessed))
		return false;
	memcpy(data, copy + head_size, witnessed);
	witnessed += head_size;
	*ret = (struct usp_py_witness){ start, witnessed, usp_py_witness_hash(copy, witnessed) };
	return true;
}
