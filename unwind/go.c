// The facts are from Go's runtime/asm_amd64.s, asm_arm64.s, traceback.go and runtime2.go.
#include "go.h"

enum {
	WORD = 8,
	ARM64_G = 28,
};

// The start of runtime.g, which is the same in every release.
struct goroutine {
	uint64_t stack_low, stack_high, guards[2], panic, defer, m, saved_sp, saved_pc;
	uint64_t saved_rest[4]; // Of its gobuf, which lost a field in Go 1.25.
};

static unsigned g_reg(const struct usp_arch *arch)
{
	return arch == &usp_arch_x86_64 ? USP_X86_R14 : ARM64_G;
}

static enum usp_go_switch switch_of(const struct usp_go_function *function)
{
	static const struct {
		const char *name;
		enum usp_go_switch kind;
	} known[] = {
		{ "runtime.systemstack", USP_GO_SYSTEM_STACK },
		{ "runtime.morestack", USP_GO_MORE_STACK },
		{ "runtime.mcall", USP_GO_SCHEDULER },
		{ "runtime.asmcgocall", USP_GO_C_CALL },
		{ "runtime.cgocallback", USP_GO_C_CALLBACK },
		{ "runtime.clone", USP_GO_CLONE },
		{ "runtime.asyncPreempt", USP_GO_INJECTED },
		{ "runtime.sigpanic", USP_GO_INJECTED },
		{ "runtime.sigpanic0", USP_GO_INJECTED },
		{ "runtime.debugCallV2", USP_GO_INJECTED },
	};
	for (size_t i = 0; i < USP_COUNT(known); i++) {
		if (strcmp(function->name, known[i].name) == 0)
			return known[i].kind;
	}
	return function->writes_sp ? USP_GO_OTHER_STACK : USP_GO_NO_SWITCH;
}

// Code for which the table does not say enough: C's registers are saved in the first, and the
// kernel's signal frame lies behind the second.
static bool is_foreign(const struct usp_go_function *function)
{
	return strcmp(function->name, "crosscall2") == 0 ||
	       usp_starts_with(function->name, "runtime.sigreturn");
}

// In a prologue or an epilogue, where the frame pointer may be the caller's.
static bool is_at_frame_edge(const struct usp_go_table *table,
			     const struct usp_go_function *function, uint64_t pc, uint32_t size)
{
	enum { EDGE_SIZE = 12 };
	uint32_t before, after;
	return pc < function->start + EDGE_SIZE ||
	       !usp_go_table_frame_size(table, function, pc - EDGE_SIZE, &before) ||
	       !usp_go_table_frame_size(table, function, pc + EDGE_SIZE / 2, &after) ||
	       before != size || after != size;
}

// The release that gave asmcgocall this neighbour also made its frame smaller.
static bool follows_landing_pad(const struct usp_go_table *table,
				const struct usp_go_function *function)
{
	enum { PADDING_MAX = 64 };
	struct usp_go_function before;
	for (unsigned back = 1; back <= PADDING_MAX; back++) {
		if (usp_go_table_find(table, function->start - back, &before))
			return strcmp(before.name, "runtime.asmcgocall_landingpad") == 0;
	}
	return false;
}

bool usp_go_rule(const struct usp_go_table *table, const struct usp_arch *arch, uint64_t pc,
		 bool interrupted, struct usp_rule *ret)
{
	struct usp_go_function function;
	uint32_t size;
	if ((usp_go_table_find(table, pc, &function) && is_foreign(&function)) ||
	    !usp_go_table_find(table, pc - !interrupted, &function) ||
	    !usp_go_table_frame_size(table, &function, pc - !interrupted, &size) ||
	    size > INT32_MAX - WORD)
		return false;
	bool is_x86 = arch == &usp_arch_x86_64;
	*ret = (struct usp_rule){
		.function = function.start,
		.kind = USP_RULE_OFFSETS,
		.flags = USP_RULE_GO,
		.go_switch = switch_of(&function),
		.cfa_reg = arch->sp_reg,
		.cfa_offset = is_x86 ? size + WORD : size,
		.return_reg = size ? USP_REG_COUNT : arch->link_reg,
		.return_offset = is_x86 ? -WORD : -(int32_t)size,
		// Go saves no register for its caller, but one always holds the goroutine.
		.lost = arch->callee_saved & ~(UINT32_C(1) << g_reg(arch)),
	};
	// Go's tracebacks end at its signal handler, but the kernel's frame leads further.
	if (function.is_top_frame && strcmp(function.name, "runtime.sigtramp") != 0) {
		ret->kind = USP_RULE_ROOT;
		ret->go_switch = USP_GO_NO_SWITCH;
	}
	if (ret->go_switch == USP_GO_INJECTED)
		ret->flags |= USP_RULE_SIGNAL;
	if (ret->go_switch == USP_GO_C_CALL && is_x86 && !follows_landing_pad(table, &function))
		ret->go_switch = USP_GO_OLD_C_CALL;
	if (ret->go_switch == USP_GO_CLONE)
		ret->flags |= USP_RULE_INFERRED;
	if (ret->go_switch == USP_GO_OTHER_STACK &&
	    (!size || (interrupted && is_at_frame_edge(table, &function, pc, size)))) {
		ret->go_switch = USP_GO_NO_SWITCH;
		ret->flags |= USP_RULE_INFERRED;
	}
	return true;
}

static bool read_goroutine(struct usp_memory *memory, uint64_t addr, struct goroutine *ret)
{
	return addr && addr % WORD == 0 && usp_memory_read(memory, addr, ret, sizeof(*ret)) &&
	       ret->stack_low < ret->stack_high;
}

static bool holds(const struct goroutine *goroutine, uint64_t sp)
{
	return sp >= goroutine->stack_low && sp <= goroutine->stack_high;
}

// A thread of the runtime: its own stack's goroutine, and the one that it runs.
struct thread {
	struct goroutine system, user;
	bool has_user;
	uint64_t user_link; // The link register that was saved with it.
};

static enum usp_stop read_thread(const struct usp_expression_input *input, struct thread *ret)
{
	// In words. Where gobuf is one longer, the first of these is the thread's id.
	enum {
		M_SIGNAL_G = 9,
		M_USER_G = 23,
		G_REST_LINK = 2,
		TID_MAX = 1 << 22,
	};
	struct usp_memory *memory = input->memory;
	struct goroutine current;
	uint64_t g, m[M_USER_G + 2];
	if (!usp_regs_get(input->regs, g_reg(input->arch), &g))
		return USP_STOP_BAD_FRAME;
	if (!read_goroutine(memory, g, &current) ||
	    !usp_memory_read(memory, current.m, m, sizeof(m)) ||
	    !read_goroutine(memory, m[0], &ret->system))
		return USP_STOP_NO_MEMORY;
	bool is_longer = m[M_SIGNAL_G] <= TID_MAX;
	ret->has_user = read_goroutine(memory, m[M_USER_G + is_longer], &ret->user) &&
			ret->user.m == current.m;
	ret->user_link = ret->has_user ? ret->user.saved_rest[G_REST_LINK + is_longer] : 0;
	return ret->system.m == current.m ? USP_GO_ON : USP_STOP_BAD_FRAME;
}

static uint64_t sp_of(const struct usp_expression_input *input)
{
	return input->regs->value[input->arch->sp_reg];
}

// A function that is at the top of the stack, or next to it, may not have left its goroutine's
// stack yet, or be back on it.
static bool is_on_user_stack(const struct usp_expression_input *input, const struct usp_walk *walk)
{
	const struct usp_frame *frame = &walk->frames[walk->count - 1];
	struct thread thread;
	return (frame->interrupted || frame[-1].interrupted) &&
	       read_thread(input, &thread) == USP_GO_ON && thread.has_user &&
	       holds(&thread.user, sp_of(input));
}

// The functions below find the sp that the frame had on its caller's stack.

static enum usp_stop leave_system_stack(const struct usp_expression_input *input, uint64_t *sp)
{
	struct thread thread;
	enum usp_stop stop = read_thread(input, &thread);
	if (stop != USP_GO_ON || !holds(&thread.system, *sp))
		return stop;
	if (!thread.has_user || !holds(&thread.user, thread.user.saved_sp))
		return USP_STOP_BAD_FRAME;
	*sp = thread.user.saved_sp;
	return USP_GO_ON;
}

// asmcgocall keeps its old sp as a depth in a goroutine's stack, beside that goroutine. Where it
// was on the system stack already, it keeps the sp itself beside a null.
static enum usp_stop leave_c_call(const struct usp_rule *rule,
				  const struct usp_expression_input *input, uint64_t *sp,
				  uint64_t *g_ret)
{
	enum { OLD_PAIR_OFFSET = 40 };
	bool is_x86 = input->arch == &usp_arch_x86_64;
	uint64_t pair[2],
		pair_addr = *sp + (rule->go_switch == USP_GO_OLD_C_CALL) * OLD_PAIR_OFFSET;
	if (!usp_memory_read(input->memory, pair_addr, pair, sizeof(pair)))
		return USP_STOP_NO_MEMORY;
	uint64_t g = pair[is_x86], depth = pair[!is_x86];
	struct goroutine user;
	if (!g && depth - (pair_addr + sizeof(pair)) < 3 * WORD) {
		*sp = depth;
		return USP_GO_ON;
	}
	if (!depth || depth > UINT32_MAX || !read_goroutine(input->memory, g, &user) ||
	    !holds(&user, user.stack_high - depth))
		return USP_STOP_NO_MEMORY;
	*sp = user.stack_high - depth;
	*g_ret = g;
	return USP_GO_ON;
}

// cgocallback has one frame on the goroutine's stack, and its real one on the system stack. The
// latest of those is noted in the system goroutine, and each holds the one before.
static enum usp_stop leave_callback(const struct usp_rule *rule,
				    const struct usp_expression_input *input,
				    const struct usp_walk *walk, uint64_t *sp)
{
	const struct usp_frame *frame = &walk->frames[walk->count - 1];
	struct thread thread;
	enum usp_stop stop = read_thread(input, &thread);
	if (stop != USP_GO_ON || !thread.has_user || !holds(&thread.user, *sp))
		return stop;
	*sp = thread.system.saved_sp;
	for (size_t i = walk->count - 1; i--;) {
		const struct usp_frame *inner = &walk->frames[i];
		if (inner->function != frame->function || !holds(&thread.user, inner->sp))
			continue;
		uint64_t link = inner->cfa - rule->cfa_offset;
		if (input->arch == &usp_arch_arm64)
			link += 2 * WORD;
		return usp_memory_u64(input->memory, link, sp) ? USP_GO_ON : USP_STOP_NO_MEMORY;
	}
	return USP_GO_ON;
}

// Functions such as those that call the vDSO move sp, but leave their frame pointer alone.
static enum usp_stop leave_by_frame_pointer(const struct usp_rule *rule,
					    const struct usp_expression_input *input, uint64_t *sp)
{
	uint64_t fp;
	if (!usp_regs_get(input->regs, input->arch->fp_reg, &fp))
		return USP_STOP_BAD_FRAME;
	*sp = input->arch == &usp_arch_x86_64 ? fp + 2 * WORD - rule->cfa_offset : fp + WORD;
	return USP_GO_ON;
}

// mcall and morestack save all of their caller's state in its goroutine. Once that is parked, the
// frames on the system stack are the scheduler's, which has no caller.
static enum usp_stop step_from_scheduler(const struct usp_rule *rule,
					 const struct usp_expression_input *input,
					 struct usp_regs *caller)
{
	struct thread thread;
	enum usp_stop stop = read_thread(input, &thread);
	if (stop != USP_GO_ON)
		return stop;
	if (!holds(&thread.system, sp_of(input)))
		return usp_rule_apply(rule, input, caller);
	if (rule->go_switch == USP_GO_SCHEDULER || !thread.has_user)
		return USP_STOP_ROOT;
	if (!holds(&thread.user, thread.user.saved_sp))
		return USP_STOP_BAD_FRAME;
	caller->known = 0;
	caller->pc = thread.user.saved_pc;
	usp_regs_set(caller, input->arch->sp_reg, thread.user.saved_sp);
	usp_regs_set(caller, g_reg(input->arch), input->regs->value[g_reg(input->arch)]);
	if (input->arch == &usp_arch_arm64)
		usp_regs_set(caller, USP_ARM64_LR, thread.user_link);
	return USP_GO_ON;
}

// On arm64 the signal handler pushes the link register before it plants the call.
static enum usp_stop step_from_injected(const struct usp_rule *rule,
					const struct usp_expression_input *input,
					struct usp_regs *caller)
{
	enum usp_stop stop = usp_rule_apply(rule, input, caller);
	uint64_t link;
	if (stop != USP_GO_ON || input->arch != &usp_arch_arm64)
		return stop;
	if (!usp_memory_u64(input->memory, caller->value[USP_ARM64_SP], &link))
		return USP_STOP_NO_MEMORY;
	usp_regs_set(caller, USP_ARM64_LR, link);
	caller->value[USP_ARM64_SP] += 2 * WORD;
	return USP_GO_ON;
}

static enum usp_stop step_across_stacks(const struct usp_rule *rule,
					const struct usp_expression_input *input,
					const struct usp_walk *walk, struct usp_regs *caller)
{
	struct usp_regs regs = *input->regs;
	uint64_t *sp = &regs.value[input->arch->sp_reg], g = 0;
	enum usp_stop stop;
	if (rule->go_switch == USP_GO_C_CALLBACK) {
		stop = leave_callback(rule, input, walk, sp);
	} else if (rule->go_switch == USP_GO_OTHER_STACK) {
		stop = leave_by_frame_pointer(rule, input, sp);
	} else if (rule->go_switch == USP_GO_C_CALL || rule->go_switch == USP_GO_OLD_C_CALL) {
		stop = is_on_user_stack(input, walk) ? USP_GO_ON
						     : leave_c_call(rule, input, sp, &g);
		if (stop != USP_GO_ON && walk->frames[walk->count - 1].interrupted)
			stop = leave_system_stack(input, sp);
	} else {
		stop = leave_system_stack(input, sp);
	}
	if (g)
		usp_regs_set(&regs, g_reg(input->arch), g);
	struct usp_expression_input before = *input;
	before.regs = &regs;
	return stop == USP_GO_ON ? usp_rule_apply(rule, &before, caller) : stop;
}

enum usp_stop usp_go_step(const struct usp_rule *rule, const struct usp_expression_input *input,
			  const struct usp_walk *walk, struct usp_regs *caller)
{
	bool interrupted = walk->frames[walk->count - 1].interrupted;
	switch (rule->go_switch) {
	case USP_GO_SCHEDULER:
		return interrupted ? step_from_scheduler(rule, input, caller) : USP_STOP_ROOT;
	case USP_GO_MORE_STACK:
		return step_from_scheduler(rule, input, caller);
	case USP_GO_CLONE:
		return interrupted ? usp_rule_apply(rule, input, caller) : USP_STOP_ROOT;
	case USP_GO_INJECTED:
		return step_from_injected(rule, input, caller);
	default:
		return step_across_stacks(rule, input, walk, caller);
	}
}
