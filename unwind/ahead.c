#include "ahead.h"

enum {
	BUDGET = 4096, // Instructions.
	EPILOGUE_BUDGET = 64,
	ARM64_PLT_HEADER_SIZE = 32,
};

// The head of a PLT jumps to the dynamic linker with two more words on the stack.
static bool enters_resolver(const struct usp_module_text *text, const struct usp_flow_node *node)
{
	uint64_t start, size;
	if (node->instruction.flow != USP_FLOW_LINKED_JUMP ||
	    !usp_module_section(text->module, ".dynamic", &start, &size))
		return false;
	if (text->text.arch == &usp_arch_x86_64)
		return usp_module_section(text->module, ".got.plt", &start, &size) &&
		       node->instruction.target == start + 2 * sizeof(uint64_t);
	return usp_module_section(text->module, ".plt", &start, &size) &&
	       node->addr - start < ARM64_PLT_HEADER_SIZE;
}

// A function that aligns its stack keeps the old sp in a slot of its frame, and loads it in the
// end.
struct reload {
	uint64_t next; // The instruction after that, or 0.
	struct usp_value slot; // Its address.
	int32_t offset; // From what it holds to the new sp.
	struct usp_value regs[USP_REG_COUNT]; // Just before.
};

static bool is_in_frame(const struct usp_arch *arch, struct usp_value value,
			enum usp_value_kind kind)
{
	return value.kind == kind && (value.reg == arch->sp_reg || value.reg == arch->fp_reg);
}

static void note_reload(const struct usp_arch *arch, const struct usp_flow_node *node,
			struct reload *reload)
{
	const struct usp_effect *effect = &node->instruction.effects[0];
	if (reload->next || node->instruction.effect_count != 1 || effect->reg != arch->sp_reg ||
	    effect->base == USP_NO_REG)
		return;
	struct usp_value base = node->state.regs[effect->base];
	if (effect->kind == USP_EFFECT_LOAD && is_in_frame(arch, base, USP_VALUE_INITIAL))
		reload->slot = usp_value_plus(base, effect->offset);
	else if (effect->kind == USP_EFFECT_MOVE && is_in_frame(arch, base, USP_VALUE_LOADED))
		reload->slot = usp_value_initial(base.reg, base.offset);
	else
		return;
	reload->next = node->addr + node->instruction.size;
	reload->offset = effect->kind == USP_EFFECT_MOVE ? effect->offset : 0;
	memcpy(reload->regs, node->state.regs, sizeof(reload->regs));
}

// Then the slot does not hold its value yet.
static bool is_stored_on_the_way(const struct usp_flow_graph *graph, struct usp_value slot)
{
	usp_vector_each (node, &graph->nodes) {
		const struct usp_effect *effect = &node->instruction.effects[0];
		if (node->instruction.effect_count && effect->kind == USP_EFFECT_STORE &&
		    usp_value_equal(usp_value_plus(node->state.regs[effect->base], effect->offset),
				    slot))
			return true;
	}
	return false;
}

// What becomes of the callee-saved registers that the rest of the epilogue leaves alone.
static void add_earlier_changes(const struct usp_arch *arch, const struct reload *reload,
				struct usp_rule *rule)
{
	for (uint32_t left = arch->callee_saved & ~rule->saved & ~rule->lost; left;
	     left &= left - 1) {
		unsigned reg = __builtin_ctz(left);
		struct usp_value value = reload->regs[reg];
		if (!usp_value_equal(value, usp_value_initial(reg, 0)))
			rule->lost |= UINT32_C(1) << reg;
		if (value.kind == USP_VALUE_LOADED && value.reg == reload->slot.reg)
			usp_rule_add_inner_slot(rule, reg,
						(int64_t)value.offset - reload->slot.offset);
	}
}

static bool rule_through_reload(struct usp_flow_graph *graph, struct usp_text *text,
				const struct reload *reload, struct usp_rule *ret)
{
	const struct usp_flow_node *node;
	if (!reload->next || text->arch != &usp_arch_x86_64 ||
	    reload->slot.kind != USP_VALUE_INITIAL || is_stored_on_the_way(graph, reload->slot))
		return false;
	usp_flow_start_in_frame(graph, text, reload->next, true, EPILOGUE_BUDGET);
	while ((node = usp_flow_next(graph)) && !usp_flow_node_leaves(node))
		continue;
	if (!node || node->state.has_called ||
	    !usp_rule_until_return(text->arch, &node->state, ret) ||
	    ret->cfa_reg != text->arch->sp_reg)
		return false;
	ret->kind = USP_RULE_REALIGNED;
	ret->cfa_reg = reload->slot.reg;
	ret->old_sp_offset = reload->slot.offset;
	ret->cfa_offset = (int32_t)((uint32_t)ret->cfa_offset + reload->offset);
	add_earlier_changes(text->arch, reload, ret);
	return true;
}

static bool find_return(struct usp_flow_graph *graph, struct usp_module_text *text, uint64_t pc,
			bool interrupted, struct usp_rule *ret)
{
	const struct usp_arch *arch = text->text.arch;
	struct usp_rule tail_call = { .kind = USP_RULE_NONE }, rule;
	struct reload reload = { 0 };
	usp_flow_start_in_frame(graph, &text->text, pc, interrupted, BUDGET);
	for (const struct usp_flow_node *node; (node = usp_flow_next(graph));) {
		bool is_by_register = node->instruction.flow == USP_FLOW_RETURN_BY;
		if (usp_flow_node_leaves(node) || is_by_register) {
			struct usp_state state = node->state;
			if (is_by_register)
				state.regs[arch->link_reg] = state.regs[node->instruction.target];
			if (enters_resolver(text, node))
				state.regs[arch->sp_reg].offset += 2 * sizeof(uint64_t);
			if (usp_rule_until_return(arch, &state, ret))
				return true;
		} else if (node->instruction.flow == USP_FLOW_COMPUTED_JUMP &&
			   usp_rule_until_return(arch, &node->state, &rule) && rule.saved) {
			tail_call = rule; // No switch restores the caller's registers first.
		}
		note_reload(arch, node, &reload);
	}
	*ret = tail_call;
	return ret->kind != USP_RULE_NONE || rule_through_reload(graph, &text->text, &reload, ret);
}

bool usp_infer_ahead(struct usp_flow_graph *graph, struct usp_module_text *text, uint64_t pc,
		     bool interrupted, struct usp_rule *ret)
{
	if (!interrupted && usp_flow_meets_function(graph, &text->text, pc))
		return false;
	if (find_return(graph, text, pc, interrupted, ret))
		return true;
	// Only now, since a compiler's calls keep to the ABI and their targets need not be read.
	USP_CLEANUP(usp_subroutines_deinit)
	struct usp_subroutines subroutines = { .decoder = &graph->decoder,
					       .arch = text->text.arch,
					       .code = &text->text.memory };
	graph->subroutines = &subroutines;
	bool found = find_return(graph, text, pc, interrupted, ret);
	graph->subroutines = NULL;
	return found;
}
