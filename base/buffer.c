#include "base/buffer.h"

void *usp_vector_grow(void *items, size_t *capacity, size_t wanted, size_t size)
{
	size_t doubled = *capacity ? *capacity * 2 : 8;
	*capacity = USP_MAX(wanted, doubled);
	return usp_resize(items, *capacity, size);
}

void usp_buffer_deinit(struct usp_buffer *buffer)
{
	free(buffer->data);
	*buffer = (struct usp_buffer){ 0 };
}

void *usp_buffer_extend(struct usp_buffer *buffer, size_t size)
{
	// One spare byte stays for usp_buffer_text's NUL.
	size_t wanted = buffer->size + size + 1;
	if (wanted > buffer->capacity || !buffer->data)
		buffer->data = usp_vector_grow(buffer->data, &buffer->capacity, wanted, 1);
	buffer->size += size;
	return buffer->data + buffer->size - size;
}

void usp_buffer_append(struct usp_buffer *buffer, const void *bytes, size_t size)
{
	if (size)
		memcpy(usp_buffer_extend(buffer, size), bytes, size);
}

void usp_buffer_printf(struct usp_buffer *buffer, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	usp_buffer_vprintf(buffer, format, args);
	va_end(args);
}

void usp_buffer_vprintf(struct usp_buffer *buffer, const char *format, va_list args)
{
	char *end = usp_buffer_extend(buffer, 0);
	size_t room = buffer->capacity - buffer->size;
	va_list first_try;
	va_copy(first_try, args);
	int size = vsnprintf(end, room, format, first_try);
	va_end(first_try);
	if (size < 0)
		return;
	end = usp_buffer_extend(buffer, size);
	if ((size_t)size >= room)
		vsnprintf(end, (size_t)size + 1, format, args);
}

const char *usp_buffer_text(struct usp_buffer *buffer)
{
	*(char *)usp_buffer_extend(buffer, 0) = '\0';
	return (const char *)buffer->data;
}

char *usp_buffer_take(struct usp_buffer *buffer)
{
	char *text = (char *)usp_buffer_text(buffer);
	*buffer = (struct usp_buffer){ 0 };
	return text;
}
