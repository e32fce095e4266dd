// One step of a walk, by the first method that knows the frame's code.
#include "base/hash.h"
#include "go.h"
#include "tables.h"
#include "throw.h"
#include "walker.h"

enum {
	STACK_SWITCHES_MAX = 64 // More steps to a lower address than this are a loop.
};

// NULL if it must wait until after the hold. The rule lasts until the next call.
static const struct usp_rule *ask(struct usp_walker *walker, const struct usp_mapping *mapping,
				  uint64_t pc, bool interrupted, enum usp_question question)
{
	struct usp_unwinder *unwinder = walker->unwinder;
	struct usp_query query = { pc - mapping->bias, interrupted, question };
	uint64_t id = mapping->module->id, key = usp_query_key(query);
	struct usp_cached_rule *cached =
		&unwinder->cache[usp_hash_mix(id << 40, key) % USP_RULE_CACHE_SIZE];
	if (cached->module_id == id && cached->key == key)
		return &cached->rule;
	struct usp_rule rule;
	if (!usp_tables_answer(mapping->module, query,
			       walker->request->in_hold ? NULL : &unwinder->graph, &rule)) {
		// The file may be slow to read, but the process has the same bytes.
		if (question != USP_ASK_RETURNS_HERE || !usp_jit_follows_call(&walker->jit, pc))
			return NULL;
		rule = (struct usp_rule){ .kind = USP_RULE_OFFSETS };
	}
	*cached = (struct usp_cached_rule){ id, key, rule };
	return &cached->rule;
}

static const struct usp_rule *ask_about_frame(struct usp_walker *walker, enum usp_question question)
{
	struct usp_frame *frame = usp_walker_frame(walker);
	const struct usp_rule *rule =
		ask(walker, frame->mapping, frame->pc, frame->interrupted, question);
	if (rule && rule->function && (!frame->function || rule->flags & USP_RULE_TRAMPOLINE))
		frame->function = rule->function + frame->mapping->bias;
	return rule;
}

static bool has_file(const struct usp_walker *walker, const struct usp_mapping *mapping)
{
	return mapping && mapping->module && mapping->module->readable &&
	       mapping->module->machine == walker->request->arch->machine;
}

static enum usp_stop locate_caller(struct usp_walker *walker)
{
	const struct usp_mapping *mapping = usp_walker_frame(walker)->mapping;
	uint64_t addr = walker->caller->pc - !(walker->rule_flags & USP_RULE_SIGNAL);
	if (!mapping || addr < mapping->start || addr >= mapping->end)
		mapping = usp_space_find(walker->request->space, addr);
	walker->caller_mapping = mapping;
	return mapping ? USP_GO_ON : USP_STOP_UNMAPPED;
}

// JITs plant return addresses at will, so only those in files are checked.
static enum usp_stop confirm_caller(struct usp_walker *walker)
{
	if (!has_file(walker, walker->caller_mapping))
		return USP_GO_ON;
	const struct usp_rule *answer = ask(walker, walker->caller_mapping, walker->caller->pc,
					    false, USP_ASK_RETURNS_HERE);
	// No call precedes it, and a search meets many such words. Only a signal can explain one.
	if (!answer && walker->trusts_tables &&
	    (answer = ask(walker, walker->caller_mapping, walker->caller->pc, false,
			  USP_ASK_TABLES)))
		return answer->flags & USP_RULE_SIGNAL ? USP_GO_ON : USP_STOP_BAD_FRAME;
	if (!answer)
		return USP_STOP_DEFERRED;
	return answer->kind == USP_RULE_NONE ? USP_STOP_BAD_FRAME : USP_GO_ON;
}

static bool makes_progress(struct usp_walker *walker, const struct usp_rule *rule)
{
	const struct usp_frame *frame = usp_walker_frame(walker);
	uint64_t cfa = walker->caller->value[walker->request->arch->sp_reg];
	bool reads_no_return_address =
		rule->kind == USP_RULE_OFFSETS && rule->return_reg != USP_REG_COUNT;
	// Such a rule would give the same caller for ever.
	if (reads_no_return_address && !frame->interrupted && walker->caller->pc == frame->pc)
		return false;
	if (cfa > frame->sp)
		return true;
	if (cfa == frame->sp && rule->kind == USP_RULE_OFFSETS)
		return reads_no_return_address;
	// A function that switches fibers keeps its old sp in another register.
	const struct usp_arch *arch = walker->request->arch;
	bool has_moved_sp = frame->interrupted && rule->flags & USP_RULE_FROM_ENTRY &&
			    rule->cfa_reg != arch->sp_reg && rule->cfa_reg != arch->fp_reg;
	bool may_switch = !(rule->flags & USP_RULE_INFERRED) || rule->go_switch || has_moved_sp;
	return may_switch && ++walker->stack_switches <= STACK_SWITCHES_MAX;
}

// The frame pointer, which is exact, and the place of the frame record give the real sp.
static bool settle_sp(struct usp_walker *walker, const struct usp_rule *rule)
{
	const struct usp_arch *arch = walker->request->arch;
	struct usp_frame *frame = usp_walker_frame(walker);
	int32_t record;
	uint64_t fp;
	if (rule->kind == USP_RULE_ROOT ||
	    (rule->kind == USP_RULE_OFFSETS && rule->cfa_reg != arch->sp_reg))
		return true;
	if (!usp_rule_has_frame_record(rule, arch, &record) ||
	    !usp_regs_get(walker->regs, arch->fp_reg, &fp) ||
	    fp - record - rule->cfa_offset < frame->sp)
		return false;
	frame->sp = frame[-1].cfa = fp - record - rule->cfa_offset;
	frame->sp_is_least = false;
	usp_regs_set(walker->regs, arch->sp_reg, frame->sp);
	return true;
}

// On arm64, musl's _start clears both and then only jumps, so its successors inherit them.
static bool inherits_empty_frame_record(const struct usp_walker *walker)
{
	uint64_t fp;
	return walker->request->arch == &usp_arch_arm64 && !walker->caller->pc &&
	       walker->rule_flags & USP_RULE_FROM_ENTRY &&
	       usp_regs_get(walker->caller, USP_ARM64_FP, &fp) && !fp;
}

static enum usp_stop apply(struct usp_walker *walker, const struct usp_rule *rule)
{
	const struct usp_unwind_request *request = walker->request;
	struct usp_frame *frame = usp_walker_frame(walker);
	struct usp_expression_input input = {
		.arch = request->arch,
		.regs = walker->regs,
		.memory = request->memory,
		.bias = frame->mapping->bias,
	};
	uint64_t result; // Of a system call, in the first register of either architecture.
	if (rule->flags & USP_RULE_AFTER_CLONE && usp_regs_get(walker->regs, 0, &result) && !result)
		return USP_STOP_ROOT;
	if (rule->flags & USP_RULE_TRAMPOLINE)
		frame->interrupted = true;
	if (frame->sp_is_least && !settle_sp(walker, rule))
		return USP_STOP_NO_RULE;
	enum usp_stop stop;
	if (rule->go_switch)
		stop = usp_go_step(rule, &input, walker->walk, walker->caller);
	else if (rule->kind == USP_RULE_HANDLER)
		stop = usp_throw_step(&input, walker->caller);
	else
		stop = usp_rule_apply(rule, &input, walker->caller);
	if (stop != USP_GO_ON)
		return stop;
	walker->rule_flags = rule->flags;
	walker->restored = rule->kind == USP_RULE_OFFSETS ? rule->saved : 0;
	walker->caller->pc &= walker->pc_mask;
	if (!makes_progress(walker, rule))
		return USP_STOP_BAD_FRAME;
	stop = locate_caller(walker);
	if (stop != USP_GO_ON)
		return inherits_empty_frame_record(walker) ? USP_STOP_ROOT : stop;
	return rule->flags & USP_RULE_INFERRED ? confirm_caller(walker) : USP_GO_ON;
}

static bool hook_wants(const struct usp_step_hook *hook, const struct usp_mapping *mapping)
{
	if (!hook)
		return false;
	if (!mapping || !mapping->module || !mapping->module->readable)
		return true;
	for (size_t i = 0; i < hook->module_count; i++) {
		if (hook->modules[i] == mapping->module)
			return true;
	}
	return false;
}

static bool ask_hook(struct usp_walker *walker, const struct usp_step_hook *hook,
		     enum usp_stop *ret)
{
	const struct usp_unwind_request *request = walker->request;
	*walker->caller = *walker->regs;
	switch (hook->step(hook->context, walker->walk, request->memory, walker->caller)) {
	case USP_STEP_CALLER:
		walker->caller->pc &= walker->pc_mask;
		walker->rule_flags = walker->restored = 0;
		*ret = walker->caller->known >> request->arch->sp_reg & 1 ? locate_caller(walker)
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

static bool keeps_frame_record(const struct usp_walker *walker, const struct usp_rule *rule)
{
	const struct usp_arch *arch = walker->request->arch;
	uint64_t fp, base;
	int32_t record;
	return usp_rule_has_frame_record(rule, arch, &record) &&
	       usp_regs_get(walker->regs, arch->fp_reg, &fp) &&
	       usp_regs_get(walker->regs, rule->cfa_reg, &base) &&
	       base + rule->cfa_offset + record == fp;
}

static enum usp_stop step_by_code(struct usp_walker *walker)
{
	enum usp_unwind_method method = walker->request->method;
	const struct usp_rule *rule = ask_about_frame(walker, USP_ASK_CODE);
	if (!rule)
		return USP_STOP_DEFERRED;
	bool is_inferred = rule->flags & USP_RULE_INFERRED;
	if (is_inferred && method == USP_UNWIND_DWARF)
		return USP_STOP_NO_RULE;
	if (is_inferred && method == USP_UNWIND_FP)
		walker->lacked_frame_record =
			!usp_walker_frame(walker)->interrupted && !keeps_frame_record(walker, rule);
	return apply(walker, rule);
}

static enum usp_stop step_in_file(struct usp_walker *walker, const struct usp_rule *rule)
{
	enum usp_unwind_method method = walker->request->method;
	bool is_ordinary =
		rule->kind != USP_RULE_ROOT && !(rule->flags & (USP_RULE_SIGNAL | USP_RULE_GO));
	if (rule->kind == USP_RULE_NONE || (is_ordinary && method == USP_UNWIND_FP))
		return step_by_code(walker);
	walker->lacked_frame_pointer = rule->kind == USP_RULE_OFFSETS &&
				       rule->cfa_reg == walker->request->arch->fp_reg &&
				       !(walker->regs->known >> rule->cfa_reg & 1);
	bool is_final = walker->trusts_tables && !walker->lacked_frame_pointer;
	enum usp_stop stop = apply(walker, rule);
	if (is_final || (stop != USP_STOP_UNMAPPED && stop != USP_STOP_BAD_FRAME) || !is_ordinary ||
	    method != USP_UNWIND_AUTO)
		return stop;
	// The CFI of hand-written assembly is often wrong. And where the frame pointer is unknown,
	// as a waiting thread's is, the instructions still tell the size of the frame.
	enum usp_stop second = step_by_code(walker);
	return second == USP_GO_ON || second == USP_STOP_DEFERRED ? second : stop;
}

static enum usp_stop step_outside_files(struct usp_walker *walker)
{
	const struct usp_frame *frame = usp_walker_frame(walker);
	if (!frame->mapping)
		return USP_STOP_UNMAPPED;
	if (walker->request->method == USP_UNWIND_DWARF)
		return USP_STOP_NO_RULE;
	struct usp_rule rule;
	enum usp_stop stop =
		usp_jit_rule(&walker->jit, frame, walker->regs, walker->pc_mask, &rule);
	return stop == USP_GO_ON ? apply(walker, &rule) : stop;
}

static enum usp_stop ask_last_resort(struct usp_walker *walker, enum usp_stop failure)
{
	const struct usp_unwind_request *request = walker->request;
	enum usp_stop stop;
	if (!request->last_resort || !ask_hook(walker, request->last_resort, &stop))
		return failure;
	if (stop == USP_GO_ON &&
	    walker->caller->value[request->arch->sp_reg] >= usp_walker_frame(walker)->sp &&
	    confirm_caller(walker) == USP_GO_ON)
		return USP_GO_ON;
	return stop == USP_STOP_ROOT ? stop : failure;
}

enum usp_stop usp_walker_step(struct usp_walker *walker)
{
	const struct usp_mapping *mapping = usp_walker_frame(walker)->mapping;
	const struct usp_rule *rule = NULL;
	enum usp_stop stop;
	walker->lacked_frame_record = walker->lacked_frame_pointer = false;
	if (has_file(walker, mapping) && !(rule = ask_about_frame(walker, USP_ASK_TABLES)))
		return USP_STOP_DEFERRED;
	if (hook_wants(walker->request->hook, mapping) &&
	    ask_hook(walker, walker->request->hook, &stop))
		return stop;
	stop = rule ? step_in_file(walker, rule) : step_outside_files(walker);
	return stop == USP_STOP_NO_RULE || stop == USP_STOP_BAD_FRAME
		       ? ask_last_resort(walker, stop)
		       : stop;
}
