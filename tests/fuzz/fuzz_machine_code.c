// Analyses any bytes as code of either architecture, and applies the rules that come of it.
#include "../../unwind/landmarks.h"
#include "fuzz.h"

enum { START = 0x1000, BUDGET = 200 };

static void apply(const struct usp_rule *rule, struct usp_text *text, struct usp_memory *memory)
{
	struct usp_regs regs = { .known = UINT32_MAX }, caller;
	struct usp_expression_input input = { .arch = text->arch, .regs = &regs, .memory = memory };
	usp_rule_apply(rule, &input, &caller);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static struct usp_flow_graph graphs[2];
	struct usp_flow_graph *graph = &graphs[size % 2];
	struct fuzz_memory stack = fuzz_memory_of(data, size);
	struct usp_text text = {
		.arch = size % 2 ? &usp_arch_x86_64 : &usp_arch_arm64,
		.memory = { .slice_addr = START, .slice = data, .slice_size = size },
	};
	struct usp_state state;
	struct usp_rule rule;
	usp_state_init(&state);
	usp_flow_start(graph, &text, START, &state, BUDGET);
	for (const struct usp_flow_node *node; (node = usp_flow_next(graph));) {
		if (usp_rule_since_entry(text.arch, &node->state, &rule))
			apply(&rule, &text, &stack.memory);
		if (usp_rule_until_return(text.arch, &node->state, &rule))
			apply(&rule, &text, &stack.memory);
		if (usp_rule_until_record(text.arch, &node->state, &rule))
			apply(&rule, &text, &stack.memory);
		usp_follows_call(&text, node->addr);
	}
	return 0;
}
