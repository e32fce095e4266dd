#include "flow.h"

#include "landmarks.h"

enum {
	PADDING_MAX = 16 // Instructions.
};

void usp_flow_graph_deinit(struct usp_flow_graph *graph)
{
	usp_decoder_deinit(&graph->decoder);
	usp_map_deinit(&graph->node_indexes);
	free(graph->nodes.items);
	free(graph->work.items);
	free(graph->calls.items);
}

const struct usp_flow_node *usp_flow_find(const struct usp_flow_graph *graph, uint64_t addr)
{
	const struct usp_map_entry *entry = usp_map_find(&graph->node_indexes, addr);
	return entry ? &graph->nodes.items[entry->number] : NULL;
}

static struct usp_instruction decode(struct usp_flow_graph *graph, struct usp_text *text,
				     uint64_t addr)
{
	struct usp_instruction instruction =
		usp_decode(&graph->decoder, text->arch, &text->memory, addr);
	if (graph->subroutines)
		usp_subroutines_describe(graph->subroutines, addr, &instruction);
	return instruction;
}

struct usp_instruction usp_flow_call_before(struct usp_flow_graph *graph, struct usp_text *text,
					    uint64_t return_pc)
{
	size_t size = text->arch == &usp_arch_x86_64 ? 5 : 4;
	struct usp_instruction call = decode(graph, text, return_pc - size);
	return call.flow == USP_FLOW_CALL && call.size == size
		       ? call
		       : (struct usp_instruction){ .flow = USP_FLOW_CALL };
}

static void reach(struct usp_flow_graph *graph, uint64_t addr, const struct usp_state *state)
{
	struct usp_flow_node *node = (struct usp_flow_node *)usp_flow_find(graph, addr);
	if (node) {
		if (!usp_state_merge(&node->state, state) || node->queued)
			return;
	} else {
		if (!graph->budget)
			return;
		graph->budget--;
		usp_map_put(&graph->node_indexes, addr)->number = graph->nodes.count;
		node = usp_vector_add(&graph->nodes);
		node->addr = addr;
		node->instruction = decode(graph, graph->text, addr);
		node->state = *state;
	}
	node->queued = true;
	*usp_vector_add(&graph->work) = node - graph->nodes.items;
}

void usp_flow_start(struct usp_flow_graph *graph, struct usp_text *text, uint64_t addr,
		    const struct usp_state *state, size_t budget)
{
	usp_map_deinit(&graph->node_indexes);
	graph->node_indexes = (struct usp_map){ 0 };
	graph->nodes.count = graph->work.count = graph->calls.count = graph->calls_done = 0;
	graph->text = text;
	graph->budget = budget;
	reach(graph, addr, state);
}

void usp_flow_start_in_frame(struct usp_flow_graph *graph, struct usp_text *text, uint64_t pc,
			     bool interrupted, size_t budget)
{
	struct usp_instruction call = { .flow = USP_FLOW_CALL };
	struct usp_state state;
	usp_state_init(&state);
	if (!interrupted && graph->subroutines)
		call = usp_flow_call_before(graph, text, pc);
	if (!interrupted)
		usp_state_step(&state, text->arch, &call);
	graph->from_entry = false;
	graph->dead_end_count = 0;
	usp_flow_start(graph, text, pc, &state, budget);
}

static bool starts_function(const struct usp_text *text, uint64_t addr)
{
	return text->starts_function && text->starts_function(text, addr);
}

static bool has_prologue(struct usp_text *text, uint64_t addr)
{
	uint8_t bytes[USP_PROLOGUE_SIZE];
	return usp_memory_read(&text->memory, addr, bytes, sizeof(bytes)) &&
	       usp_is_prologue(text->arch, addr, bytes);
}

static uint64_t skip_padding(struct usp_flow_graph *graph, struct usp_text *text, uint64_t addr)
{
	for (unsigned i = 0; i < PADDING_MAX && !starts_function(text, addr); i++) {
		const struct usp_flow_node *node =
			text == graph->text ? usp_flow_find(graph, addr) : NULL;
		struct usp_instruction next = node ? node->instruction : decode(graph, text, addr);
		if (next.flow != USP_FLOW_PADDING)
			break;
		addr += next.size;
	}
	return addr;
}

// `landing` is `addr`, or the end of the padding there. Straight after a call, a mark may be for a
// second return of setjmp.
static bool lands_on_function(struct usp_text *text, uint64_t addr, uint64_t landing)
{
	return starts_function(text, landing) || has_prologue(text, landing) ||
	       (landing != addr && usp_has_entry_mark(text, landing));
}

bool usp_flow_meets_function(struct usp_flow_graph *graph, struct usp_text *text, uint64_t addr)
{
	graph->text = NULL;
	return lands_on_function(text, addr, skip_padding(graph, text, addr));
}

// Nothing marks a call that does not return. What follows it then belongs to another function, or
// to another path of this one, which may have another sp. So other paths have the first say.
static void pass_call(struct usp_flow_graph *graph, const struct usp_flow_node *call)
{
	const struct usp_arch *arch = graph->text->arch;
	for (size_t i = 0; i < graph->dead_end_count; i++) {
		if (graph->dead_ends[i] == call->addr)
			return;
	}
	uint64_t next = call->addr + call->instruction.size;
	uint64_t landing = skip_padding(graph, graph->text, next);
	if (lands_on_function(graph->text, next, landing))
		return;
	const struct usp_flow_node *other = usp_flow_find(graph, landing);
	struct usp_value sp = call->state.regs[arch->sp_reg];
	if (other && sp.kind == USP_VALUE_INITIAL &&
	    usp_value_is_near(other->state.regs[arch->sp_reg], sp.reg) &&
	    other->state.regs[arch->sp_reg].offset != sp.offset)
		return;
	struct usp_state state = call->state;
	usp_state_step(&state, arch, &call->instruction);
	reach(graph, next, &state);
}

static bool is_tail_call(struct usp_text *text, uint64_t target, const struct usp_state *state)
{
	unsigned sp = text->arch->sp_reg;
	if (usp_value_equal(state->regs[sp], usp_value_initial(sp, 0)))
		return starts_function(text, target);
	// Generated code may move its return address first, to pass more arguments or fewer.
	return has_prologue(text, target);
}

static void jump(struct usp_flow_graph *graph, uint64_t target, const struct usp_state *state)
{
	if (!graph->from_entry || target == graph->nodes.items[0].addr ||
	    !is_tail_call(graph->text, target, state))
		reach(graph, target, state);
}

static void run(struct usp_flow_graph *graph, uint32_t index)
{
	struct usp_flow_node *node = &graph->nodes.items[index];
	struct usp_instruction instruction = node->instruction;
	uint64_t next = node->addr + instruction.size;
	struct usp_state state = node->state;
	node->queued = false;
	usp_state_step(&state, graph->text->arch, &instruction);
	switch (instruction.flow) {
	case USP_FLOW_CALL:
		if (instruction.is_local_call)
			reach(graph, next, &state);
		else
			*usp_vector_add(&graph->calls) = index;
		break;
	case USP_FLOW_JUMP:
		jump(graph, instruction.target, &state);
		break;
	case USP_FLOW_BRANCH:
		// The last reached runs first: a loop, which may move sp, before what follows it.
		if (instruction.target >= next)
			jump(graph, instruction.target, &state);
		reach(graph, next, &state);
		if (instruction.target < next)
			jump(graph, instruction.target, &state);
		break;
	case USP_FLOW_NEXT:
	case USP_FLOW_PADDING:
	case USP_FLOW_SYSCALL:
		reach(graph, next, &state);
		break;
	default:
		break;
	}
}

const struct usp_flow_node *usp_flow_next(struct usp_flow_graph *graph)
{
	while (!graph->work.count && graph->calls_done < graph->calls.count)
		pass_call(graph, &graph->nodes.items[graph->calls.items[graph->calls_done++]]);
	if (!graph->work.count)
		return NULL;
	uint32_t index = graph->work.items[--graph->work.count];
	run(graph, index);
	return &graph->nodes.items[index];
}
