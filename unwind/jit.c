#include "jit.h"

#include "base/hash.h"
#include "infer.h"

enum {
	WINDOW_BEFORE = 64,
	WINDOW_SIZE = 320,
	BUDGET = 40, // Instructions, at about a microsecond each.
};

static bool sets(const struct usp_instruction *instruction, unsigned reg, unsigned base)
{
	for (size_t i = 0; i < instruction->effect_count; i++) {
		const struct usp_effect *effect = &instruction->effects[i];
		if (effect->kind == USP_EFFECT_MOVE && effect->reg == reg && effect->base == base)
			return true;
	}
	return false;
}

// The frame pointer is not the frame's own if the code ahead sets it, or returns without it. A
// stub, which runs straight to a jump through memory, leaves the return to its target.
static bool find_rule_ahead(struct usp_flow_graph *graph, struct usp_text *text,
			    const struct usp_frame *frame, struct usp_rule *ret)
{
	const struct usp_arch *arch = text->arch;
	usp_flow_start_in_frame(graph, text, frame->pc, frame->interrupted, BUDGET);
	// On arm64, a far jump within a function looks the same.
	bool may_be_stub = frame->interrupted && arch == &usp_arch_x86_64;
	for (const struct usp_flow_node *node; (node = usp_flow_next(graph));) {
		enum usp_flow flow = node->instruction.flow;
		if ((flow == USP_FLOW_RETURN || (flow == USP_FLOW_LINKED_JUMP && may_be_stub)) &&
		    usp_rule_until_return(arch, &node->state, ret))
			return true;
		may_be_stub &= flow == USP_FLOW_NEXT || flow == USP_FLOW_PADDING;
		if (sets(&node->instruction, arch->fp_reg, arch->sp_reg)) {
			struct usp_state state = node->state;
			usp_state_step(&state, arch, &node->instruction);
			return usp_rule_until_record(arch, &state, ret);
		}
	}
	return false;
}

// Without its code, only the stack can show that an interrupted function has no frame yet: its
// return address is then still where the call left it.
static bool may_lack_frame(const struct usp_unwind_request *request, const struct usp_frame *frame,
			   const struct usp_regs *regs)
{
	const struct usp_arch *arch = request->arch;
	uint64_t fp, link, words[2];
	if (!usp_regs_get(regs, arch->fp_reg, &fp))
		return true;
	if (usp_regs_get(regs, arch->link_reg, &link))
		return usp_space_find(request->space, link) &&
		       !(usp_memory_read(request->memory, fp, words, sizeof(words)) &&
			 words[1] == link);
	if (fp == frame->sp || !usp_memory_read(request->memory, frame->sp, words, sizeof(words)))
		return false;
	return usp_space_find(request->space, words[words[0] == fp]);
}

static void read_window(struct usp_memory *memory, const struct usp_frame *frame, uint8_t *window,
			struct usp_memory *ret)
{
	uint64_t start = frame->pc - USP_MIN(frame->pc - frame->mapping->start, WINDOW_BEFORE);
	size_t size = USP_MIN(frame->mapping->end - start, WINDOW_SIZE);
	// Code that is on a thread's stack stays as it is, so this read cannot come too late.
	unsigned late_reads = memory->late_reads;
	*ret = (struct usp_memory){ .slice_addr = start, .slice = window };
	ret->slice_size = usp_memory_read_some(memory, start, window, size);
	memory->late_reads = late_reads;
}

static size_t read_window_end(struct usp_memory *memory, uint64_t addr, void *buffer, size_t size)
{
	if (!usp_memory_in_slice(memory, addr, 1))
		return 0;
	size = USP_MIN(size, memory->slice_addr + memory->slice_size - addr);
	memcpy(buffer, memory->slice + (addr - memory->slice_addr), size);
	return size;
}

struct usp_rule usp_jit_rule(struct usp_jit_cache *cache, struct usp_flow_graph *graph,
			     const struct usp_unwind_request *request,
			     const struct usp_frame *frame, const struct usp_regs *regs)
{
	static const struct usp_rule none = { .kind = USP_RULE_NONE };
	// JITs keep frame pointers as a rule. A file that we cannot read gets no such credit.
	struct usp_rule usual =
		frame->mapping->module ? none : usp_frame_record_rule(request->arch);
	uint64_t *framed = &cache->framed[usp_hash_u64(frame->pc) % USP_COUNT(cache->framed)];
	if (!frame->interrupted && *framed == frame->pc)
		return usual;

	uint8_t window[WINDOW_SIZE];
	struct usp_text text = { .arch = request->arch };
	read_window(request->memory, frame, window, &text.memory);
	text.memory.read = read_window_end;
	if (!usp_memory_in_slice(&text.memory, frame->pc - !frame->interrupted, 1))
		return frame->interrupted && may_lack_frame(request, frame, regs) ? none : usual;

	uint64_t key = usp_hash_mix(usp_hash_bytes(window, text.memory.slice_size),
				    frame->pc << 1 | frame->interrupted);
	__typeof__(&cache->rules[0]) cached = &cache->rules[key % USP_JIT_CACHE_SIZE];
	if (cached->key != key && !find_rule_ahead(graph, &text, frame, &cached->rule))
		cached->rule = none;
	cached->key = key;
	const struct usp_rule *rule = &cached->rule;
	// The frame pointer is the surer way where both work: a callee may pop its arguments.
	if (usual.kind != USP_RULE_NONE &&
	    (rule->kind == USP_RULE_NONE || usp_rule_has_frame_record(rule, request->arch, NULL))) {
		if (!frame->interrupted)
			*framed = frame->pc;
		if (!frame->interrupted || rule->kind == USP_RULE_NONE)
			return usual;
	}
	return *rule;
}
