// Waits for any of a set of descriptors: through io_uring where the host allows, else with poll.
// It belongs to the thread that created it.
#pragma once

#include "base/util.h"

struct usp_waiter;

struct usp_waiter *usp_waiter_create(const int *fds, size_t count);
void usp_waiter_destroy(struct usp_waiter *waiter);
// Returns when a descriptor has news, at the deadline (UINT64_MAX is never), or for no reason.
void usp_waiter_wait(struct usp_waiter *waiter, uint64_t deadline_ns);
