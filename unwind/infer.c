// The way from a function's start gives all its frames at once, so it is tried before the way
// ahead.
#include "infer.h"

#include "ahead.h"
#include "base/sort.h"
#include "landmarks.h"

enum {
	FUNCTION_BUDGET = 8192, // Instructions.
	ROOT_BUDGET = 96,
	STARTS_TO_TRY = 3,
	FUNCTION_SIZE_MAX = 64 << 10,
	FUNCTION_ALIGNMENT = 16,
	PROLOGUE_BLOCK_SIZE = 256,
	ROOT_SIZE_MAX = 256,
};

static size_t read_block(struct usp_memory *memory, uint64_t addr, void *buffer, size_t size)
{
	enum { LOOK_BACK = 512 };
	struct usp_module_text *text =
		USP_CONTAINER_OF(memory, struct usp_module_text, text.memory);
	memory->slice_addr = addr - LOOK_BACK;
	memory->slice_size =
		usp_module_read(text->module, memory->slice_addr, text->block, sizeof(text->block));
	if (!usp_memory_in_slice(memory, addr, size))
		return usp_module_read(text->module, addr, buffer, size);
	memcpy(buffer, text->block + LOOK_BACK, size);
	return size;
}

static bool starts_function(const struct usp_text *base, uint64_t addr)
{
	const struct usp_module_text *text = USP_CONTAINER_OF(base, struct usp_module_text, text);
	const struct usp_fde *fde = usp_fde_index_find(text->fdes, addr);
	if (fde || !text->entries)
		return fde && fde->start == addr;
	size_t rank = usp_vector_count_up_to(&text->entries->starts, addr);
	return rank && text->entries->starts.items[rank - 1] == addr;
}

void usp_module_text_init(struct usp_module_text *text, const struct usp_module *module,
			  const struct usp_fde_index *fdes)
{
	text->text = (struct usp_text){
		.arch = usp_arch_for_machine(module->machine),
		.memory = { .read = read_block, .slice = text->block },
		.starts_function = starts_function,
	};
	text->module = module;
	text->fdes = fdes;
	text->entries = NULL;
}

static struct usp_value sp_of(const struct usp_flow_graph *graph, const struct usp_flow_node *node)
{
	return node->state.regs[graph->text->arch->sp_reg];
}

static void explore(struct usp_flow_graph *graph, struct usp_text *text, uint64_t start,
		    size_t budget)
{
	struct usp_state state;
	usp_state_init(&state);
	graph->from_entry = true;
	usp_flow_start(graph, text, start, &state, budget);
	while (usp_flow_next(graph))
		continue;
}

// A way out of the function on which sp is not what it was at the start.
static const struct usp_flow_node *find_unbalanced_exit(const struct usp_flow_graph *graph)
{
	for (size_t i = 0; i < graph->nodes.count; i++) {
		const struct usp_flow_node *node = &graph->nodes.items[i];
		struct usp_value sp = sp_of(graph, node);
		if (usp_flow_node_leaves(node) && sp.kind == USP_VALUE_INITIAL &&
		    (sp.reg != graph->text->arch->sp_reg || sp.offset))
			return node;
	}
	return NULL;
}

// If a call does not return, the analysis runs on into the next function. That one returns with
// the sp that it got, which is the sp at the call.
static bool blame_call(struct usp_flow_graph *graph, const struct usp_flow_node *way_out)
{
	uint64_t blamed = 0;
	usp_vector_each (node, &graph->nodes) {
		if (node->instruction.flow == USP_FLOW_CALL && node->addr < way_out->addr &&
		    usp_value_equal(sp_of(graph, node), sp_of(graph, way_out)))
			blamed = USP_MAX(blamed, node->addr);
	}
	if (!blamed || graph->dead_end_count == USP_DEAD_ENDS_MAX)
		return false;
	graph->dead_ends[graph->dead_end_count++] = blamed;
	return true;
}

// With no return to prove it, a start is false if calls are made with no frame to align the stack.
static bool is_fragment(const struct usp_flow_graph *graph)
{
	struct usp_value first_sp = usp_value_initial(graph->text->arch->sp_reg, 0);
	bool calls_without_frame = false;
	usp_vector_each (node, &graph->nodes) {
		if (usp_flow_node_leaves(node))
			return false;
		calls_without_frame |= node->instruction.flow == USP_FLOW_CALL &&
				       usp_value_equal(sp_of(graph, node), first_sp);
	}
	return calls_without_frame;
}

// True if the function gives back all the stack that it takes, as it must if `start` is its start.
static bool explore_function(struct usp_flow_graph *graph, struct usp_text *text, uint64_t start)
{
	graph->dead_end_count = 0;
	for (;;) {
		explore(graph, text, start, FUNCTION_BUDGET);
		const struct usp_flow_node *way_out = find_unbalanced_exit(graph);
		if (!way_out || !blame_call(graph, way_out))
			return !way_out && !is_fragment(graph);
	}
}

// Such a way out would not show that the analysis had run on into the next function.
static bool leaves_with_unknown_sp(const struct usp_flow_graph *graph)
{
	usp_vector_each (node, &graph->nodes) {
		if (usp_flow_node_leaves(node) && sp_of(graph, node).kind != USP_VALUE_INITIAL)
			return true;
	}
	return false;
}

struct function {
	uint64_t start, limit; // Code that is reached outside these may be another function's.
	bool is_balanced, doubts_calls;
	bool needs_balance; // Nothing else speaks for its start.
};

static bool rule_at_node(struct usp_flow_graph *graph, const struct function *function,
			 const struct usp_flow_node *node, bool after, struct usp_rule *ret)
{
	const struct usp_arch *arch = graph->text->arch;
	struct usp_state state = node->state;
	if (after)
		usp_state_step(&state, arch, &node->instruction);
	bool knows_sp =
		function->is_balanced && !(function->doubts_calls && node->state.has_called);
	// Some generated code pops its arguments, but a frame record is still sound.
	if (!usp_rule_since_entry(arch, &state, ret) || (!knows_sp && ret->cfa_reg != arch->fp_reg))
		return false;
	if (!function->is_balanced || !graph->budget)
		ret->frame_size = 0;
	if (node->addr >= function->start && node->addr < function->limit)
		ret->function = function->start;
	ret->flags |= USP_RULE_FROM_ENTRY;
	return true;
}

// Gives every rule that follows from a start, but only if that of `pc` is among them.
static bool infer_from(struct usp_flow_graph *graph, struct usp_text *text,
		       struct function function, uint64_t pc, bool interrupted,
		       const struct usp_rule_sink *sink)
{
	struct usp_rule rule;
	bool found = false;
	function.is_balanced = explore_function(graph, text, function.start);
	function.doubts_calls = leaves_with_unknown_sp(graph);
	if (function.needs_balance && !function.is_balanced)
		return false;
	usp_vector_each (node, &graph->nodes) {
		if (usp_flow_node_has_frame(node, pc, interrupted))
			found = rule_at_node(graph, &function, node, !interrupted, &rule);
	}
	if (!found)
		return false;
	usp_vector_each (node, &graph->nodes) {
		if (rule_at_node(graph, &function, node, false, &rule))
			sink->put(sink->context, node->addr, true, &rule);
		if (node->instruction.flow == USP_FLOW_CALL &&
		    rule_at_node(graph, &function, node, true, &rule))
			sink->put(sink->context, node->addr + node->instruction.size, false, &rule);
	}
	return true;
}

// The last aligned one in (floor, addr], or 0.
static uint64_t find_prologue(struct usp_text *text, uint64_t floor, uint64_t addr)
{
	uint8_t block[PROLOGUE_BLOCK_SIZE];
	uint64_t end = (addr | (FUNCTION_ALIGNMENT - 1)) + 1;
	for (; end > floor && end > sizeof(block) && end + FUNCTION_SIZE_MAX > addr;
	     end -= sizeof(block)) {
		uint64_t base = end - sizeof(block);
		if (!usp_memory_read(&text->memory, base, block, sizeof(block)))
			return 0;
		for (uint64_t at = end - FUNCTION_ALIGNMENT; at >= base && at > floor;
		     at -= FUNCTION_ALIGNMENT) {
			if (usp_is_prologue(text->arch, at, block + (at - base)))
				return at;
		}
	}
	return 0;
}

static bool infer_from_start(struct usp_flow_graph *graph, struct usp_module_text *text,
			     uint64_t pc, bool interrupted, const struct usp_rule_sink *sink)
{
	uint64_t addr = pc - !interrupted;
	const struct usp_fde *fde = usp_fde_index_find(text->fdes, addr);
	if (fde) {
		struct function function = { .start = fde->start, .limit = fde->start + fde->size };
		return infer_from(graph, &text->text, function, pc, interrupted, sink);
	}
	const uint64_t *starts = text->entries->starts.items;
	size_t rank = usp_vector_count_up_to(&text->entries->starts, addr);
	uint64_t limit = rank < text->entries->starts.count ? starts[rank] : UINT64_MAX;
	struct function unlisted = {
		.start = find_prologue(&text->text, rank ? starts[rank - 1] : 0, addr),
		.limit = limit,
		.needs_balance = true,
	};
	if (unlisted.start && infer_from(graph, &text->text, unlisted, pc, interrupted, sink))
		return true;
	for (unsigned i = 0;
	     i < STARTS_TO_TRY && rank && addr - starts[rank - 1] < FUNCTION_SIZE_MAX; i++) {
		struct function function = { .start = starts[--rank], .limit = limit };
		if (function.start != text->module->entry_elf_vaddr &&
		    infer_from(graph, &text->text, function, pc, interrupted, sink))
			return true;
		limit = function.start;
	}
	return false;
}

// Old linkers give libraries an entry too, at whatever function comes first. A real one never
// returns.
static bool in_entry_code(struct usp_flow_graph *graph, struct usp_module_text *text, uint64_t addr)
{
	uint64_t entry = text->module->entry_elf_vaddr;
	bool reached = false;
	if (!entry || addr - entry >= ROOT_SIZE_MAX)
		return false;
	graph->dead_end_count = 0;
	explore(graph, &text->text, entry, ROOT_BUDGET);
	usp_vector_each (node, &graph->nodes) {
		if (node->instruction.flow == USP_FLOW_RETURN &&
		    usp_value_equal(sp_of(graph, node),
				    usp_value_initial(text->text.arch->sp_reg, 0)))
			return false;
		reached |= addr - node->addr < node->instruction.size;
	}
	return reached;
}

static bool find_landmark(struct usp_flow_graph *graph, struct usp_module_text *text, uint64_t pc,
			  bool interrupted, struct usp_rule *ret)
{
	const struct usp_fde *fde = usp_fde_index_find(text->fdes, pc - !interrupted);
	*ret = (struct usp_rule){ .function = text->module->entry_elf_vaddr,
				  .kind = USP_RULE_ROOT };
	if ((fde && usp_starts_context(&text->text, fde->start)) ||
	    in_entry_code(graph, text, pc - !interrupted) ||
	    usp_landmark_rule(&graph->decoder, &text->text, pc, interrupted, ret))
		return true;
	if (!interrupted || !usp_follows_clone(&text->text, pc) ||
	    !usp_infer_ahead(graph, text, pc, interrupted, ret))
		return false;
	ret->flags |= USP_RULE_AFTER_CLONE;
	return true;
}

void usp_infer(struct usp_flow_graph *graph, struct usp_module_text *text, uint64_t pc,
	       bool interrupted, const struct usp_rule_sink *sink)
{
	struct usp_rule rule;
	if (find_landmark(graph, text, pc, interrupted, &rule) ||
	    (!infer_from_start(graph, text, pc, interrupted, sink) &&
	     usp_infer_ahead(graph, text, pc, interrupted, &rule)))
		sink->put(sink->context, pc, interrupted, &rule);
}
