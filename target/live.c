#include "target/live.h"

#include "base/feature.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/uio.h>

enum {
	BUDGET_PAGE_SIZE = 4096,
	BATCH_SIZE = 64,
	// A walk up a deep stack or down a deep chain of frames misses block after block.
	READ_AHEAD_BLOCKS = 16,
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
	struct iovec ours[BATCH_SIZE], theirs[BATCH_SIZE];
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
	size_t loaded = fetch(live, &piece, 1) / USP_LIVE_BLOCK_SIZE;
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

static size_t live_read(struct usp_memory *memory, uint64_t addr, void *buffer, size_t size)
{
	struct usp_live *live = USP_CONTAINER_OF(memory, struct usp_live, memory);
	memory->late_reads++;
	if (size > USP_LIVE_BLOCK_SIZE)
		return fetch(live, &(struct usp_piece){ addr, buffer, size }, 1);
	size_t done = 0;
	while (done < size) {
		size_t offset = (addr + done) % USP_LIVE_BLOCK_SIZE;
		const uint8_t *block = block_at(live, addr + done - offset);
		if (!block)
			break;
		size_t part = USP_MIN(size - done, USP_LIVE_BLOCK_SIZE - offset);
		memcpy((uint8_t *)buffer + done, block + offset, part);
		done += part;
	}
	return done;
}

static bool at_hand(const struct usp_live *live, const struct usp_piece *piece)
{
	size_t offset = piece->addr % USP_LIVE_BLOCK_SIZE;
	return !piece->size || usp_memory_in_slice(&live->memory, piece->addr, piece->size) ||
	       (piece->size <= USP_LIVE_BLOCK_SIZE - offset &&
		cached_block(live, piece->addr - offset));
}

static bool live_read_pieces(struct usp_memory *memory, const struct usp_piece *pieces,
			     size_t count)
{
	struct usp_live *live = USP_CONTAINER_OF(memory, struct usp_live, memory);
	struct usp_piece batch[BATCH_SIZE];
	size_t batched = 0, batch_bytes = 0;
	for (size_t i = 0; i < count; i++) {
		if (at_hand(live, &pieces[i])) {
			usp_memory_read(memory, pieces[i].addr, pieces[i].buffer, pieces[i].size);
		} else {
			batch[batched++] = pieces[i];
			batch_bytes += pieces[i].size;
		}
		if (batched == BATCH_SIZE || (batched && i + 1 == count)) {
			memory->late_reads++;
			if (fetch(live, batch, batched) != batch_bytes)
				return false;
			batched = batch_bytes = 0;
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
	live->cached = 0;
}
