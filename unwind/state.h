// What registers and stack slots hold, in terms of the registers where an analysis began.
#pragma once

#include "instruction.h"
#include "rule.h"

enum usp_value_kind {
	USP_VALUE_UNKNOWN,
	USP_VALUE_CONSTANT, // offset
	USP_VALUE_INITIAL, // The first value of reg, plus offset.
	USP_VALUE_LOADED, // The word that was at that address at first.
};

struct usp_value {
	uint16_t kind, reg;
	int32_t offset;
};

enum { USP_STATE_SLOT_MAX = 20 };

struct usp_state {
	struct usp_value regs[USP_REG_COUNT];
	// Only where the return address and callee-saved registers were put.
	struct usp_slot {
		struct usp_value addr, value;
	} slots[USP_STATE_SLOT_MAX];
	uint32_t slot_count;
	bool has_called;
	bool has_risen; // sp has been above its first value.
	struct usp_value sp_at_call; // The highest so far.
};

static inline struct usp_value usp_value_initial(unsigned reg, int32_t offset)
{
	return (struct usp_value){ USP_VALUE_INITIAL, reg, offset };
}

static inline bool usp_value_equal(struct usp_value a, struct usp_value b)
{
	return a.kind == b.kind && a.reg == b.reg && a.offset == b.offset;
}

// Whether it is the first value of `reg` plus some offset.
static inline bool usp_value_is_near(struct usp_value value, unsigned reg)
{
	return value.kind == USP_VALUE_INITIAL && value.reg == reg;
}

struct usp_value usp_value_plus(struct usp_value value, int64_t offset);

void usp_state_init(struct usp_state *state);
// Runs an instruction. A call is taken to return and, unless it is local, to keep to the ABI.
void usp_state_step(struct usp_state *state, const struct usp_arch *arch,
		    const struct usp_instruction *instruction);
// Forgets whatever does not also hold in `other`. True if that was anything.
bool usp_state_merge(struct usp_state *state, const struct usp_state *other);

// For an analysis that began at the function's start: the rule where `state` holds.
bool usp_rule_since_entry(const struct usp_arch *arch, const struct usp_state *state,
			  struct usp_rule *ret);
// For one that reached a return: the rule where it began.
bool usp_rule_until_return(const struct usp_arch *arch, const struct usp_state *state,
			   struct usp_rule *ret);
// For one that has just pointed the frame pointer at a frame record: the rule where it began.
bool usp_rule_until_record(const struct usp_arch *arch, const struct usp_state *state,
			   struct usp_rule *ret);
