// The threads whose samples in user code the readers need not read, since stops replace them. Any
// thread may use it. It may forget one, which costs only time.
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <sys/types.h>

enum { USP_SPARED_SLOTS = 509 };

struct usp_spared {
	_Atomic pid_t tids[USP_SPARED_SLOTS];
};

static inline bool usp_spared_has(struct usp_spared *spared, pid_t tid)
{
	return spared->tids[tid % USP_SPARED_SLOTS] == tid;
}

static inline void usp_spared_set(struct usp_spared *spared, pid_t tid, bool is_spared)
{
	if (is_spared || usp_spared_has(spared, tid))
		spared->tids[tid % USP_SPARED_SLOTS] = is_spared ? tid : 0;
}
