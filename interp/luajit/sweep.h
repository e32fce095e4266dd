// What a stretch of one function's bytecode may do, on any way through its branches.
#pragma once

#include "proto.h"

enum {
	USP_LUAJIT_SITES_MAX = 8,
};

#define USP_LUAJIT_NO_END UINT32_MAX

// An instruction for which a trace may call C code.
struct usp_luajit_site {
	uint32_t position;
	uint32_t straight_from; // No branch starts or ends between there and here.
	uint8_t op, slot;
};

struct usp_luajit_sweep {
	uint32_t start;
	unsigned operations, calls;
	struct usp_luajit_site sites[USP_LUAJIT_SITES_MAX];
	size_t site_count;
	bool incomplete; // There may be more of everything.
};

// Goes from `start` to just before `end`, or to the function's return. `replaced` leaves out a tail
// call, whose callee is accounted for elsewhere.
void usp_luajit_sweep(struct usp_memory *memory, const struct usp_luajit_proto *proto,
		      uint32_t start, uint32_t end, bool replaced, struct usp_luajit_sweep *ret);

static inline uint32_t usp_luajit_jump_target(uint32_t position, struct usp_luajit_instruction jump)
{
	return position + 1 + jump.d - 0x8000;
}

static inline bool usp_luajit_is_call(unsigned op)
{
	return op >= LJ_OP_CALLM && op <= LJ_OP_CALLT;
}
