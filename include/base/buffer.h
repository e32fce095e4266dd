// Growable bytes and growable arrays. Zeroed storage is an empty one.
#pragma once

#include "base/util.h"

#include <stdarg.h>

struct usp_buffer {
	uint8_t *data;
	size_t size, capacity;
};

void usp_buffer_deinit(struct usp_buffer *buffer);
// Adds `size` undefined bytes and returns them. Earlier pointers into the buffer die.
void *usp_buffer_extend(struct usp_buffer *buffer, size_t size);
void usp_buffer_append(struct usp_buffer *buffer, const void *bytes, size_t size);
USP_PRINTF(2) void usp_buffer_printf(struct usp_buffer *buffer, const char *format, ...);
void usp_buffer_vprintf(struct usp_buffer *buffer, const char *format, va_list args);
// The contents with a NUL after them, until the next change.
const char *usp_buffer_text(struct usp_buffer *buffer);
// The same, for the caller to free. Leaves the buffer empty.
char *usp_buffer_take(struct usp_buffer *buffer);

// Release one with free(vector.items).
#define USP_VECTOR(type) \
	struct { \
		__typeof__(type) *items; \
		size_t count, capacity; \
	}

#define usp_vector_reserve(vector, wanted) \
	((void)(((wanted) > (vector)->capacity || !(vector)->items) && \
		((vector)->items = usp_vector_grow((vector)->items, &(vector)->capacity, (wanted), \
						   sizeof(*(vector)->items)))))
// Adds an undefined element and returns its address.
#define usp_vector_add(vector) \
	(usp_vector_reserve(vector, (vector)->count + 1), &(vector)->items[(vector)->count++])
#define usp_vector_memory(vector) ((vector)->count * sizeof(*(vector)->items))
#define usp_vector_each(item, vector) \
	for (__typeof__ (&*(vector)->items)(item) = (vector)->items; \
	     (item) && (item) < (vector)->items + (vector)->count; (item)++)

USP_ALLOCATES void *usp_vector_grow(void *items, size_t *capacity, size_t wanted, size_t size);
