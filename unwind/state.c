#include "state.h"

enum {
	WORD = 8,
	OFFSET_MAX = 1 << 30,
};

static const struct usp_value unknown;

void usp_state_init(struct usp_state *state)
{
	*state = (struct usp_state){ 0 };
	for (unsigned reg = 0; reg < USP_REG_COUNT; reg++)
		state->regs[reg] = usp_value_initial(reg, 0);
}

struct usp_value usp_value_plus(struct usp_value value, int64_t offset)
{
	if (!offset)
		return value;
	offset += value.offset;
	if (value.kind == USP_VALUE_UNKNOWN || value.kind == USP_VALUE_LOADED ||
	    offset > OFFSET_MAX || offset < -OFFSET_MAX)
		return unknown;
	value.offset = offset;
	return value;
}

static const struct usp_slot *find_slot(const struct usp_state *state, struct usp_value addr)
{
	for (size_t i = 0; i < state->slot_count; i++) {
		if (usp_value_equal(state->slots[i].addr, addr))
			return &state->slots[i];
	}
	return NULL;
}

static struct usp_value load(const struct usp_state *state, struct usp_value addr)
{
	if (addr.kind != USP_VALUE_INITIAL)
		return unknown;
	const struct usp_slot *slot = find_slot(state, addr);
	return slot ? slot->value : (struct usp_value){ USP_VALUE_LOADED, addr.reg, addr.offset };
}

static void remove_slot(struct usp_state *state, size_t index)
{
	memmove(&state->slots[index], &state->slots[index + 1],
		(--state->slot_count - index) * sizeof(*state->slots));
}

static bool is_callers(const struct usp_arch *arch, unsigned reg)
{
	return reg < USP_REG_COUNT && (arch->callee_saved >> reg & 1 || reg == arch->link_reg);
}

static void store(struct usp_state *state, const struct usp_arch *arch, struct usp_value addr,
		  unsigned reg)
{
	if (addr.kind != USP_VALUE_INITIAL ||
	    (addr.reg != arch->sp_reg && addr.reg != arch->fp_reg))
		return;
	const struct usp_slot *slot = find_slot(state, addr);
	if (slot)
		remove_slot(state, slot - state->slots);
	if (reg == USP_NO_REG || state->slot_count == USP_STATE_SLOT_MAX)
		return;
	// After a tail call, the next function saves again what this one has restored.
	struct usp_value value = state->regs[reg];
	if (value.kind == USP_VALUE_LOADED ? is_callers(arch, reg)
					   : value.kind == USP_VALUE_INITIAL && !value.offset &&
						     is_callers(arch, value.reg))
		state->slots[state->slot_count++] = (struct usp_slot){ addr, value };
}

static void forget_popped_slots(struct usp_state *state, struct usp_value sp)
{
	for (size_t i = state->slot_count; i--;) {
		if (usp_value_is_near(state->slots[i].addr, sp.reg) &&
		    state->slots[i].addr.offset < sp.offset)
			remove_slot(state, i);
	}
}

static void apply_effect(struct usp_state *state, const struct usp_arch *arch,
			 const struct usp_effect *effect)
{
	static const struct usp_value zero = { .kind = USP_VALUE_CONSTANT };
	struct usp_value *regs = state->regs;
	struct usp_value sum = usp_value_plus(
		effect->base == USP_NO_REG ? zero : regs[effect->base], effect->offset);
	switch (effect->kind) {
	case USP_EFFECT_MOVE:
		regs[effect->reg] = sum;
		break;
	case USP_EFFECT_LOAD:
		regs[effect->reg] = load(state, sum);
		break;
	case USP_EFFECT_STORE:
		store(state, arch, sum, effect->reg);
		break;
	default: {
		struct usp_value other = regs[effect->other];
		int64_t step = effect->kind == USP_EFFECT_ADD ? other.offset : -other.offset;
		regs[effect->reg] =
			other.kind == USP_VALUE_CONSTANT ? usp_value_plus(sum, step) : unknown;
	}
	}
}

static void note_call(struct usp_state *state, struct usp_value sp)
{
	if (!state->has_called || !usp_value_is_near(sp, state->sp_at_call.reg) ||
	    sp.offset > state->sp_at_call.offset)
		state->sp_at_call = sp;
	state->has_called = true;
}

void usp_state_step(struct usp_state *state, const struct usp_arch *arch,
		    const struct usp_instruction *instruction)
{
	uint32_t clobbered = instruction->clobbered;
	const struct usp_value *sp = &state->regs[arch->sp_reg], old_sp = *sp;
	for (size_t i = 0; i < instruction->effect_count; i++)
		apply_effect(state, arch, &instruction->effects[i]);
	if (sp->kind == USP_VALUE_INITIAL && sp->offset > old_sp.offset)
		forget_popped_slots(state, *sp);
	state->has_risen |= usp_value_is_near(*sp, arch->sp_reg) && sp->offset > 0;
	if (instruction->flow == USP_FLOW_CALL && !instruction->is_local_call) {
		clobbered = ~(arch->callee_saved | UINT32_C(1) << arch->sp_reg);
		note_call(state, *sp);
	}
	for (; clobbered; clobbered &= clobbered - 1)
		state->regs[__builtin_ctz(clobbered)] = unknown;
}

bool usp_state_merge(struct usp_state *state, const struct usp_state *other)
{
	bool changed = other->has_risen && !state->has_risen;
	state->has_risen |= other->has_risen;
	for (unsigned reg = 0; reg < USP_REG_COUNT; reg++) {
		if (state->regs[reg].kind != USP_VALUE_UNKNOWN &&
		    !usp_value_equal(state->regs[reg], other->regs[reg])) {
			state->regs[reg] = unknown;
			changed = true;
		}
	}
	for (size_t i = state->slot_count; i--;) {
		const struct usp_slot *slot = find_slot(other, state->slots[i].addr);
		if (!slot || !usp_value_equal(slot->value, state->slots[i].value)) {
			remove_slot(state, i);
			changed = true;
		}
	}
	return changed;
}

static bool pushes_return_address(const struct usp_arch *arch)
{
	return arch->link_reg == USP_REG_COUNT;
}

static struct usp_rule inferred_rule(void)
{
	return (struct usp_rule){
		.kind = USP_RULE_OFFSETS,
		.flags = USP_RULE_INFERRED,
		.return_reg = USP_REG_COUNT,
	};
}

// Where the function first saved a register, as an offset from its first sp.
static bool saved_at(const struct usp_arch *arch, const struct usp_state *state, unsigned reg,
		     int32_t *offset_ret)
{
	for (size_t i = 0; i < state->slot_count; i++) {
		if (usp_value_is_near(state->slots[i].value, reg) &&
		    state->slots[i].addr.reg == arch->sp_reg) {
			*offset_ret = state->slots[i].addr.offset;
			return true;
		}
	}
	return false;
}

static bool has_frame_record(const struct usp_arch *arch, const struct usp_state *state)
{
	int32_t record;
	return saved_at(arch, state, arch->fp_reg, &record) &&
	       usp_value_equal(state->regs[arch->fp_reg], usp_value_initial(arch->sp_reg, record));
}

// The register from which to measure the frame. A frame pointer does not depend on alloca, nor on
// a callee that pops its arguments.
static unsigned choose_cfa_register(const struct usp_arch *arch, const struct usp_state *state)
{
	if (has_frame_record(arch, state))
		return arch->fp_reg;
	if (usp_value_is_near(state->regs[arch->sp_reg], arch->sp_reg))
		return arch->sp_reg;
	for (unsigned reg = USP_REG_COUNT; reg--;) {
		if (usp_value_is_near(state->regs[reg], arch->sp_reg))
			return reg;
	}
	return USP_NO_REG;
}

bool usp_rule_since_entry(const struct usp_arch *arch, const struct usp_state *state,
			  struct usp_rule *ret)
{
	int32_t cfa = pushes_return_address(arch) ? WORD : 0, offset = 0;
	struct usp_value sp = state->regs[arch->sp_reg];
	*ret = inferred_rule();
	ret->cfa_reg = choose_cfa_register(arch, state);
	if (ret->cfa_reg == USP_NO_REG)
		return false;
	// The return address has been taken from its place. Only a frame record tells the new one.
	if (state->has_risen && pushes_return_address(arch)) {
		*ret = usp_frame_record_rule(arch);
		return has_frame_record(arch, state);
	}
	ret->cfa_offset = cfa - state->regs[ret->cfa_reg].offset;
	if (usp_value_is_near(sp, arch->sp_reg)) {
		if (sp.offset > 0)
			return false;
		ret->frame_size = cfa - sp.offset;
	}
	if (!pushes_return_address(arch)) {
		if (usp_value_equal(state->regs[arch->link_reg],
				    usp_value_initial(arch->link_reg, 0)))
			ret->return_reg = arch->link_reg;
		else if (!saved_at(arch, state, arch->link_reg, &offset))
			return false;
	}
	ret->return_offset = offset - cfa;
	for (uint32_t left = arch->callee_saved; left; left &= left - 1) {
		unsigned reg = __builtin_ctz(left);
		if (!usp_value_equal(state->regs[reg], usp_value_initial(reg, 0)) &&
		    !(saved_at(arch, state, reg, &offset) &&
		      usp_rule_add_slot(ret, reg, offset - cfa)))
			ret->lost |= UINT32_C(1) << reg;
	}
	return true;
}

static bool is_loaded_near(struct usp_value value, unsigned reg)
{
	return value.kind == USP_VALUE_LOADED && value.reg == reg;
}

// `regs` are the caller's, in terms of those where the analysis began.
static bool rule_from_values(const struct usp_arch *arch, struct usp_value cfa,
			     struct usp_value return_address, const struct usp_value *regs,
			     struct usp_rule *ret)
{
	*ret = inferred_rule();
	if (cfa.kind != USP_VALUE_INITIAL)
		return false;
	ret->cfa_reg = cfa.reg;
	ret->cfa_offset = cfa.offset;
	if (is_loaded_near(return_address, cfa.reg))
		ret->return_offset = return_address.offset - cfa.offset;
	else if (return_address.kind == USP_VALUE_INITIAL && !return_address.offset)
		ret->return_reg = return_address.reg;
	else
		return false;
	for (uint32_t left = arch->callee_saved; left; left &= left - 1) {
		unsigned reg = __builtin_ctz(left);
		if (!usp_value_equal(regs[reg], usp_value_initial(reg, 0)) &&
		    !(is_loaded_near(regs[reg], cfa.reg) &&
		      usp_rule_add_slot(ret, reg, (int64_t)regs[reg].offset - cfa.offset)))
			ret->lost |= UINT32_C(1) << reg;
	}
	return true;
}

bool usp_rule_until_return(const struct usp_arch *arch, const struct usp_state *state,
			   struct usp_rule *ret)
{
	struct usp_value sp = state->regs[arch->sp_reg];
	// A function that calls gives back some stack before it returns. If this one gave none, a
	// call did not return, and the code after it is another function's.
	if (state->has_called && usp_value_is_near(sp, state->sp_at_call.reg) &&
	    state->sp_at_call.kind == USP_VALUE_INITIAL && sp.offset <= state->sp_at_call.offset)
		return false;
	if (usp_value_is_near(sp, arch->sp_reg) && sp.offset < 0)
		return false;
	if (pushes_return_address(arch))
		return rule_from_values(arch, usp_value_plus(sp, WORD), load(state, sp),
					state->regs, ret);
	return rule_from_values(arch, sp, state->regs[arch->link_reg], state->regs, ret);
}

bool usp_rule_until_record(const struct usp_arch *arch, const struct usp_state *state,
			   struct usp_rule *ret)
{
	struct usp_value record = state->regs[arch->fp_reg], regs[USP_REG_COUNT] = { 0 };
	struct usp_value cfa = usp_value_plus(record, 2 * WORD);
	if (state->has_called || !usp_value_is_near(record, arch->sp_reg))
		return false;
	regs[arch->fp_reg] = load(state, record);
	if (!pushes_return_address(arch) && cfa.offset < 0)
		cfa.offset = 0;
	if (!rule_from_values(arch, cfa, load(state, usp_value_plus(record, WORD)), regs, ret))
		return false;
	ret->flags |= usp_frame_record_rule(arch).flags;
	return true;
}
