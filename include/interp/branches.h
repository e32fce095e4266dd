// The instructions by which machine code leaves a straight line. A dispatch loop has some tens of
// thousands of instructions, and is read while its process waits for a plan.
#pragma once

#include "base/buffer.h"

enum usp_branch_kind {
	USP_BRANCH_NONE,
	USP_BRANCH_PADDING,
	USP_BRANCH_CALL,
	USP_BRANCH_CONDITIONAL,
	USP_BRANCH_JUMP,
	USP_BRANCH_END, // A return, a computed jump or a trap.
};

struct usp_branch {
	enum usp_branch_kind kind; // Neither of the first two.
	uint64_t addr, target;
	uint64_t next; // The instruction after it and after any padding.
};

struct usp_branches {
	USP_VECTOR(struct usp_branch) all; // By rising address.
};

static inline void usp_branches_deinit(struct usp_branches *branches)
{
	free(branches->all.items);
}

// `machine` is EM_X86_64 or EM_AARCH64, and `code` lies at `addr`. Computed calls are left out.
struct usp_branches usp_branches_of(uint16_t machine, const uint8_t *code, size_t size,
				    uint64_t addr);
