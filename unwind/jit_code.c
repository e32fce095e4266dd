#include "jit_code.h"

#include "base/hash.h"
#include "base/memo.h"
#include "landmarks.h"

enum {
	FINDING_SLOTS = 16 << 10,
	WINDOW_BEFORE = 64,
	WINDOW_SIZE = 320,
	FUNCTION_SIZE_MAX = 64 << 10,
	// Instructions, at under a microsecond each.
	NEAR_BUDGET = 40,
	FAR_BUDGET = 1024,
	HOLD_BUDGET = 1024,
	WALK_BUDGET = 64 << 10,
	// Where nearly all stacks stay truncated anyway, holds spend only so much on average.
	EARNED_PER_WALK = 16,
	EARNED_BY_WHOLE_WALK = 4 << 10,
	MAX_DEBT = 16 << 10,
};

enum question { ASK_NEAR, ASK_FAR, ASK_PROLOGUE, ASK_SURVEY, QUESTION_COUNT };

static const struct usp_jit_finding nothing = { .rule.kind = USP_RULE_NONE };

union finding_words {
	struct usp_jit_finding finding;
	uint64_t words[sizeof(struct usp_jit_finding) / sizeof(uint64_t)];
};

// By a hash of the code around the pc, since a JIT reuses addresses.
static struct usp_memo findings = { .slot_count = FINDING_SLOTS,
				    .word_count = sizeof(union finding_words) / sizeof(uint64_t) };

struct live_text {
	struct usp_text text;
	const struct usp_unwind_request *request;
};

static size_t read_code(struct usp_memory *memory, uint64_t addr, void *buffer, size_t size)
{
	const struct usp_unwind_request *request =
		USP_CONTAINER_OF(memory, struct live_text, text.memory)->request;
	const struct usp_mapping *mapping = usp_space_find(request->space, addr);
	if (!mapping)
		return 0;
	// Code that is on a thread's stack stays as it is, so this read cannot come too late.
	unsigned late_reads = request->memory->late_reads;
	size = usp_memory_read_some(request->memory, addr, buffer,
				    USP_MIN(size, mapping->end - addr));
	request->memory->late_reads = late_reads;
	return size;
}

static struct live_text text_of(const struct usp_unwind_request *request)
{
	return (struct live_text){ { .arch = request->arch, .memory.read = read_code }, request };
}

bool usp_jit_follows_call(const struct usp_jit_reader *reader, uint64_t addr)
{
	struct live_text live = text_of(reader->request);
	return usp_follows_call(&live.text, addr);
}

static bool sets_frame_pointer(const struct usp_arch *arch, const struct usp_flow_node *node)
{
	for (size_t i = 0; i < node->instruction.effect_count; i++) {
		const struct usp_effect *effect = &node->instruction.effects[i];
		if (effect->kind == USP_EFFECT_MOVE && effect->reg == arch->fp_reg &&
		    effect->base == arch->sp_reg)
			return true;
	}
	return false;
}

static bool uses_frame_pointer(const struct usp_arch *arch, const struct usp_flow_node *node)
{
	if (!usp_value_equal(node->state.regs[arch->fp_reg], usp_value_initial(arch->fp_reg, 0)))
		return false;
	for (size_t i = 0; i < node->instruction.effect_count; i++) {
		const struct usp_effect *effect = &node->instruction.effects[i];
		bool is_access =
			effect->kind == USP_EFFECT_LOAD || effect->kind == USP_EFFECT_STORE;
		if (effect->base == arch->fp_reg &&
		    (is_access ? effect->offset < 0 : effect->reg == arch->sp_reg))
			return true;
	}
	return false;
}

static bool holds_link(const struct usp_arch *arch, const struct usp_state *state)
{
	for (unsigned reg = 0; reg < USP_REG_COUNT; reg++) {
		if (usp_value_is_near(state->regs[reg], arch->link_reg))
			return true;
	}
	for (size_t i = 0; i < state->slot_count; i++) {
		if (usp_value_is_near(state->slots[i].value, arch->link_reg))
			return true;
	}
	return false;
}

// Once the link register has been stored, it may lie where the analysis does not look.
static bool stores_link(const struct usp_arch *arch, const struct usp_flow_node *node)
{
	for (size_t i = 0; i < node->instruction.effect_count; i++) {
		const struct usp_effect *effect = &node->instruction.effects[i];
		if (effect->kind == USP_EFFECT_STORE && effect->reg < USP_REG_COUNT &&
		    usp_value_is_near(node->state.regs[effect->reg], arch->link_reg))
			return true;
	}
	return false;
}

static void note_prologue(const struct usp_arch *arch, const struct usp_flow_node *node,
			  struct usp_jit_finding *finding)
{
	struct usp_state state = node->state;
	struct usp_rule rule;
	usp_state_step(&state, arch, &node->instruction);
	finding->sets_frame_pointer = true;
	if (usp_rule_until_record(arch, &state, &rule))
		finding->rule = rule;
}

static struct usp_jit_finding look_ahead(struct usp_flow_graph *graph, struct usp_text *text,
					 const struct usp_frame *frame, size_t budget)
{
	const struct usp_arch *arch = text->arch;
	struct usp_jit_finding found = nothing;
	struct usp_rule rule;
	// A stub runs straight to a jump through memory, and leaves the return to its target. On
	// arm64, a far jump within a function looks the same.
	bool may_be_stub = frame->interrupted && arch == &usp_arch_x86_64;
	bool watches_link = frame->interrupted && arch->link_reg != USP_REG_COUNT;
	usp_flow_start_in_frame(graph, text, frame->pc, frame->interrupted, budget);
	for (const struct usp_flow_node *node; (node = usp_flow_next(graph));) {
		enum usp_flow flow = node->instruction.flow;
		// What follows a call that does not return may be data, so look no further than
		// need be.
		if ((found.uses_frame_pointer || found.sets_frame_pointer) &&
		    (graph->nodes.count > NEAR_BUDGET || graph->calls_done))
			break;
		if ((flow == USP_FLOW_RETURN || (flow == USP_FLOW_LINKED_JUMP && may_be_stub)) &&
		    usp_rule_until_return(arch, &node->state, &rule)) {
			found.rule = rule;
			if (flow == USP_FLOW_RETURN && node->instruction.target)
				found.rule.flags |= USP_RULE_PRESUMED; // It pops its arguments.
			break;
		}
		may_be_stub &= flow == USP_FLOW_NEXT || flow == USP_FLOW_PADDING;
		watches_link &= !stores_link(arch, node);
		found.drops_link |= watches_link && !holds_link(arch, &node->state);
		found.uses_frame_pointer |= uses_frame_pointer(arch, node);
		// After a tail call, it is the next function that sets it.
		if (sets_frame_pointer(arch, node) && !node->state.has_called &&
		    !found.sets_frame_pointer && !found.uses_frame_pointer)
			note_prologue(arch, node, &found);
	}
	return found;
}

static void start_function(struct usp_flow_graph *graph, struct usp_text *text, uint64_t start)
{
	struct usp_state state;
	usp_state_init(&state);
	graph->from_entry = true;
	graph->dead_end_count = 0;
	usp_flow_start(graph, text, start, &state, FAR_BUDGET);
}

static struct usp_jit_finding follow_from(struct usp_flow_graph *graph, struct usp_text *text,
					  const struct usp_frame *frame, uint64_t start)
{
	struct usp_jit_finding found = nothing;
	start_function(graph, text, start);
	for (const struct usp_flow_node *node; (node = usp_flow_next(graph));) {
		if (!usp_flow_node_has_frame(node, frame->pc, frame->interrupted))
			continue;
		struct usp_state state = node->state;
		if (!frame->interrupted)
			usp_state_step(&state, text->arch, &node->instruction);
		if (usp_rule_since_entry(text->arch, &state, &found.rule))
			return found;
	}
	return nothing;
}

// The rule at the function's first branch or call, if it keeps a frame pointer, and the furthest
// address to which it branches with that pointer.
static struct usp_jit_finding survey(struct usp_flow_graph *graph, struct usp_text *text,
				     uint64_t start)
{
	const unsigned fp_reg = text->arch->fp_reg;
	struct usp_jit_finding found = nothing;
	const struct usp_flow_node *node;
	start_function(graph, text, start);
	while ((node = usp_flow_next(graph)) && (node->instruction.flow == USP_FLOW_NEXT ||
						 node->instruction.flow == USP_FLOW_PADDING))
		continue;
	if (!node || !usp_rule_since_entry(text->arch, &node->state, &found.rule) ||
	    found.rule.cfa_reg != fp_reg)
		return nothing;
	for (struct usp_value fp = node->state.regs[fp_reg]; node; node = usp_flow_next(graph)) {
		uint64_t furthest = USP_MAX(node->addr, node->instruction.target);
		if (node->instruction.flow == USP_FLOW_BRANCH &&
		    furthest - start < FUNCTION_SIZE_MAX &&
		    usp_value_equal(node->state.regs[fp_reg], fp))
			found.addr = USP_MAX(found.addr, furthest);
	}
	return found;
}

// 0 if there is none.
static uint64_t find_prologue(struct usp_text *text, const struct usp_frame *frame, size_t *spent)
{
	enum { CHUNK_SIZE = 1024, CHUNK_COST = 4 };
	uint8_t bytes[CHUNK_SIZE + USP_PROLOGUE_SIZE];
	uint64_t low = frame->pc - USP_MIN(frame->pc - frame->mapping->start, FUNCTION_SIZE_MAX);
	for (uint64_t end = usp_frame_address(frame) + 1, start; end > low; end = start) {
		start = end - USP_MIN(end - low, CHUNK_SIZE);
		*spent += CHUNK_COST;
		size_t size = usp_memory_read_some(&text->memory, start, bytes, sizeof(bytes));
		for (size_t i = end - start; i--;) {
			if (i + USP_PROLOGUE_SIZE <= size &&
			    usp_is_prologue(text->arch, start + i, bytes + i))
				return start + i;
		}
	}
	return 0;
}

void usp_jit_settle(const struct usp_jit_reader *reader, bool is_whole)
{
	const size_t earned =
		EARNED_PER_WALK + (is_whole ? reader->spent + EARNED_BY_WHOLE_WALK : 0);
	if (reader->request->in_hold)
		*reader->debt -= USP_MIN(*reader->debt, earned);
}

static bool may_spend(const struct usp_jit_reader *reader, uint64_t question)
{
	if (!reader->request->in_hold)
		return reader->spent < WALK_BUDGET;
	return reader->spent < HOLD_BUDGET && (question == ASK_NEAR || *reader->debt < MAX_DEBT);
}

// `question` is an enum question, or the address from which to follow the code to the frame's pc.
static struct usp_jit_finding ask(struct usp_jit_reader *reader, const struct usp_frame *frame,
				  uint64_t question)
{
	struct usp_flow_graph *graph = reader->graph;
	struct live_text live = text_of(reader->request);
	uint8_t window[WINDOW_SIZE];
	uint64_t start = frame->pc - USP_MIN(frame->pc - frame->mapping->start, WINDOW_BEFORE);
	size_t size = usp_memory_read_some(&live.text.memory, start, window, sizeof(window));
	if (usp_frame_address(frame) - start >= size)
		return nothing;
	uint64_t key = usp_hash_mix(usp_hash_mix(usp_hash_bytes(window, size), question),
				    frame->pc << 1 | frame->interrupted);
	union finding_words known;
	if (usp_memo_get(&findings, key | 1, known.words))
		return known.finding;
	if (!may_spend(reader, question))
		return nothing;

	const size_t spent_before = reader->spent;

	struct usp_jit_finding found = nothing;
	if (question == ASK_PROLOGUE)
		found.addr = find_prologue(&live.text, frame, &reader->spent);
	else if (question == ASK_NEAR || question == ASK_FAR)
		found = look_ahead(graph, &live.text, frame,
				   question == ASK_FAR ? FAR_BUDGET : NEAR_BUDGET);
	else if (question == ASK_SURVEY)
		found = survey(graph, &live.text, frame->pc);
	else
		found = follow_from(graph, &live.text, frame, question);
	if (question != ASK_PROLOGUE)
		reader->spent += graph->nodes.count;
	if (reader->request->in_hold)
		*reader->debt += question == ASK_NEAR ? 0 : reader->spent - spent_before;
	known.finding = found;
	usp_memo_put(&findings, key | 1, known.words);
	return found;
}

struct usp_jit_finding usp_jit_look_ahead(struct usp_jit_reader *reader,
					  const struct usp_frame *frame, bool far)
{
	return ask(reader, frame, far ? ASK_FAR : ASK_NEAR);
}

struct usp_rule usp_jit_rule_since_call(struct usp_jit_reader *reader,
					const struct usp_frame *frame, uint64_t return_pc)
{
	struct live_text live = text_of(reader->request);
	struct usp_instruction call = usp_flow_call_before(reader->graph, &live.text, return_pc);
	if (call.target < QUESTION_COUNT || frame->pc - call.target >= FUNCTION_SIZE_MAX)
		return nothing.rule;
	return ask(reader, frame, call.target).rule;
}

struct usp_rule usp_jit_rule_since_prologue(struct usp_jit_reader *reader,
					    const struct usp_frame *frame)
{
	uint64_t start = ask(reader, frame, ASK_PROLOGUE).addr;
	return start < QUESTION_COUNT ? nothing.rule : ask(reader, frame, start).rule;
}

struct usp_rule usp_jit_rule_of_function(struct usp_jit_reader *reader,
					 const struct usp_frame *frame)
{
	const struct usp_frame entry = { .pc = ask(reader, frame, ASK_PROLOGUE).addr,
					 .mapping = frame->mapping,
					 .interrupted = true };
	struct usp_jit_finding found = entry.pc ? ask(reader, &entry, ASK_SURVEY) : nothing;
	return frame->pc <= found.addr ? found.rule : nothing.rule;
}
