// The facts are from libgcc's unwind-dw2.c: struct _Unwind_Context and uw_install_context.
#include "throw.h"

enum {
	WORD = 8,
	FRAME_WORDS_MAX = 256,
	BUDGET = 128, // Instructions.
	// In a context, after a pointer to the slot of each register by its DWARF number.
	CONTEXT_RETURN_SLOT = 16,
	CONTEXT_UNUSED = 17,
	CONTEXT_SP = 18,
	CONTEXT_PC = 19,
};

void usp_throw_adjust_rule(const struct usp_arch *arch, uint32_t saved, struct usp_rule *rule)
{
	// Only __builtin_eh_return makes a function save x0 to x3, but no other argument.
	if (arch == &usp_arch_arm64) {
		rule->flags |= (uint8_t)saved == 0xf ? USP_RULE_THROWS : 0;
		return;
	}
	// Likewise rax and rdx.
	uint32_t telling = usp_arch_x86_64.callee_saved | 1 << USP_X86_RAX | 1 << USP_X86_RDX;
	if ((uint16_t)(saved | 1 << USP_X86_RBP) != telling)
		return;
	if (rule->cfa_reg == USP_X86_RBP) {
		rule->flags |= USP_RULE_THROWS;
	} else if (!(rule->saved >> USP_X86_RBP & 1)) {
		// In its last instructions the registers are the handler's already, though the CFI
		// still gives them slots. No call comes before the handler's address.
		rule->flags |= USP_RULE_SIGNAL;
		rule->saved = 0;
	}
}

// On arm64 it is a return that has moved sp by a variable amount.
static bool jumps_to_handler(const struct usp_arch *arch, const struct usp_flow_node *node)
{
	enum usp_flow flow = node->instruction.flow;
	return flow == USP_FLOW_COMPUTED_JUMP || flow == USP_FLOW_RETURN_BY ||
	       (arch == &usp_arch_arm64 && flow == USP_FLOW_RETURN &&
		node->state.regs[arch->sp_reg].kind == USP_VALUE_UNKNOWN);
}

// Only one call, of a hook for debuggers, lies between the one that writes and the jump.
void usp_throw_settle_rule(struct usp_flow_graph *graph, struct usp_text *text, uint64_t pc,
			   bool interrupted, struct usp_rule *rule)
{
	usp_flow_start_in_frame(graph, text, pc, interrupted, BUDGET);
	for (const struct usp_flow_node *node;
	     (node = usp_flow_next(graph)) && graph->calls_done <= 1;) {
		if (jumps_to_handler(text->arch, node))
			*rule = (struct usp_rule){ .function = rule->function,
						   .kind = USP_RULE_HANDLER,
						   .flags = USP_RULE_SIGNAL };
	}
}

static bool is_pointer(uint64_t word)
{
	return (int64_t)word > 0 && word % WORD == 0;
}

// Its variables hold two contexts: its caller's, and the handler's, which may be the same.
static const uint64_t *find_handler(const uint64_t *words, size_t count, uint64_t cfa)
{
	const uint64_t *found = NULL;
	for (size_t i = 0; i + CONTEXT_PC < count; i++) {
		const uint64_t *context = words + i;
		uint64_t sp = context[CONTEXT_SP];
		if (is_pointer(sp) && sp == context[CONTEXT_RETURN_SLOT] + WORD &&
		    !context[CONTEXT_UNUSED] && is_pointer(context[USP_X86_RAX]) &&
		    is_pointer(context[USP_X86_RDX]) && (!found || sp != cfa))
			found = context;
	}
	return found;
}

enum usp_stop usp_throw_step(const struct usp_expression_input *input, struct usp_regs *caller)
{
	uint64_t words[FRAME_WORDS_MAX] = { 0 }, fp, value;
	if (input->arch != &usp_arch_x86_64 || !usp_regs_get(input->regs, USP_X86_RBP, &fp))
		return USP_STOP_BAD_FRAME;
	size_t count = USP_MIN((fp - input->regs->value[USP_X86_RSP]) / WORD, FRAME_WORDS_MAX);
	if (!usp_memory_read(input->memory, fp - count * WORD, words, count * WORD))
		return USP_STOP_NO_MEMORY;
	const uint64_t *context = find_handler(words, count, fp + 2 * WORD);
	if (!context)
		return USP_STOP_BAD_FRAME;
	caller->known = 0;
	caller->pc = context[CONTEXT_PC];
	usp_regs_set(caller, USP_X86_RSP, context[CONTEXT_SP]);
	for (uint32_t left = input->arch->callee_saved; left; left &= left - 1) {
		unsigned reg = __builtin_ctz(left);
		if (context[reg] && usp_memory_u64(input->memory, context[reg], &value))
			usp_regs_set(caller, reg, value);
	}
	return USP_GO_ON;
}
