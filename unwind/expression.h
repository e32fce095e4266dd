// The DWARF expressions that call frame information may hold (DWARF 5, sections 2.5 and 6.4.2).
#pragma once

#include "unwind/unwind.h"

#include <elfutils/libdw.h>

// Operations as libdw decodes them.
struct usp_expression {
	const Dwarf_Op *ops;
	size_t count;
};

struct usp_expression_input {
	const struct usp_arch *arch;
	const struct usp_regs *regs;
	struct usp_memory *memory;
	uint64_t cfa;
	uint64_t bias;
};

// Hand-written code may rely on a scratch register across a call, and its CFI then names it.
static inline bool usp_regs_get_for_rule(const struct usp_regs *regs, uint64_t reg, uint64_t *ret)
{
	if (reg >= USP_REG_COUNT || !((regs->known | regs->lingering) >> reg & 1))
		return false;
	*ret = regs->value[reg];
	return true;
}

// The outcome of something that a step needs: USP_GO_ON, or why the walk must end.
#define USP_GO_ON USP_STOP_COUNT

// Gives the value on top of the stack at the end.
enum usp_stop usp_expression_evaluate(struct usp_expression expression,
				      const struct usp_expression_input *input, uint64_t *ret);
