#include "target/live.h"

#include "base/feature.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/uio.h>

enum {
	BUDGET_PAGE_SIZE = 4096,
	PIECES_MAX = 64,
	// A walk up a deep stack or down a deep chain of frames misses block after block.
	READ_AHEAD_BLOCKS = 16,
	// The tops of stacks move a little from visit to visit.
	SPAN_ALIGNMENT = 256,
	// Copying this much costs less than one more piece does. It cannot hide an unmapped page.
	SPAN_GAP_MAX = 2048,
	SPAN_SIZE_MAX = 24 << 10,
	// A piece that is fetched in vain costs as much as the system call that it might save.
	STREAK_MIN = 3,
};

void usp_remote_init(struct usp_remote *remote, pid_t pid)
{
	*remote = (struct usp_remote){
		.pid = pid,
		.mem_fd = -1,
		.vm_read_refused = usp_feature_disabled("process_vm_readv"),
	};
}

void usp_remote_deinit(struct usp_remote *remote)
{
	if (remote->mem_fd >= 0)
		close(remote->mem_fd);
}

static int remote_mem_fd(struct usp_remote *remote, pid_t tid)
{
	int fd = remote->mem_fd;
	if (fd >= 0)
		return fd;
	// Through the thread, because a leader that has exited has no memory.
	char path[64];
	snprintf(path, sizeof(path), "/proc/%d/task/%d/mem", remote->pid, tid);
	int opened = open(path, O_RDONLY | O_CLOEXEC);
	if (opened < 0) {
		if (errno == EACCES || errno == EPERM)
			remote->refusal = errno;
		return -1;
	}
	remote->refusal = 0;
	if (atomic_compare_exchange_strong(&remote->mem_fd, &fd, opened))
		return opened;
	close(opened);
	return fd;
}

// Returns the bytes read before the first failure.
static size_t fetch(struct usp_live *live, const struct usp_piece *pieces, size_t count)
{
	struct iovec ours[PIECES_MAX], theirs[PIECES_MAX];
	for (size_t i = 0; i < count; i++) {
		ours[i] = (struct iovec){ pieces[i].buffer, pieces[i].size };
		theirs[i] = (struct iovec){ (void *)(uintptr_t)pieces[i].addr, pieces[i].size };
		live->budget -= 1 + (long)(pieces[i].size / BUDGET_PAGE_SIZE);
	}
	if (live->budget < 0)
		return 0;
	if (!live->remote->vm_read_refused) {
		ssize_t got = process_vm_readv(live->tid, ours, count, theirs, count, 0);
		if (got >= 0 || errno == EFAULT || errno == ESRCH || errno == EINVAL)
			return got < 0 ? 0 : got;
		live->remote->vm_read_refused = true;
	}
	int fd = remote_mem_fd(live->remote, live->tid);
	size_t total = 0;
	for (size_t i = 0; fd >= 0 && i < count; i++) {
		ssize_t got = pread(fd, pieces[i].buffer, pieces[i].size, (off_t)pieces[i].addr);
		total += got < 0 ? 0 : got;
		if (got != (ssize_t)pieces[i].size)
			break;
	}
	return total;
}

void usp_live_expect(struct usp_live *live, uint64_t addr, size_t size)
{
	if (live->has_read || !size || live->batch_count == USP_COUNT(live->batch) ||
	    size > sizeof(live->batch_bytes) - live->batch_used)
		return;
	live->batch[live->batch_count++] =
		(struct usp_piece){ addr, live->batch_bytes + live->batch_used, size };
	live->batch_used += size;
}

static void fetch_batch(struct usp_live *live)
{
	// Without process_vm_readv each piece costs a system call, wanted or not.
	if (live->remote->vm_read_refused)
		return;
	for (size_t i = 0; live->last_trail && i < live->last_trail->count; i++) {
		const struct usp_live_span *span = &live->last_trail->spans[i];
		if (span->streak == STREAK_MIN)
			usp_live_expect(live, span->addr, span->size);
	}
	size_t size = live->batch_count ? fetch(live, live->batch, live->batch_count) : 0;
	while (live->batch_fetched < live->batch_count &&
	       live->batch[live->batch_fetched].size <= size)
		size -= live->batch[live->batch_fetched++].size;
}

static bool copy_from_batch(const struct usp_live *live, const struct usp_piece *wanted)
{
	for (size_t i = 0; i < live->batch_fetched; i++) {
		const struct usp_piece *piece = &live->batch[i];
		uint64_t offset = wanted->addr - piece->addr;
		if (offset < piece->size && wanted->size <= piece->size - offset) {
			memcpy(wanted->buffer, (const uint8_t *)piece->buffer + offset,
			       wanted->size);
			return true;
		}
	}
	return false;
}

static void add_to_trail(struct usp_live_trail *trail, uint64_t addr, size_t size)
{
	uint64_t start = addr - addr % SPAN_ALIGNMENT, end = addr + size;
	end += -end % SPAN_ALIGNMENT;
	if (end <= start || end - start > SPAN_SIZE_MAX)
		return;
	for (size_t i = trail->count; i--;) {
		struct usp_live_span *span = &trail->spans[i];
		uint64_t low = USP_MIN(start, span->addr),
			 high = USP_MAX(end, span->addr + span->size);
		if (high - low <=
		    USP_MIN(span->size + (end - start) + SPAN_GAP_MAX, SPAN_SIZE_MAX)) {
			*span = (struct usp_live_span){ low, high - low, 0 };
			return;
		}
	}
	if (trail->count < USP_COUNT(trail->spans))
		trail->spans[trail->count++] = (struct usp_live_span){ start, end - start, 0 };
}

// True if the batch had the piece.
static bool begin_read(struct usp_live *live, const struct usp_piece *piece)
{
	if (!live->has_read)
		fetch_batch(live);
	live->has_read = true;
	live->memory.late_reads++;
	if (live->last_trail)
		add_to_trail(&live->trail, piece->addr, piece->size);
	return copy_from_batch(live, piece);
}

void usp_live_follow_trail(struct usp_live *live, struct usp_live_trail *trail)
{
	live->last_trail = trail;
}

static uint32_t count_streak(const struct usp_live_trail *last, const struct usp_live_span *span)
{
	for (size_t i = 0; i < last->count; i++) {
		const struct usp_live_span *other = &last->spans[i];
		if (span->addr - other->addr < other->size || other->addr - span->addr < span->size)
			return USP_MIN(other->streak + 1, STREAK_MIN);
	}
	return 0;
}

void usp_live_leave_trail(struct usp_live *live)
{
	struct usp_live_trail *trail = &live->trail, *last = live->last_trail;
	live->last_trail = NULL;
	if (!last || !trail->count)
		return;
	for (size_t i = 0; i < trail->count; i++)
		trail->spans[i].streak = count_streak(last, &trail->spans[i]);
	memcpy(last->spans, trail->spans, trail->count * sizeof(*trail->spans));
	last->count = trail->count;
}

static size_t slot_of(uint64_t block_addr)
{
	return block_addr / USP_LIVE_BLOCK_SIZE % USP_LIVE_BLOCK_COUNT;
}

static const uint8_t *cached_block(const struct usp_live *live, uint64_t block_addr)
{
	size_t slot = slot_of(block_addr);
	bool hit = live->cached >> slot & 1 && live->block_addrs[slot] == block_addr;
	return hit ? live->blocks[slot] : NULL;
}

// The run must not wrap around the slots.
static void load_blocks(struct usp_live *live, uint64_t first_addr, size_t count)
{
	size_t slot = slot_of(first_addr);
	struct usp_piece piece = { first_addr, live->blocks[slot], count * USP_LIVE_BLOCK_SIZE };
	if (count > 1 && first_addr == live->unreadable_addr)
		return;
	size_t loaded = fetch(live, &piece, 1) / USP_LIVE_BLOCK_SIZE;
	if (count > 1 && !loaded)
		live->unreadable_addr = first_addr;
	for (size_t i = 0; i < loaded; i++) {
		live->block_addrs[slot + i] = first_addr + i * USP_LIVE_BLOCK_SIZE;
		live->cached |= UINT64_C(1) << (slot + i);
	}
}

static const uint8_t *block_at(struct usp_live *live, uint64_t block_addr)
{
	const uint8_t *block = cached_block(live, block_addr);
	if (block)
		return block;
	// Going either way, after two blocks in a row: fetch the rest of their aligned group.
	const uint64_t size = USP_LIVE_BLOCK_SIZE;
	size_t below = slot_of(block_addr) % READ_AHEAD_BLOCKS;
	if (cached_block(live, block_addr - size) && cached_block(live, block_addr - 2 * size))
		load_blocks(live, block_addr, READ_AHEAD_BLOCKS - below);
	else if (cached_block(live, block_addr + size) && cached_block(live, block_addr + 2 * size))
		load_blocks(live, block_addr - below * size, below + 1);
	if (!cached_block(live, block_addr))
		load_blocks(live, block_addr, 1);
	return cached_block(live, block_addr);
}

static bool in_one_cached_block(const struct usp_live *live, const struct usp_piece *piece)
{
	size_t offset = piece->addr % USP_LIVE_BLOCK_SIZE;
	return piece->size <= USP_LIVE_BLOCK_SIZE - offset &&
	       cached_block(live, piece->addr - offset);
}

static size_t live_read(struct usp_memory *memory, uint64_t addr, void *buffer, size_t size)
{
	struct usp_live *live = USP_CONTAINER_OF(memory, struct usp_live, memory);
	const struct usp_piece piece = { addr, buffer, size };
	// To follow machine code takes hundreds of reads from one block.
	if (in_one_cached_block(live, &piece))
		memory->late_reads++;
	else if (begin_read(live, &piece))
		return size;
	if (size > USP_LIVE_BLOCK_SIZE)
		return fetch(live, &piece, 1);
	size_t done = 0;
	while (done < size) {
		size_t offset = (addr + done) % USP_LIVE_BLOCK_SIZE;
		const uint8_t *block = block_at(live, addr + done - offset);
		if (!block)
			break;
		size_t part = USP_MIN(size - done, USP_LIVE_BLOCK_SIZE - offset);
		// A deep walk reads words by the thousand, and gcc's general copy is slow to start.
		if (part == sizeof(uint64_t))
			memcpy((uint8_t *)buffer + done, block + offset, sizeof(uint64_t));
		else
			memcpy((uint8_t *)buffer + done, block + offset, part);
		done += part;
	}
	return done;
}

static bool at_hand(const struct usp_live *live, const struct usp_piece *piece)
{
	return !piece->size || usp_memory_in_slice(&live->memory, piece->addr, piece->size) ||
	       in_one_cached_block(live, piece);
}

static bool live_read_pieces(struct usp_memory *memory, const struct usp_piece *pieces,
			     size_t count)
{
	struct usp_live *live = USP_CONTAINER_OF(memory, struct usp_live, memory);
	struct usp_piece missing[PIECES_MAX];
	size_t missing_count = 0, missing_size = 0;
	for (size_t i = 0; i < count; i++) {
		if (at_hand(live, &pieces[i])) {
			usp_memory_read(memory, pieces[i].addr, pieces[i].buffer, pieces[i].size);
		} else if (!begin_read(live, &pieces[i])) {
			missing[missing_count++] = pieces[i];
			missing_size += pieces[i].size;
		}
		if (missing_count == PIECES_MAX || (missing_count && i + 1 == count)) {
			if (fetch(live, missing, missing_count) != missing_size)
				return false;
			missing_count = missing_size = 0;
		}
	}
	return true;
}

void usp_live_init(struct usp_live *live, struct usp_remote *remote, pid_t tid, long budget)
{
	live->memory = (struct usp_memory){ .read = live_read, .read_pieces = live_read_pieces };
	live->remote = remote;
	live->tid = tid;
	live->budget = budget;
	live->cached = live->unreadable_addr = 0;
	live->has_read = false;
	live->last_trail = NULL;
	live->trail.count = live->batch_count = live->batch_used = live->batch_fetched = 0;
}
