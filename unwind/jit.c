// A function that keeps no frame pointer leaves an outer frame's in the register, and a step by
// that would skip its caller. But its return address then lies between sp and the frame pointer, or
// in a register. So any address of code there is a suspect. Most are left over from earlier calls,
// and only the instructions can tell which.
#include "jit.h"

enum {
	WORD = 8,
	SEARCH_SIZE_MAX = 8 << 10,
	SUSPECTS_MAX = 4,
};

struct inquiry {
	struct usp_jit_reader *reader;
	const struct usp_arch *arch;
	const struct usp_frame *frame;
	const struct usp_regs *regs;
	uint64_t pc_mask;

	uint64_t fp; // 0 if it is unknown.
	uint64_t record_pc; // The return address that it leads to, or 0.
	uint64_t link; // A suspect in a register, or 0.
	uint64_t suspects[SUSPECTS_MAX]; // The lowest on the stack.
	size_t suspect_count;
	bool stack_is_clear;
	bool stack_ends; // It cannot be read as far as the frame pointer.
};

// The word without its signature if it is an address of code, or else 0.
static uint64_t as_code(const struct inquiry *inquiry, uint64_t word)
{
	uint64_t pc = word & inquiry->pc_mask;
	const struct usp_mapping *mapping = usp_space_find(inquiry->reader->request->space, pc - 1);
	// The stack itself may be executable.
	bool is_near_sp = pc - inquiry->frame->sp < SEARCH_SIZE_MAX;
	return mapping && !is_near_sp ? pc : 0;
}

static uint64_t code_at(const struct inquiry *inquiry, uint64_t addr)
{
	uint64_t word;
	return usp_memory_u64(inquiry->reader->request->memory, addr, &word)
		       ? as_code(inquiry, word)
		       : 0;
}

static void search_stack(struct inquiry *inquiry)
{
	const struct usp_frame *frame = inquiry->frame;
	uint64_t word, addr = frame->sp;
	usp_regs_get(inquiry->regs, inquiry->arch->fp_reg, &inquiry->fp);
	for (; addr != inquiry->fp && addr - frame->sp < SEARCH_SIZE_MAX &&
	       inquiry->suspect_count < SUSPECTS_MAX;
	     addr += WORD) {
		if (!usp_memory_u64(inquiry->reader->request->memory, addr, &word)) {
			inquiry->stack_ends = inquiry->fp > addr;
			break;
		}
		// A copy of its own pc proves nothing: a recursion's first caller would show too.
		uint64_t pc = as_code(inquiry, word);
		if (pc && pc != frame->pc)
			inquiry->suspects[inquiry->suspect_count++] = pc;
	}
	inquiry->stack_is_clear = addr == inquiry->fp && !inquiry->suspect_count;
	if (inquiry->fp - frame->sp < SEARCH_SIZE_MAX)
		inquiry->record_pc = code_at(inquiry, inquiry->fp + WORD);
}

// On x86_64, generated code may pop its return address into any register for a while.
static void search_registers(struct inquiry *inquiry)
{
	const struct usp_regs *regs = inquiry->regs;
	unsigned link_reg = inquiry->arch->link_reg;
	bool has_link = link_reg != USP_REG_COUNT;
	uint32_t left = has_link ? regs->known & UINT32_C(1) << link_reg : regs->known;
	for (; left && !inquiry->link; left &= left - 1) {
		uint64_t pc = as_code(inquiry, regs->value[__builtin_ctz(left)]);
		if (pc && pc != inquiry->record_pc && pc != inquiry->frame->pc &&
		    (has_link || usp_jit_follows_call(inquiry->reader, pc)))
			inquiry->link = pc;
	}
}

// Whether the frame's sp is what its own code takes it for.
static bool has_exact_sp(const struct inquiry *inquiry)
{
	const struct usp_frame *frame = inquiry->frame;
	if (frame->sp_is_least || !frame->sp_is_presumed)
		return !frame->sp_is_least;
	struct usp_rule callee = usp_jit_look_ahead(inquiry->reader, frame - 1, true).rule;
	return callee.kind != USP_RULE_NONE && !(callee.flags & USP_RULE_PRESUMED);
}

// The return address that a rule gives, or 0 if that is no code or cannot be trusted.
static uint64_t caller_by(const struct inquiry *inquiry, const struct usp_rule *rule)
{
	const struct usp_arch *arch = inquiry->arch;
	uint64_t base, word;
	int32_t record;
	if (rule->kind == USP_RULE_NONE || !usp_regs_get(inquiry->regs, rule->cfa_reg, &base))
		return 0;
	uint64_t cfa = base + rule->cfa_offset;
	bool is_confirmed =
		usp_rule_has_frame_record(rule, arch, &record) && cfa + record == inquiry->fp;
	if (rule->cfa_reg == arch->sp_reg && !is_confirmed && !has_exact_sp(inquiry))
		return 0;
	if (rule->return_reg == USP_REG_COUNT)
		return code_at(inquiry, cfa + rule->return_offset);
	return usp_regs_get(inquiry->regs, rule->return_reg, &word) ? as_code(inquiry, word) : 0;
}

// Whether the call before `return_pc` leads to the frame's pc, and by a rule that leads back.
static bool was_called_from(const struct inquiry *inquiry, uint64_t return_pc, struct usp_rule *ret)
{
	if (!return_pc)
		return false;
	*ret = usp_jit_rule_since_call(inquiry->reader, inquiry->frame, return_pc);
	return caller_by(inquiry, ret) == return_pc;
}

static bool find_call(const struct inquiry *inquiry, struct usp_rule *ret)
{
	for (size_t i = 0; i < inquiry->suspect_count; i++) {
		if (was_called_from(inquiry, inquiry->suspects[i], ret))
			return true;
	}
	return was_called_from(inquiry, inquiry->link, ret) ||
	       was_called_from(inquiry, inquiry->record_pc, ret);
}

// Whether a rule by the frame pointer describes a frame as large as the one on the stack.
static bool fits(const struct inquiry *inquiry, const struct usp_rule *rule)
{
	return rule->frame_size &&
	       inquiry->fp + rule->cfa_offset - inquiry->frame->sp == (uint64_t)rule->frame_size;
}

// The prologue may be that of the function before.
static bool find_prologue(const struct inquiry *inquiry, struct usp_rule *ret)
{
	*ret = usp_jit_rule_since_prologue(inquiry->reader, inquiry->frame);
	return caller_by(inquiry, ret) && (ret->cfa_reg != inquiry->arch->fp_reg ||
					   fits(inquiry, ret) || !has_exact_sp(inquiry));
}

// Where sp may be off, the size of a frame proves nothing either way.
static bool find_function(const struct inquiry *inquiry, struct usp_rule *ret)
{
	if (has_exact_sp(inquiry))
		return false;
	*ret = usp_jit_rule_of_function(inquiry->reader, inquiry->frame);
	return caller_by(inquiry, ret);
}

// JITs keep frame pointers as a rule. A file that we cannot read gets no such credit.
static bool may_follow_frame_pointer(const struct inquiry *inquiry)
{
	return !inquiry->frame->mapping->module;
}

static bool look_ahead(const struct inquiry *inquiry, bool far, struct usp_rule *ret)
{
	struct usp_jit_finding found = usp_jit_look_ahead(inquiry->reader, inquiry->frame, far);
	*ret = found.rule;
	if (caller_by(inquiry, ret))
		return true;
	if (!may_follow_frame_pointer(inquiry) || found.sets_frame_pointer)
		return false;
	*ret = usp_frame_record_rule(inquiry->arch);
	if (found.uses_frame_pointer ||
	    (inquiry->stack_is_clear && (!inquiry->link || (far && found.drops_link))))
		return true;
	if (far || !inquiry->record_pc || found.rule.kind != USP_RULE_NONE)
		return false;
	struct usp_rule body = usp_jit_rule_of_function(inquiry->reader, inquiry->frame);
	return fits(inquiry, &body);
}

// The cheaper evidence comes first.
static bool find_rule(const struct inquiry *inquiry, struct usp_rule *ret)
{
	// On arm64 the instructions are always worth reading: they tell where the frame ends.
	if (may_follow_frame_pointer(inquiry) && inquiry->stack_is_clear &&
	    !inquiry->frame->interrupted && inquiry->arch == &usp_arch_x86_64) {
		*ret = usp_frame_record_rule(inquiry->arch);
		return true;
	}
	return look_ahead(inquiry, false, ret) || look_ahead(inquiry, true, ret) ||
	       find_call(inquiry, ret) || find_function(inquiry, ret) ||
	       find_prologue(inquiry, ret);
}

enum usp_stop usp_jit_rule(struct usp_jit_reader *reader, const struct usp_frame *frame,
			   const struct usp_regs *regs, uint64_t pc_mask, struct usp_rule *ret)
{
	struct inquiry inquiry = {
		.reader = reader,
		.arch = reader->request->arch,
		.frame = frame,
		.regs = regs,
		.pc_mask = pc_mask,
	};
	search_stack(&inquiry);
	if (frame->interrupted)
		search_registers(&inquiry);
	if (find_rule(&inquiry, ret))
		return USP_GO_ON;
	return inquiry.stack_ends && !inquiry.suspect_count ? USP_STOP_NO_MEMORY : USP_STOP_NO_RULE;
}
