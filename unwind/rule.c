#include "rule.h"

bool usp_rule_equal(const struct usp_rule *a, const struct usp_rule *b)
{
	return a->function == b->function && a->kind == b->kind && a->flags == b->flags &&
	       a->go_switch == b->go_switch && a->cfa_reg == b->cfa_reg &&
	       a->return_reg == b->return_reg && a->cfa_offset == b->cfa_offset &&
	       a->return_offset == b->return_offset && a->frame_size == b->frame_size &&
	       a->old_sp_offset == b->old_sp_offset && a->saved_inside == b->saved_inside &&
	       a->saved == b->saved && a->lost == b->lost &&
	       memcmp(a->slots, b->slots, sizeof(a->slots)) == 0;
}

static bool fill_next_slot(struct usp_rule *rule, int64_t offset)
{
	if (offset % 8 || offset / 8 != (int16_t)(offset / 8))
		return false;
	rule->slots[__builtin_popcount(rule->saved | rule->saved_inside)] = offset / 8;
	return true;
}

bool usp_rule_add_slot(struct usp_rule *rule, unsigned reg, int64_t offset)
{
	bool fits = fill_next_slot(rule, offset);
	rule->saved |= (uint32_t)fits << reg;
	return fits;
}

void usp_rule_add_inner_slot(struct usp_rule *rule, unsigned reg, int64_t offset)
{
	if (fill_next_slot(rule, offset))
		rule->saved_inside |= 1 << reg;
}

struct usp_rule usp_frame_record_rule(const struct usp_arch *arch)
{
	struct usp_rule rule = {
		.kind = USP_RULE_OFFSETS,
		.flags = USP_RULE_INFERRED | USP_RULE_PRESUMED,
		.cfa_reg = arch->fp_reg,
		.cfa_offset = 16,
		.return_reg = USP_REG_COUNT,
		.return_offset = -8,
		.lost = arch->callee_saved,
	};
	// On arm64 the record may lie anywhere in its frame.
	if (arch == &usp_arch_arm64)
		rule.flags |= USP_RULE_LEAST_CFA;
	usp_rule_add_slot(&rule, arch->fp_reg, -16);
	return rule;
}

bool usp_rule_has_frame_record(const struct usp_rule *rule, const struct usp_arch *arch,
			       int32_t *offset_ret)
{
	uint32_t bit = UINT32_C(1) << arch->fp_reg;
	if (rule->kind != USP_RULE_OFFSETS || !(rule->saved & bit) ||
	    rule->return_reg != USP_REG_COUNT)
		return false;
	int32_t offset = rule->slots[__builtin_popcount(rule->saved & (bit - 1))] * 8;
	if (offset_ret)
		*offset_ret = offset;
	return rule->return_offset == offset + 8;
}

static void keep_registers(const struct usp_regs *regs, uint32_t mask, struct usp_regs *caller)
{
	caller->known = regs->known & mask;
	for (uint32_t left = caller->known; left; left &= left - 1)
		caller->value[__builtin_ctz(left)] = regs->value[__builtin_ctz(left)];
}

// Compilers go on describing a register as saved after the epilogue has popped it. The slot is
// then below sp, where a sample has no copy of it.
static bool was_popped(uint64_t sp, uint64_t slot_addr)
{
	enum { RED_ZONE_SIZE = 128 };
	return sp - slot_addr - 1 < RED_ZONE_SIZE;
}

static enum usp_stop restore_slots(const struct usp_rule *rule,
				   const struct usp_expression_input *input, uint64_t cfa,
				   struct usp_regs *caller)
{
	// Copies, which no write to the caller's registers makes the compiler read again.
	const struct usp_memory at_hand = *input->memory;
	const uint64_t sp = input->regs->value[input->arch->sp_reg];
	const int16_t *slot = rule->slots;
	uint32_t known = caller->known | rule->saved;
	for (uint32_t left = rule->saved; left; left &= left - 1) {
		uint64_t addr = cfa + *slot++ * 8;
		unsigned reg = __builtin_ctz(left);
		uint64_t *value = &caller->value[reg];
		// A register that still gives the CFA is not the caller's yet, wherever sp is.
		if (was_popped(sp, addr) && reg != rule->cfa_reg) {
			*value = input->regs->value[reg];
			known &= (input->regs->known & ~rule->lost) | ~(UINT32_C(1) << reg);
		} else if (usp_memory_in_slice(&at_hand, addr, sizeof(*value))) {
			memcpy(value, at_hand.slice + (addr - at_hand.slice_addr), sizeof(*value));
		} else if (!usp_memory_u64(input->memory, addr, value)) {
			return USP_STOP_NO_MEMORY;
		}
	}
	caller->known = known;
	return USP_GO_ON;
}

static enum usp_stop apply_at_cfa(const struct usp_rule *rule,
				  const struct usp_expression_input *input, uint64_t cfa,
				  struct usp_regs *caller)
{
	// The slots give the rest.
	uint32_t kept = input->arch->callee_saved & ~rule->lost;
	keep_registers(input->regs, kept & ~rule->saved, caller);
	usp_regs_set(caller, input->arch->sp_reg, cfa);
	if (rule->return_reg != USP_REG_COUNT) {
		if (!usp_regs_get_for_rule(input->regs, rule->return_reg, &caller->pc))
			return USP_STOP_BAD_FRAME;
	} else if (!usp_memory_u64(input->memory, cfa + rule->return_offset, &caller->pc)) {
		return USP_STOP_NO_MEMORY;
	}
	return rule->saved ? restore_slots(rule, input, cfa, caller) : USP_GO_ON;
}

static enum usp_stop apply_realigned(const struct usp_rule *rule,
				     const struct usp_expression_input *input,
				     struct usp_regs *caller)
{
	// What lies further off is another stack, to which the function switches.
	enum { FRAME_SIZE_MAX = 128 << 10 };
	uint64_t slot_addr, old_sp;
	if (!usp_regs_get(input->regs, rule->cfa_reg, &slot_addr))
		return USP_STOP_BAD_FRAME;
	slot_addr += rule->old_sp_offset;
	if (slot_addr - input->regs->value[input->arch->sp_reg] > FRAME_SIZE_MAX)
		return USP_STOP_BAD_FRAME;
	if (!usp_memory_u64(input->memory, slot_addr, &old_sp))
		return USP_STOP_NO_MEMORY;
	if (old_sp - slot_addr > FRAME_SIZE_MAX)
		return USP_STOP_BAD_FRAME;
	enum usp_stop stop = apply_at_cfa(rule, input, old_sp + rule->cfa_offset, caller);
	const int16_t *slot = rule->slots + __builtin_popcount(rule->saved);
	for (uint32_t left = rule->saved_inside; left; left &= left - 1) {
		uint64_t value;
		if (usp_memory_u64(input->memory, slot_addr + *slot++ * 8, &value))
			usp_regs_set(caller, __builtin_ctz(left), value);
	}
	return stop;
}

static enum usp_stop apply_offsets(const struct usp_rule *rule,
				   const struct usp_expression_input *input,
				   struct usp_regs *caller)
{
	uint64_t cfa;
	if (usp_regs_get_for_rule(input->regs, rule->cfa_reg, &cfa))
		cfa += rule->cfa_offset;
	else if (rule->frame_size)
		cfa = input->regs->value[input->arch->sp_reg] + rule->frame_size;
	else
		return USP_STOP_BAD_FRAME;
	return apply_at_cfa(rule, input, cfa, caller);
}

static enum usp_stop restore_register(const struct usp_register_rule *rule,
				      const struct usp_expression_input *input,
				      struct usp_regs *caller)
{
	uint64_t value;
	enum usp_stop stop = usp_expression_evaluate(rule->expression, input, &value);
	if (stop == USP_GO_ON && rule->is_address) {
		if (rule->reg != USP_RETURN_COLUMN &&
		    was_popped(input->regs->value[input->arch->sp_reg], value))
			return USP_GO_ON;
		if (!usp_memory_u64(input->memory, value, &value))
			stop = USP_STOP_NO_MEMORY;
	}
	if (rule->reg == USP_RETURN_COLUMN) {
		caller->pc = value;
		return stop;
	}
	if (stop == USP_GO_ON)
		usp_regs_set(caller, rule->reg, value);
	else
		caller->known &= ~(UINT32_C(1) << rule->reg);
	return rule->reg == input->arch->sp_reg ? stop : USP_GO_ON;
}

static enum usp_stop apply_expressions(const struct usp_rule_expressions *rule,
				       struct usp_expression_input input, struct usp_regs *caller)
{
	uint64_t cfa;
	enum usp_stop stop = usp_expression_evaluate(rule->cfa, &input, &cfa);
	if (stop != USP_GO_ON)
		return stop;
	input.cfa = cfa;
	keep_registers(input.regs, input.arch->callee_saved, caller);
	usp_regs_set(caller, input.arch->sp_reg, cfa);
	for (size_t i = 0; i < rule->count && stop == USP_GO_ON; i++)
		stop = restore_register(&rule->registers[i], &input, caller);
	return stop;
}

// The registers in struct rt_sigframe (Linux, arch/*/include/uapi/asm/sigcontext.h), with pc last.
static enum usp_stop apply_sigreturn(const struct usp_expression_input *input,
				     struct usp_regs *caller)
{
	enum {
		X86_CONTEXT_OFFSET = 40,
		ARM64_CONTEXT_OFFSET = 312, // After siginfo_t, ucontext's head and fault_address.
	};
	static const uint8_t x86_order[] = {
		USP_X86_R8,  USP_X86_R9,  USP_X86_R10, USP_X86_R11, USP_X86_R12, USP_X86_R13,
		USP_X86_R14, USP_X86_R15, USP_X86_RDI, USP_X86_RSI, USP_X86_RBP, USP_X86_RBX,
		USP_X86_RDX, USP_X86_RAX, USP_X86_RCX, USP_X86_RSP,
	};
	bool is_x86 = input->arch == &usp_arch_x86_64;
	size_t count = is_x86 ? USP_COUNT(x86_order) : USP_REG_COUNT;
	uint64_t words[USP_REG_COUNT + 1];
	uint64_t addr = input->regs->value[input->arch->sp_reg] +
			(is_x86 ? X86_CONTEXT_OFFSET : ARM64_CONTEXT_OFFSET);
	if (!usp_memory_read(input->memory, addr, words, (count + 1) * sizeof(*words)))
		return USP_STOP_NO_MEMORY;
	caller->known = 0;
	for (size_t i = 0; i < count; i++)
		usp_regs_set(caller, is_x86 ? x86_order[i] : i, words[i]);
	caller->pc = words[count];
	return USP_GO_ON;
}

enum usp_stop usp_rule_apply(const struct usp_rule *rule, const struct usp_expression_input *input,
			     struct usp_regs *caller)
{
	switch (rule->kind) {
	case USP_RULE_OFFSETS:
		return apply_offsets(rule, input, caller);
	case USP_RULE_REALIGNED:
		return apply_realigned(rule, input, caller);
	case USP_RULE_EXPRESSIONS:
		return apply_expressions(rule->expressions, *input, caller);
	case USP_RULE_SIGRETURN:
		return apply_sigreturn(input, caller);
	case USP_RULE_ROOT:
		return USP_STOP_ROOT;
	default:
		return USP_STOP_NO_RULE;
	}
}
