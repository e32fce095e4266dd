// How to get from the registers at one address to those of the caller.
#pragma once

#include "expression.h"

enum usp_rule_kind {
	USP_RULE_NONE,
	USP_RULE_ROOT,
	USP_RULE_OFFSETS, // Nearly every rule: a register plus an offset, and slots around that.
	USP_RULE_REALIGNED, // The same, from the word at that register plus old_sp_offset.
	USP_RULE_EXPRESSIONS,
	USP_RULE_SIGRETURN, // The kernel's signal frame is at sp.
	USP_RULE_HANDLER, // See throw.h.
};

enum usp_rule_flag {
	// The caller was interrupted, and did not call.
	USP_RULE_SIGNAL = 1 << 0,
	// The frame's pc was planted as a return address, and no call comes before it.
	USP_RULE_TRAMPOLINE = 1 << 1,
	// Worked out from instructions, so the caller counts only if its pc follows a call.
	USP_RULE_INFERRED = 1 << 2,
	USP_RULE_FROM_ENTRY = 1 << 3, // Inferred from the start of the function.
	USP_RULE_AFTER_CLONE = 1 << 4, // A thread starts here if the system call returned 0.
	USP_RULE_LEAST_CFA = 1 << 5, // The real CFA may be higher.
	USP_RULE_GO = 1 << 6,
	// Nothing shows that the caller goes on with the CFA as its sp. Generated code may pop its
	// arguments, or have had its return address moved.
	USP_RULE_PRESUMED = 1 << 7,
	USP_RULE_THROWS = 1 << 8, // See throw.h.
};

// How a function of Go's runtime comes to run on another stack than its caller's.
enum usp_go_switch {
	USP_GO_NO_SWITCH,
	USP_GO_SYSTEM_STACK,
	USP_GO_MORE_STACK,
	USP_GO_SCHEDULER,
	USP_GO_C_CALL,
	USP_GO_OLD_C_CALL, // On x86_64 before Go 1.22.
	USP_GO_C_CALLBACK,
	USP_GO_CLONE,
	USP_GO_INJECTED, // A signal handler made it look as if its caller had called it.
	USP_GO_OTHER_STACK,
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
	uint16_t flags;
	uint8_t kind, go_switch;
	uint8_t cfa_reg;
	uint8_t return_reg; // USP_REG_COUNT if the return address is in the slot below.
	// For USP_RULE_REALIGNED: registers that were saved after sp was aligned. Their slots
	// follow those of `saved`, and count from the old sp's.
	uint16_t saved_inside;
	int32_t cfa_offset, return_offset, old_sp_offset;
	int32_t frame_size; // For an inferred rule: from sp to the CFA, if that is fixed; or 0.
	uint32_t saved, lost; // A bit for each callee-saved register. The others are unchanged.
	union {
		// From the CFA, in words, for each bit of `saved` in turn.
		int16_t slots[USP_SAVED_REG_MAX + 1];
		const struct usp_rule_expressions *expressions; // Lives as long as the module.
	};
};

bool usp_rule_equal(const struct usp_rule *a, const struct usp_rule *b);
// Notes that `reg`, which is higher than any before it, is saved at an offset from the CFA.
// False if the offset does not fit a slot.
bool usp_rule_add_slot(struct usp_rule *rule, unsigned reg, int64_t offset);
// Likewise for `saved_inside`, once `saved` is complete.
void usp_rule_add_inner_slot(struct usp_rule *rule, unsigned reg, int64_t offset);
// The rule for a frame whose frame pointer points at its caller's, and at the return address.
struct usp_rule usp_frame_record_rule(const struct usp_arch *arch);
// Whether the rule has such a pair, and its offset from the CFA. `offset_ret` may be NULL.
bool usp_rule_has_frame_record(const struct usp_rule *rule, const struct usp_arch *arch,
			       int32_t *offset_ret);
// Finds the caller's registers. Its pc may still be signed.
enum usp_stop usp_rule_apply(const struct usp_rule *rule, const struct usp_expression_input *input,
			     struct usp_regs *caller);
