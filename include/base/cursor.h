// The one way to read untrusted binary data. Little-endian, like both architectures.
// A read that does not fit returns false.
#pragma once

#include "base/util.h"

struct usp_cursor {
	const uint8_t *next, *end;
};

static inline struct usp_cursor usp_cursor_of(const void *bytes, size_t size)
{
	const uint8_t *start = bytes;
	return (struct usp_cursor){ start, size ? start + size : start };
}

static inline size_t usp_cursor_left(const struct usp_cursor *cur)
{
	return cur->end - cur->next;
}

// Moves the next `size` bytes to a cursor of their own.
static inline bool usp_cursor_split(struct usp_cursor *cur, uint64_t size, struct usp_cursor *ret)
{
	if (size > usp_cursor_left(cur))
		return false;
	*ret = usp_cursor_of(cur->next, size);
	cur->next = ret->end;
	return true;
}

static inline bool usp_cursor_skip(struct usp_cursor *cur, uint64_t size)
{
	struct usp_cursor skipped;
	return usp_cursor_split(cur, size, &skipped);
}

static inline bool usp_cursor_copy(struct usp_cursor *cur, void *ret, size_t size)
{
	struct usp_cursor part;
	if (!usp_cursor_split(cur, size, &part))
		return false;
	if (size)
		memcpy(ret, part.next, size);
	return true;
}

// Defines usp_cursor_NAME, and usp_cursor_NAME_at, which reads at an offset and does not advance.
#define USP_CURSOR_READER(name, type) \
	static inline bool usp_cursor_##name(struct usp_cursor *cur, __typeof__(type) *ret) \
	{ \
		return usp_cursor_copy(cur, ret, sizeof(*ret)); \
	} \
	static inline bool usp_cursor_##name##_at(struct usp_cursor cur, uint64_t offset, \
						  __typeof__(type) *ret) \
	{ \
		return usp_cursor_skip(&cur, offset) && usp_cursor_##name(&cur, ret); \
	}
USP_CURSOR_READER(u8, uint8_t)
USP_CURSOR_READER(u16, uint16_t)
USP_CURSOR_READER(u32, uint32_t)
USP_CURSOR_READER(u64, uint64_t)
USP_CURSOR_READER(s32, int32_t)

// Text that ends with a NUL inside the cursor.
static inline bool usp_cursor_text(struct usp_cursor *cur, const char **ret)
{
	const uint8_t *nul =
		usp_cursor_left(cur) ? memchr(cur->next, 0, usp_cursor_left(cur)) : NULL;
	if (!nul)
		return false;
	*ret = (const char *)cur->next;
	cur->next = nul + 1;
	return true;
}

// LEB128, which is also the varint of protocol buffers and of Go.
static inline bool usp_cursor_uleb(struct usp_cursor *cur, uint64_t *ret)
{
	uint64_t value = 0;
	for (unsigned shift = 0; shift < 64 && cur->next < cur->end; shift += 7) {
		uint8_t byte = *cur->next++;
		value |= (uint64_t)(byte & 0x7f) << shift;
		if (!(byte & 0x80)) {
			*ret = value;
			return true;
		}
	}
	return false;
}

static inline bool usp_cursor_sleb(struct usp_cursor *cur, int64_t *ret)
{
	const uint8_t *start = cur->next;
	uint64_t value;
	if (!usp_cursor_uleb(cur, &value))
		return false;
	size_t bits = (cur->next - start) * 7;
	if (bits < 64 && value >> (bits - 1))
		value |= UINT64_MAX << bits;
	*ret = (int64_t)value;
	return true;
}
