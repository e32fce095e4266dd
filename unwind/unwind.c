#include "walker.h"

enum {
	// A C library's frames between a thread's start and its first function.
	START_UP_FRAMES_MAX = 2,
	USUAL_STACK_SIZE = 1 << 20,
};

struct usp_unwinder *usp_unwinder_create(void)
{
	return usp_zalloc(1, sizeof(struct usp_unwinder));
}

void usp_unwinder_destroy(struct usp_unwinder *unwinder)
{
	if (!unwinder)
		return;
	usp_flow_graph_deinit(&unwinder->graph);
	usp_map_deinit(&unwinder->node_indexes);
	free(unwinder->nodes.items);
	usp_call_cache_deinit(&unwinder->calls);
	usp_map_deinit(&unwinder->seen_calls);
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
		[USP_STOP_NO_REGISTERS] = "no stop was sure to leave its system calls alone",
		[USP_STOP_UNREAD] = "waits that ended before they were read",
		[USP_STOP_IN_KERNEL] = "in the kernel, with no frame that can be proved",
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
uint64_t usp_pc_mask(const struct usp_unwind_request *request)
{
	const struct usp_space *space = request->space;
	if (request->arch != &usp_arch_arm64 || !space->count)
		return UINT64_MAX;
	return UINT64_MAX >> __builtin_clzll((space->end - 1) | 1);
}

static void add_frame(struct usp_walker *walker)
{
	const struct usp_arch *arch = walker->request->arch;
	const struct usp_regs *regs = walker->regs;
	struct usp_walk *walk = walker->walk;
	if (walk->saved) {
		struct usp_saved_regs *saved = &walk->saved[walk->count];
		uint64_t *value = saved->value;
		saved->known = regs->known & arch->callee_saved;
		for (uint32_t left = arch->callee_saved; left; left &= left - 1)
			*value++ = regs->value[__builtin_ctz(left)];
	}
	bool interrupted = !walk->count || walker->rule_flags & USP_RULE_SIGNAL;
	if (interrupted) {
		// No step writes the scratch registers, so both sets keep them from here on.
		uint64_t kept = arch->callee_saved | UINT64_C(1) << arch->link_reg;
		walker->regs->lingering = regs->known & ~kept;
		*walker->caller = *regs;
	}
	walk->frames[walk->count++] = (struct usp_frame){
		.pc = regs->pc,
		.sp = regs->value[arch->sp_reg],
		.mapping = walker->caller_mapping,
		.interrupted = interrupted,
		.sp_is_least = walker->rule_flags & USP_RULE_LEAST_CFA,
		.sp_is_presumed = walker->rule_flags & USP_RULE_PRESUMED,
	};
}

// Goes on from a step that found the caller.
static enum usp_stop enter_caller(struct usp_walker *walker)
{
	struct usp_frame *frame = usp_walker_frame(walker);
	struct usp_regs *caller = walker->caller;
	uint64_t cfa = caller->value[walker->request->arch->sp_reg];
	if (cfa == frame->sp && caller->pc == frame->pc && !frame->interrupted)
		return USP_STOP_BAD_FRAME;
	frame->cfa = cfa;
	if (walker->walk->count == walker->walk->capacity)
		return USP_STOP_MAX_DEPTH;
	walker->caller = walker->regs;
	walker->regs = caller;
	add_frame(walker);
	return USP_GO_ON;
}

// A walk by frame pointers ends at the first caller that keeps none. But few C libraries do, so
// it may go on if that leads straight to the root.
static enum usp_stop walk_start_up_frames(struct usp_walker *walker)
{
	struct usp_regs regs = *walker->regs;
	size_t count = walker->walk->count;
	enum usp_stop stop = USP_GO_ON;
	for (unsigned i = 0; i < START_UP_FRAMES_MAX && stop == USP_GO_ON; i++) {
		stop = enter_caller(walker);
		if (stop == USP_GO_ON)
			stop = usp_walker_step(walker);
	}
	if (stop == USP_STOP_ROOT)
		return stop;
	*walker->regs = regs;
	walker->walk->count = count;
	return stop == USP_GO_ON ? USP_STOP_NO_RULE : stop;
}

static enum usp_stop walk_on(struct usp_walker *walker)
{
	enum usp_stop stop;
	do {
		stop = usp_walker_step(walker);
		if (stop == USP_GO_ON && walker->lacked_frame_record)
			return walk_start_up_frames(walker);
		if (stop == USP_GO_ON)
			stop = enter_caller(walker);
	} while (stop == USP_GO_ON);
	return stop;
}

enum usp_stop usp_walker_advance(struct usp_walker *walker)
{
	enum usp_stop stop = usp_walker_step(walker);
	return stop == USP_GO_ON ? enter_caller(walker) : stop;
}

void usp_walker_finish(struct usp_walker *walker)
{
	walker->walk->stop = walk_on(walker);
	usp_jit_settle(&walker->jit, walker->walk->stop == USP_STOP_ROOT);
	if (walker->regs == &walker->spare)
		walker->walk->last_regs = walker->spare;
}

static void walker_init(struct usp_walker *walker, struct usp_unwinder *unwinder,
			const struct usp_unwind_request *request, struct usp_walk *walk)
{
	const uint64_t sp = walk->last_regs.value[request->arch->sp_reg];
	size_t *debt = &unwinder->jit_debts[sp / USUAL_STACK_SIZE % USP_JIT_DEBTS];
	walk->space = request->space;
	*walker = (struct usp_walker){
		.unwinder = unwinder,
		.request = request,
		.walk = walk,
		.regs = &walk->last_regs,
		.spare = walk->last_regs,
		.caller = &walker->spare,
		.pc_mask = usp_pc_mask(request),
		.jit = { debt, &unwinder->graph, request, 0 },
	};
}

void usp_walker_init_at_call(struct usp_walker *walker, struct usp_unwinder *unwinder,
			     const struct usp_unwind_request *request, const struct usp_regs *regs,
			     struct usp_walk *walk)
{
	// Without a module, the runtimes would take the stand-in for code that they generated.
	static struct usp_module no_module = { .path = "", .name = "" };
	static const struct usp_mapping no_mapping = { .module = &no_module };
	uint64_t sp = regs->value[request->arch->sp_reg];
	walk->last_regs = *regs;
	walker_init(walker, unwinder, request, walk);
	walk->last_regs.pc &= walker->pc_mask;
	walk->frames[0] = (struct usp_frame){
		.sp = sp - sizeof(uint64_t), .cfa = sp, .mapping = &no_mapping, .interrupted = true
	};
	if (walk->saved)
		walk->saved[0].known = 0;
	walk->count = 1;
	walker->caller_mapping = usp_space_find(request->space, walk->last_regs.pc - 1);
	walker->rule_flags = request->arch->link_reg == USP_REG_COUNT ? 0 : USP_RULE_LEAST_CFA;
	add_frame(walker);
}

static void run(struct usp_unwinder *unwinder, const struct usp_unwind_request *request,
		struct usp_walk *walk)
{
	struct usp_walker walker;
	walker_init(&walker, unwinder, request, walk);
	if (!walk->count)
		add_frame(&walker);
	// A resumed walk may have a newer snapshot.
	struct usp_frame *frame = usp_walker_frame(&walker);
	frame->mapping = usp_space_find(request->space, usp_frame_address(frame));
	usp_walker_finish(&walker);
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
