#include "ring.h"

#include <errno.h>
#include <sys/mman.h>

static int map(struct usp_ring *ring, int fd, size_t size, int protection)
{
	size_t page_size = getpagesize();
	void *mapping = mmap(NULL, page_size + size, protection, MAP_SHARED, fd, 0);
	if (mapping == MAP_FAILED) {
		int code = errno;
		close(fd);
		return code;
	}
	*ring = (struct usp_ring){
		.fd = fd, .page = mapping, .data = (uint8_t *)mapping + page_size, .size = size
	};
	return 0;
}

int usp_ring_init(struct usp_ring *ring, int fd, size_t size)
{
	return map(ring, fd, size, PROT_READ | PROT_WRITE);
}

int usp_ring_init_overwritten(struct usp_ring *ring, int fd, size_t size)
{
	return map(ring, fd, size, PROT_READ);
}

void usp_ring_deinit(struct usp_ring *ring)
{
	if (!ring->page)
		return;
	munmap(ring->page, getpagesize() + ring->size);
	close(ring->fd);
	usp_buffer_deinit(&ring->wrapped);
	ring->page = NULL;
}

void usp_ring_refresh(struct usp_ring *ring)
{
	// Acquire: the records before the head must be read after it.
	ring->head = __atomic_load_n(&ring->page->data_head, __ATOMIC_ACQUIRE);
}

uint64_t usp_ring_rewind(struct usp_ring *ring)
{
	usp_ring_refresh(ring);
	// The head counts down from 0.
	uint64_t newest = ring->head;
	ring->head += USP_MIN(-newest, ring->size);
	return newest;
}

bool usp_ring_read(struct usp_ring *ring, uint64_t *position, struct usp_cursor *ret)
{
	struct perf_event_header header;
	uint64_t left = ring->head - *position;
	if (left < sizeof(header))
		return false;
	// Records are aligned to 8, so a header never wraps.
	size_t offset = *position & (ring->size - 1), before_end = ring->size - offset;
	memcpy(&header, ring->data + offset, sizeof(header));
	if (header.size < sizeof(header) || header.size % sizeof(header) || header.size > left ||
	    header.size > ring->size) {
		*position = ring->head;
		return false;
	}
	*position += header.size;
	if (header.size <= before_end) {
		*ret = usp_cursor_of(ring->data + offset, header.size);
		return true;
	}
	ring->wrapped.size = 0;
	usp_buffer_append(&ring->wrapped, ring->data + offset, before_end);
	usp_buffer_append(&ring->wrapped, ring->data, header.size - before_end);
	*ret = usp_cursor_of(ring->wrapped.data, header.size);
	return true;
}

size_t usp_ring_release(struct usp_ring *ring)
{
	uint64_t old_tail = ring->page->data_tail;
	// Release: our copies must finish before the kernel sees the tail and reuses the space.
	__atomic_store_n(&ring->page->data_tail, ring->next, __ATOMIC_RELEASE);
	usp_ring_refresh(ring);
	return ring->size - USP_MIN(ring->head - old_tail, ring->size);
}
