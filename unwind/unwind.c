// The walk: one step for each frame, by the first method that knows the frame's code.
#include "base/hash.h"
#include "tables.h"

enum {
	CACHE_SIZE = 8192,
	STACK_SWITCHES_MAX = 32, // More steps to a lower address than this are a loop.
};

struct cached_rule {
	uint64_t module_id, key;
	struct usp_rule rule;
};

struct usp_unwinder {
	struct cached_rule cache[CACHE_SIZE];
};

// One call's state.
struct walker {
	struct usp_unwinder *unwinder;
	const struct usp_unwind_request *request;
	struct usp_walk *walk;
	struct usp_regs *regs, *caller; // Of the walk's last frame, and of the next.
	bool caller_interrupted;
	uint64_t pc_mask;
	unsigned early_reads; // The memory's count of late reads when the call began.
	unsigned stack_switches;
};

struct usp_unwinder *usp_unwinder_create(void)
{
	return usp_zalloc(1, sizeof(struct usp_unwinder));
}

void usp_unwinder_destroy(struct usp_unwinder *unwinder)
{
	free(unwinder);
}

const char *usp_stop_text(enum usp_stop stop)
{
	static const char *const texts[USP_STOP_COUNT] = {
		[USP_STOP_ROOT] = "whole",
		[USP_STOP_MAX_DEPTH] = "deeper than --max-depth",
		[USP_STOP_NO_MEMORY] = "stack not readable",
		[USP_STOP_UNMAPPED] = "address in no known code",
		[USP_STOP_NO_RULE] = "no unwind information",
		[USP_STOP_BAD_FRAME] = "implausible frame",
		[USP_STOP_DEFERRED] = "unwind rule not ready",
	};
	return texts[stop];
}

bool usp_walk_reg(const struct usp_arch *arch, const struct usp_walk *walk, size_t index,
		  unsigned reg, uint64_t *ret)
{
	if (index >= walk->count || reg >= USP_REG_COUNT)
		return false;
	if (reg == arch->sp_reg) {
		*ret = walk->frames[index].sp;
		return true;
	}
	uint32_t bit = UINT32_C(1) << reg;
	if (!walk->saved || !(walk->saved[index].known & bit))
		return false;
	*ret = walk->saved[index].value[__builtin_popcount(arch->callee_saved & (bit - 1))];
	return true;
}

// A signature takes bits above the kernel's address size, whatever that is. No code lies above the
// highest mapping, so the bits that it does not need can all go.
static uint64_t pc_mask(const struct usp_unwind_request *request)
{
	const struct usp_space *space = request->space;
	if (request->arch != &usp_arch_arm64 || !space->count)
		return UINT64_MAX;
	return UINT64_MAX >> __builtin_clzll((space->mappings[space->count - 1].end - 1) | 1);
}

static struct usp_frame *last_frame(const struct walker *walker)
{
	return &walker->walk->frames[walker->walk->count - 1];
}

static void add_frame(struct walker *walker, const struct usp_mapping *mapping, bool interrupted)
{
	const struct usp_arch *arch = walker->request->arch;
	const struct usp_regs *regs = walker->regs;
	struct usp_walk *walk = walker->walk;
	bool late = walker->request->memory->late_reads != walker->early_reads ||
		    (walk->count && last_frame(walker)->late);
	if (walk->saved) {
		struct usp_saved_regs *saved = &walk->saved[walk->count];
		uint64_t *value = saved->value;
		saved->known = regs->known & arch->callee_saved;
		for (uint32_t left = arch->callee_saved; left; left &= left - 1)
			*value++ = regs->value[__builtin_ctz(left)];
	}
	walk->frames[walk->count++] = (struct usp_frame){
		.pc = regs->pc,
		.sp = regs->value[arch->sp_reg],
		.mapping = mapping,
		.interrupted = interrupted,
		.late = late,
	};
}

// NULL if it must wait until after the hold. The rule lasts until the next call.
static const struct usp_rule *find_rule(struct walker *walker, const struct usp_mapping *mapping,
					uint64_t pc, bool interrupted, enum usp_question question)
{
	struct usp_query query = { pc - mapping->bias, interrupted, question };
	uint64_t id = mapping->module->id, key = usp_query_key(query);
	struct cached_rule *cached =
		&walker->unwinder->cache[usp_hash_mix(id << 48, key) % CACHE_SIZE];
	if (cached->module_id == id && cached->key == key)
		return &cached->rule;
	struct usp_rule rule;
	if (!usp_tables_answer(mapping->module, query, walker->request->in_hold, &rule))
		return NULL;
	*cached = (struct cached_rule){ id, key, rule };
	return &cached->rule;
}

static enum usp_stop apply(struct walker *walker, const struct usp_rule *rule)
{
	const struct usp_unwind_request *request = walker->request;
	const struct usp_frame *frame = last_frame(walker);
	struct usp_expression_input input = {
		.arch = request->arch,
		.regs = walker->regs,
		.memory = request->memory,
		.bias = frame->mapping->bias,
	};
	enum usp_stop stop = usp_rule_apply(rule, &input, walker->caller);
	if (stop != USP_GO_ON)
		return stop;
	walker->caller->pc &= walker->pc_mask;
	walker->caller_interrupted = rule->flags & USP_RULE_SIGNAL;
	uint64_t cfa = walker->caller->value[request->arch->sp_reg];
	if (cfa > frame->sp || (cfa == frame->sp && frame->interrupted))
		return USP_GO_ON;
	bool may_switch = cfa != frame->sp && !(rule->flags & USP_RULE_INFERRED);
	return may_switch && ++walker->stack_switches <= STACK_SWITCHES_MAX ? USP_GO_ON
									    : USP_STOP_BAD_FRAME;
}

static bool hook_wants(const struct usp_step_hook *hook, const struct usp_module *module)
{
	if (!hook)
		return false;
	if (!module || !module->readable)
		return true;
	for (size_t i = 0; i < hook->module_count; i++) {
		if (hook->modules[i] == module)
			return true;
	}
	return false;
}

static bool ask_hook(struct walker *walker, enum usp_stop *ret)
{
	const struct usp_unwind_request *request = walker->request;
	*walker->caller = *walker->regs;
	switch (request->hook->step(request->hook->context, walker->walk, request->memory,
				    walker->caller)) {
	case USP_STEP_CALLER:
		walker->caller->pc &= walker->pc_mask;
		walker->caller_interrupted = false;
		*ret = walker->caller->known >> request->arch->sp_reg & 1 ? USP_GO_ON
									  : USP_STOP_BAD_FRAME;
		return true;
	case USP_STEP_ROOT:
		*ret = USP_STOP_ROOT;
		return true;
	case USP_STEP_FAILED:
		*ret = USP_STOP_NO_RULE;
		return true;
	default:
		return false;
	}
}

static enum usp_stop step_by_frame_pointer(struct walker *walker)
{
	const struct usp_arch *arch = walker->request->arch;
	struct usp_rule rule = {
		.kind = USP_RULE_OFFSETS,
		.flags = USP_RULE_INFERRED,
		.cfa_reg = arch->fp_reg,
		.cfa_offset = 16,
		.return_reg = USP_REG_COUNT,
		.return_offset = -8,
		.lost = arch->callee_saved,
	};
	usp_rule_add_slot(&rule, arch->fp_reg, -16);
	return apply(walker, &rule);
}

static enum usp_stop step(struct walker *walker)
{
	struct usp_frame *frame = last_frame(walker);
	const struct usp_mapping *mapping = frame->mapping;
	const struct usp_module *module = mapping ? mapping->module : NULL;
	const struct usp_rule *rule = NULL;
	if (module) {
		rule = find_rule(walker, mapping, frame->pc, frame->interrupted, USP_ASK_CFI);
		if (!rule)
			return USP_STOP_DEFERRED;
		frame->function = rule->function ? rule->function + mapping->bias : 0;
	}
	enum usp_stop stop;
	if (hook_wants(walker->request->hook, module) && ask_hook(walker, &stop))
		return stop;
	if (!mapping)
		return USP_STOP_UNMAPPED;
	return rule ? apply(walker, rule) : step_by_frame_pointer(walker);
}

static const struct usp_mapping *find_mapping(const struct walker *walker, uint64_t addr)
{
	const struct usp_mapping *last = last_frame(walker)->mapping;
	if (last && addr >= last->start && addr < last->end)
		return last;
	return usp_space_find(walker->request->space, addr);
}

static enum usp_stop walk_on(struct walker *walker)
{
	struct usp_walk *walk = walker->walk;
	for (;;) {
		enum usp_stop stop = step(walker);
		if (stop != USP_GO_ON)
			return stop;
		struct usp_regs *caller = walker->caller;
		const struct usp_mapping *mapping =
			find_mapping(walker, caller->pc - !walker->caller_interrupted);
		last_frame(walker)->cfa = caller->value[walker->request->arch->sp_reg];
		if (!mapping)
			return USP_STOP_UNMAPPED;
		if (walk->count == walk->capacity)
			return USP_STOP_MAX_DEPTH;
		walker->caller = walker->regs;
		walker->regs = caller;
		add_frame(walker, mapping, walker->caller_interrupted);
	}
}

static void run(struct usp_unwinder *unwinder, const struct usp_unwind_request *request,
		struct usp_walk *walk)
{
	struct usp_regs spare = { 0 };
	struct walker walker = {
		.unwinder = unwinder,
		.request = request,
		.walk = walk,
		.regs = &walk->last_regs,
		.caller = &spare,
		.pc_mask = pc_mask(request),
		.early_reads = request->memory->late_reads,
	};
	if (!walk->count)
		add_frame(&walker, NULL, true);
	// A resumed walk may have a newer snapshot.
	struct usp_frame *frame = last_frame(&walker);
	frame->mapping = usp_space_find(request->space, usp_frame_address(frame));
	walk->stop = walk_on(&walker);
	if (walker.regs == &spare)
		walk->last_regs = spare;
}

void usp_unwind(struct usp_unwinder *unwinder, const struct usp_unwind_request *request,
		const struct usp_regs *regs, struct usp_walk *walk)
{
	walk->count = 0;
	walk->last_regs = *regs;
	run(unwinder, request, walk);
}

void usp_unwind_resume(struct usp_unwinder *unwinder, const struct usp_unwind_request *request,
		       struct usp_walk *walk)
{
	if (walk->stop != USP_STOP_ROOT)
		run(unwinder, request, walk);
}
