// Waits for any of a set of descriptors: through io_uring where the host allows, else with poll.
// It belongs to the thread that created it.
#pragma once

#include "base/util.h"

struct usp_waiter;

// An io_uring takes locked memory on some kernels, which the caller may not have to spare.
struct usp_waiter *usp_waiter_create(const int *fds, size_t count, bool may_lock_memory);
void usp_waiter_destroy(struct usp_waiter *waiter);
// Returns when a descriptor has news, at the deadline (UINT64_MAX is never), or for no reason.
void usp_waiter_wait(struct usp_waiter *waiter, uint64_t deadline_ns);
// Waits for one of the first `count` descriptors, or for the first timer interrupt of this CPU
// between the two times, whoever's timer causes it. The kernel gives a real-time thread no such
// slack.
void usp_waiter_wait_between(struct usp_waiter *waiter, size_t count, uint64_t from_ns,
			     uint64_t until_ns);
