// The reading side of a perf mmap ring. One thread at a time may use it.
#pragma once

#include "base/buffer.h"
#include "base/cursor.h"

#include <linux/perf_event.h>

struct usp_ring {
	int fd; // Of the event that owns the ring.
	struct perf_event_mmap_page *page; // NULL until mapped.
	const uint8_t *data;
	size_t size;
	uint64_t head; // As of the last usp_ring_refresh.
	uint64_t next; // The position of the next record.
	struct usp_buffer wrapped;
};

// Takes over `fd`, also on failure. `size` is a power of two of pages. Returns 0 or an errno.
int usp_ring_init(struct usp_ring *ring, int fd, size_t size);
// The same for a ring that is never released, and in which the kernel overwrites the oldest
// records.
int usp_ring_init_overwritten(struct usp_ring *ring, int fd, size_t size);
// Accepts zeroed storage.
void usp_ring_deinit(struct usp_ring *ring);

// Makes what the kernel has written so far visible.
void usp_ring_refresh(struct usp_ring *ring);
// For an overwritten ring that is written backwards: the position of its newest record.
uint64_t usp_ring_rewind(struct usp_ring *ring);
// The record at `*position`, which moves past it. False at the head. Its bytes last until the next
// call, or until they are released.
bool usp_ring_read(struct usp_ring *ring, uint64_t *position, struct usp_cursor *ret);
// Gives the space before `next` back to the kernel. Returns how much room it had until now.
size_t usp_ring_release(struct usp_ring *ring);
