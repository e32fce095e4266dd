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

enum { USP_LIVE_BLOCK_SIZE = 1024, USP_LIVE_BLOCK_COUNT = 64 };

// One thread's view of a process at one moment. Small reads fetch and keep the block around them,
// so the fields of a struct, or neighbouring frames, cost one system call together.
struct usp_live {
	struct usp_memory memory;
	struct usp_remote *remote;
	pid_t tid;
	long budget; // System calls and pages left, so that no target can make a visit long.
	uint64_t cached; // A bit for each block.
	uint64_t block_addrs[USP_LIVE_BLOCK_COUNT];
	uint8_t blocks[USP_LIVE_BLOCK_COUNT][USP_LIVE_BLOCK_SIZE];
};

// Starts a visit, with no slice and nothing cached. `tid` is any living thread of the process.
void usp_live_init(struct usp_live *live, struct usp_remote *remote, pid_t tid, long budget);
