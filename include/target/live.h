// Reading a running process. Nothing here can write to it.
#pragma once

#include "target/memory.h"

#include <stdatomic.h>
#include <sys/types.h>

// The way into one process image, until its exec or exit. Any thread may use it.
struct usp_remote {
	pid_t pid;
	atomic_int mem_fd; // Opened when process_vm_readv turns out to be refused.
	atomic_bool vm_read_refused;
	atomic_int refusal; // The errno that shut both ways, or 0.
};

void usp_remote_init(struct usp_remote *remote, pid_t pid);
void usp_remote_deinit(struct usp_remote *remote);

enum {
	USP_LIVE_BLOCK_SIZE = 1024,
	USP_LIVE_BLOCK_COUNT = 64,
	USP_LIVE_SPAN_COUNT = 32,
	USP_LIVE_BATCH_BYTES = 64 << 10,
};

// Where a visit read, in the order in which it first did. It keeps none of the bytes.
struct usp_live_trail {
	size_t count;
	struct usp_live_span {
		uint64_t addr;
		uint32_t size;
		uint32_t streak; // So many visits in a row before that one read there too.
	} spans[USP_LIVE_SPAN_COUNT];
};

// One thread's view of a process at one moment. Small reads fetch and keep the block around them,
// so the fields of a struct, or neighbouring frames, cost one system call together.
struct usp_live {
	struct usp_memory memory;
	struct usp_remote *remote;
	pid_t tid;
	long budget; // System calls and pages left, so that no target can make a visit long.
	uint64_t cached; // A bit for each block.
	uint64_t unreadable_addr; // The start of the last run of blocks that gave none.
	struct usp_live_trail *last_trail, trail;
	// What comes in one system call with the first read, and is then at hand.
	bool has_read;
	size_t batch_count, batch_used, batch_fetched;
	struct usp_piece batch[USP_LIVE_SPAN_COUNT + 2];
	uint8_t batch_bytes[USP_LIVE_BATCH_BYTES];
	uint64_t block_addrs[USP_LIVE_BLOCK_COUNT];
	uint8_t blocks[USP_LIVE_BLOCK_COUNT][USP_LIVE_BLOCK_SIZE];
};

// Starts a visit, with no slice and nothing cached. `tid` is any living thread of the process.
void usp_live_init(struct usp_live *live, struct usp_remote *remote, pid_t tid, long budget);
// Each read leads to the next, but the visits to one thread go much the same way. So the first
// read of this visit also fetches, afresh, what each of the last few read. Any trail is safe to
// follow, and a zeroed one is empty. `usp_live_leave_trail` replaces it by that of this visit.
void usp_live_follow_trail(struct usp_live *live, struct usp_live_trail *trail);
void usp_live_leave_trail(struct usp_live *live);
// Has these bytes too come with the first read, if there is any and it is yet to come.
void usp_live_expect(struct usp_live *live, uint64_t addr, size_t size);
