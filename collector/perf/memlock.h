// How much memory may be locked, and at whose cost. Many kernels add a user's perf rings to the sum
// that io_uring and MSG_ZEROCOPY check against RLIMIT_MEMLOCK, in all of that user's processes.
#pragma once

#include "collector/session.h"

// In bytes.
struct usp_memlock {
	uint64_t perf_allowance; // For the rings of all the user's processes together.
	uint64_t own_limit; // For ours beyond that, or UINT64_MAX.
	uint64_t shared_limit; // That which the rings could use up for others, or 0 if none.
	uint64_t in_use; // Of the shared limit, by all of the user's processes.
	int socket; // Or -1.
	bool has_other_uid;
};

// The calling thread maps its rings between these two. No other may lock memory meanwhile.
void usp_memlock_init(struct usp_memlock *memlock, const struct usp_session_options *options);
void usp_memlock_deinit(const struct usp_memlock *memlock);

// What recordings may still take of a shared limit.
uint64_t usp_memlock_room(const struct usp_memlock *memlock);
// Whether they have now taken more, as they can if they start together.
bool usp_memlock_is_overdrawn(const struct usp_memlock *memlock);
// Before Linux 5.12 and again from 6.14, each io_uring counts against that limit too.
bool usp_memlock_has_room_for_waiters(const struct usp_session_options *options, size_t count);
