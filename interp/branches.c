#include "interp/branches.h"

#include "interp/x86_decode.h"

#include <elf.h>

struct step {
	enum usp_branch_kind kind;
	size_t size;
	int64_t distance; // From the instruction's start to its target.
};

static enum usp_branch_kind x86_kind(const struct usp_x86_instruction *op)
{
	if ((op->opcode & ~0xf) == 0x70 || (op->opcode & ~0xf) == (USP_X86_MAP_0F | 0x80))
		return USP_BRANCH_CONDITIONAL;
	switch (op->opcode) {
	case 0x90: // nop
	case USP_X86_MAP_0F | 0x1f:
		return USP_BRANCH_PADDING;
	case 0xe8:
		return USP_BRANCH_CALL;
	case 0xe9:
	case 0xeb:
		return USP_BRANCH_JUMP;
	case 0xc3: // ret
	case 0xcc: // int3
	case USP_X86_MAP_0F | 0x0b: // ud2
		return USP_BRANCH_END;
	case 0xff: // FF /4 is a computed jump.
		return op->reg % 8 == 4 ? USP_BRANCH_END : USP_BRANCH_NONE;
	default:
		return USP_BRANCH_NONE;
	}
}

static struct step x86_step(const uint8_t *code, size_t size)
{
	struct usp_x86_instruction op;
	if (!usp_x86_decode(code, size, &op))
		return (struct step){ USP_BRANCH_END, 1, 0 };
	return (struct step){ x86_kind(&op), op.size, (int64_t)op.size + op.immediate };
}

// A signed count of instructions, `bits` wide from bit `low` on.
static int64_t arm64_distance(uint32_t word, unsigned low, unsigned bits)
{
	return (int64_t)((int32_t)(word >> low << (32 - bits)) >> (32 - bits)) * 4;
}

static struct step arm64_step(const uint8_t *code, size_t size)
{
	uint32_t word = 0;
	memcpy(&word, code, USP_MIN(size, sizeof(word)));
	if ((word & 0x7c000000) == 0x14000000) // b, bl
		return (struct step){ word >> 31 ? USP_BRANCH_CALL : USP_BRANCH_JUMP, 4,
				      arm64_distance(word, 0, 26) };
	if (word >> 24 == 0x54 || (word & 0x7e000000) == 0x34000000) // b.cond; cbz, cbnz
		return (struct step){ USP_BRANCH_CONDITIONAL, 4, arm64_distance(word, 5, 19) };
	if ((word & 0x7e000000) == 0x36000000) // tbz, tbnz
		return (struct step){ USP_BRANCH_CONDITIONAL, 4, arm64_distance(word, 5, 14) };
	// br and ret, with or without authentication; brk; udf.
	if ((word & 0xfe200000) == 0xd6000000 || word >> 21 == 0x6a1 || !(word >> 16))
		return (struct step){ USP_BRANCH_END, 4, 0 };
	return (struct step){ word == 0xd503201f ? USP_BRANCH_PADDING : USP_BRANCH_NONE, 4, 0 };
}

struct usp_branches usp_branches_of(uint16_t machine, const uint8_t *code, size_t size,
				    uint64_t addr)
{
	struct usp_branches branches = { 0 };
	struct usp_branch *last = NULL;
	struct step step;
	for (size_t offset = 0; offset < size; offset += step.size) {
		step = (machine == EM_AARCH64 ? arm64_step : x86_step)(code + offset,
								       size - offset);
		uint64_t here = addr + offset;
		if (step.kind == USP_BRANCH_PADDING && last && last->next == here)
			last->next += step.size;
		if (step.kind == USP_BRANCH_NONE || step.kind == USP_BRANCH_PADDING)
			continue;
		last = usp_vector_add(&branches.all);
		*last = (struct usp_branch){ step.kind, here,
					     step.kind == USP_BRANCH_END ? 0 : here + step.distance,
					     here + step.size };
	}
	return branches;
}
