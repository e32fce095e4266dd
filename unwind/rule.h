// How to get from the registers at one address to those of the caller.
#pragma once

#include "expression.h"

enum usp_rule_kind {
	USP_RULE_NONE,
	USP_RULE_ROOT,
	USP_RULE_OFFSETS, // Nearly every rule: a register plus an offset, and slots around that.
	USP_RULE_EXPRESSIONS,
	USP_RULE_SIGRETURN, // The kernel's signal frame is at sp.
};

enum usp_rule_flag {
	// The caller was interrupted, and did not call.
	USP_RULE_SIGNAL = 1 << 0,
	// The frame's pc was planted as a return address, and no call comes before it.
	USP_RULE_TRAMPOLINE = 1 << 1,
	// Worked out from instructions, so the caller counts only if its pc follows a call.
	USP_RULE_INFERRED = 1 << 2,
};

// Stands for the return address among the registers of a rule.
#define USP_RETURN_COLUMN USP_REG_COUNT

struct usp_register_rule {
	struct usp_expression expression;
	uint8_t reg;
	bool is_address; // Of the value, which is in memory.
};

struct usp_rule_expressions {
	struct usp_expression cfa;
	size_t count;
	struct usp_register_rule registers[];
};

struct usp_rule {
	uint64_t function; // The ELF address of its start, or 0.
	uint8_t kind, flags;
	uint8_t cfa_reg;
	uint8_t return_reg; // USP_REG_COUNT if the return address is in the slot below.
	int32_t cfa_offset, return_offset;
	uint32_t saved, lost; // A bit for each callee-saved register. The others are unchanged.
	union {
		// From the CFA, in words, for each bit of `saved` in turn.
		int16_t slots[USP_SAVED_REG_MAX + 1];
		const struct usp_rule_expressions *expressions; // Lives as long as the module.
	};
};

// Notes that `reg`, which is higher than any before it, is saved at an offset from the CFA.
// False if the offset does not fit a slot.
bool usp_rule_add_slot(struct usp_rule *rule, unsigned reg, int64_t offset);
// Finds the caller's registers. Its pc may still be signed.
enum usp_stop usp_rule_apply(const struct usp_rule *rule, const struct usp_expression_input *input,
			     struct usp_regs *caller);
