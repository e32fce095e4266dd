// The JIT's conventions on x86_64 (erts/emulator/beam/jit/x86). Erlang code runs with rsp on the
// Erlang stack, and moves it to the scheduler's registers, just below rbx, to call C.
#include "interp/x86_decode.h"
#include "machine.h"

enum {
	RAX = 0,
	RBX = 3,
	RSP = 4,
	RBP = 5,
	RDI = 7,
	R12 = 12,
	R13 = 13,
};

enum {
	OP_PUSH_RBP = 0x55,
	OP_ARITHMETIC_32 = 0x81,
	OP_ARITHMETIC_8 = 0x83,
	OP_TEST = 0x85,
	OP_STORE = 0x89,
	OP_LOAD = 0x8b,
	OP_LEA = 0x8d,
	OP_STOS = 0xab,
	OP_SET_EAX = 0xb8,
	OP_SET_ECX = 0xb9,
	OP_RET = 0xc3,
	OP_LEAVE = 0xc9,
	OP_CALL = 0xe8,
	OP_JUMP_32 = 0xe9,
	OP_JUMP_8 = 0xeb,
	OP_TEST_IMMEDIATE = 0xf7,
	OP_INDIRECT = 0xff,
	OP_UD2 = USP_X86_MAP_0F | 0x0b,
	// In the `reg` field.
	ARITHMETIC_ADD = 0,
	ARITHMETIC_SUB = 5,
	INDIRECT_CALL = 2,
	INDIRECT_JUMP = 4,
};

enum {
	// A bitstring of any number of segments is built in one stay on the C stack.
	MAX_ROUTE_STEPS = 1024,
	MAX_HELPER_STEPS = 96,
	NEAR_CALL_SIZE = 5,
	TABLE_CALL_SIZE = 6,
	MAX_FRAME_SIZE = 1024 * USP_BEAM_WORD,
};

static bool fetch(struct usp_memory *memory, uint64_t pc, struct usp_x86_instruction *ret)
{
	uint8_t bytes[USP_X86_MAX_SIZE];
	return usp_x86_decode(bytes, usp_memory_read_some(memory, pc, bytes, sizeof(bytes)), ret);
}

static bool is_move(const struct usp_x86_instruction *op, uint8_t to, uint8_t from)
{
	return op->wide && ((op->opcode == OP_STORE && op->rm == to && op->reg == from) ||
			    (op->opcode == OP_LOAD && op->reg == to && op->rm == from));
}

static bool loads_stop(const struct usp_x86_instruction *op)
{
	return op->opcode == OP_LOAD && op->reg == RSP && op->base == R13;
}

static bool is_arithmetic(const struct usp_x86_instruction *op, uint8_t operation, uint8_t reg)
{
	return (op->opcode == OP_ARITHMETIC_8 || op->opcode == OP_ARITHMETIC_32) && op->wide &&
	       op->reg == operation && op->rm == reg;
}

static bool is_jump(const struct usp_x86_instruction *op)
{
	return op->opcode == OP_JUMP_8 || op->opcode == OP_JUMP_32;
}

static bool is_branch(const struct usp_x86_instruction *op)
{
	return (op->opcode & ~0xf) == 0x70 || (op->opcode & ~0xf) == (USP_X86_MAP_0F | 0x80);
}

static bool is_indirect(const struct usp_x86_instruction *op, uint8_t operation)
{
	return op->opcode == OP_INDIRECT && op->reg == operation;
}

// A target that is out of reach is called or jumped to through a table.
static bool is_through_table(const struct usp_x86_instruction *op, uint8_t operation)
{
	return is_indirect(op, operation) && op->base == USP_X86_NO_REG &&
	       op->rm == USP_X86_NO_REG && op->index == USP_X86_NO_REG;
}

// Only a BIF, a NIF and a receive are followed by `cmovnz r12, ...`.
static bool renews_code_index(const struct usp_x86_instruction *op)
{
	return op->opcode == (USP_X86_MAP_0F | 0x45) && op->reg == R12;
}

static bool on_c_stack(const struct usp_regs *regs)
{
	return usp_beam_reg(regs, USP_X86_RBX) - regs->value[USP_X86_RSP] <=
	       USP_BEAM_MAX_C_STACK_DISTANCE;
}

static bool owns(const struct usp_regs *regs)
{
	uint64_t registers;
	if (!usp_regs_get(regs, USP_X86_RBX, &registers))
		return true;
	// r12 is the code index, once the scheduler has run a process.
	return registers && registers % USP_BEAM_REGISTERS_ALIGNMENT == 0 &&
	       (on_c_stack(regs) || usp_beam_reg(regs, USP_X86_R12) <= USP_BEAM_CODE_INDEXES);
}

static bool in_veneer(struct usp_memory *memory, const struct usp_beam_point *point)
{
	struct usp_x86_instruction op;
	uint64_t pc = point->regs.pc;
	return fetch(memory, pc, &op) &&
	       ((is_jump(&op) && !usp_beam_in_module(&point->site, pc + op.size + op.immediate)) ||
		is_through_table(&op, INDIRECT_JUMP));
}

// After the code index is renewed, a NIF's result is tested, and after a BIF the process's flags.
static enum usp_beam_callee find_callee(struct usp_memory *memory, uint64_t pc)
{
	struct usp_x86_instruction op;
	for (size_t left = 12; left && fetch(memory, pc, &op); left--) {
		pc += op.size;
		if (op.opcode == OP_RET || is_jump(&op) || is_branch(&op))
			break;
		if (!renews_code_index(&op) || !fetch(memory, pc, &op))
			continue;
		if (op.opcode == OP_TEST && op.rm == RAX)
			return USP_BEAM_CALLEE_NIF;
		if (op.opcode == OP_TEST_IMMEDIATE && op.base == R13)
			return USP_BEAM_CALLEE_BIF;
		break;
	}
	return USP_BEAM_CALLEE_HELPER;
}

static bool find_route(struct usp_memory *memory, const struct usp_beam_point *point,
		       struct usp_beam_route *ret)
{
	*ret = (struct usp_beam_route){ USP_BEAM_STACK_LIVE, USP_BEAM_CALLEE_HELPER };
	if (point->interrupted && !on_c_stack(&point->regs))
		return true;
	uint64_t pc = point->regs.pc;
	if (!point->interrupted && point->shared)
		ret->callee = find_callee(memory, pc);
	struct usp_x86_instruction op;
	for (size_t left = MAX_ROUTE_STEPS; left && fetch(memory, pc, &op); left--) {
		if (is_move(&op, RSP, RBP))
			ret->stack = USP_BEAM_STACK_PARKED;
		else if (loads_stop(&op))
			ret->stack = USP_BEAM_STACK_STORED;
		else if (is_move(&op, R13, RAX)) // The result of erts_schedule.
			ret->stack = USP_BEAM_STACK_NONE;
		else if (op.opcode == OP_RET)
			ret->stack = USP_BEAM_STACK_CALLERS;
		if (ret->stack != USP_BEAM_STACK_LIVE)
			return true;
		if (op.opcode == OP_UD2 || is_indirect(&op, INDIRECT_JUMP))
			break;
		pc += op.size + (is_jump(&op) ? op.immediate : 0);
	}
	return false;
}

static uint64_t scheduler_registers(const struct usp_regs *regs)
{
	return regs->value[USP_X86_RSP];
}

struct x86_search {
	struct usp_beam_search search;
	// Runs of slots are cleared with `stos`. `rdi` is 0 outside such a run.
	uint64_t rdi, rcx;
	uint64_t rbp;
};

// A call that never returns is followed by another clause, which cannot start by using flags or a
// result in rax. Calls in guards are followed by just that.
static bool follows_guard(struct usp_memory *memory, uint64_t pc)
{
	struct usp_x86_instruction op;
	if (!fetch(memory, pc, &op))
		return false;
	unsigned row = op.opcode & ~0xf;
	return is_branch(&op) || row == (USP_X86_MAP_0F | 0x40) || row == (USP_X86_MAP_0F | 0x90) ||
	       (op.opcode == OP_TEST && op.rm == RAX);
}

// Of a call or a jump that ends at `end`. 0 if it is computed.
static uint64_t target_of(struct usp_memory *memory, const struct usp_x86_instruction *op,
			  uint64_t end)
{
	uint64_t target;
	if (op->opcode != OP_INDIRECT)
		return end + op->immediate;
	return is_through_table(op, op->reg) &&
			       usp_memory_u64(memory, end + op->displacement, &target)
		       ? target
		       : 0;
}

// Whether the usual way through shared code returns. That which calls a BIF does, but not for
// erlang:error/1.
static bool is_helper(const struct usp_beam_search *search, uint64_t pc)
{
	struct usp_x86_instruction op;
	for (size_t left = MAX_HELPER_STEPS; left && pc && fetch(search->memory, pc, &op); left--) {
		if (is_jump(&op) || is_indirect(&op, INDIRECT_JUMP))
			pc = target_of(search->memory, &op, pc + op.size);
		else if (usp_beam_in_module(search->frame->site, pc) || renews_code_index(&op) ||
			 op.opcode == OP_UD2)
			break;
		else if (op.opcode == OP_RET)
			return true;
		else
			pc += op.size;
	}
	return false;
}

static bool passes_call(struct usp_beam_search *search, uint64_t return_addr, uint64_t target)
{
	if (follows_guard(search->memory, return_addr))
		return true;
	if (!is_helper(search, target))
		return false;
	// A collection takes nothing else for a return address.
	search->may_be_settled |= return_addr % 4 == 0;
	return true;
}

static uint64_t target_before(struct usp_memory *memory, uint64_t return_addr)
{
	struct usp_x86_instruction op;
	for (size_t size = NEAR_CALL_SIZE; size <= TABLE_CALL_SIZE; size++) {
		if (fetch(memory, return_addr - size, &op) && op.size == size &&
		    (op.opcode == OP_CALL || is_through_table(&op, INDIRECT_CALL)))
			return target_of(memory, &op, return_addr);
	}
	return 0;
}

static size_t stored_size(const struct usp_x86_instruction *op)
{
	bool whole_vector = op->opcode == (USP_X86_MAP_0F | 0x7f) ||
			    op->opcode == (USP_X86_MAP_0F | 0x29) ||
			    (op->opcode == (USP_X86_MAP_0F | 0x11) && op->prefix < 0xf2);
	return whole_vector ? op->vector_size : USP_BEAM_WORD;
}

static void note_slot(struct usp_beam_search *search, const struct usp_beam_path *path,
		      const struct usp_x86_instruction *op)
{
	if (op->base != RSP || op->index != USP_X86_NO_REG || op->opcode == OP_LEA ||
	    op->displacement < 0)
		return;
	uint64_t size = stored_size(op), offset = op->displacement;
	if (op->evex && op->displacement_size == 1)
		offset *= size;
	usp_beam_search_reach(search, path->sp + usp_beam_untag(offset) + size);
}

static void note_clearing(struct x86_search *x86, const struct usp_beam_path *path,
			  const struct usp_x86_instruction *op)
{
	if (is_move(op, RDI, RSP) || (op->opcode == OP_LEA && op->reg == RDI && op->base == RSP)) {
		x86->rdi = path->sp + op->displacement;
	} else if (op->opcode == OP_SET_ECX) {
		x86->rcx = op->immediate;
	} else if (x86->rdi && is_arithmetic(op, ARITHMETIC_ADD, RDI)) {
		x86->rdi += op->immediate;
	} else if (x86->rdi && op->opcode == OP_STOS) {
		x86->rdi += (op->prefix == 0xf3 ? x86->rcx : 1) * USP_BEAM_WORD;
		usp_beam_search_reach(&x86->search, x86->rdi);
	} else if (op->opcode != OP_SET_EAX && !(op->opcode == OP_STORE && op->base == RSP)) {
		x86->rdi = 0;
	}
}

// Under +JPperf a frame is released by `leave`. Shared code may have pushed frames of its own.
static enum usp_beam_flow leave_frame(const struct x86_search *x86, struct usp_beam_path *path)
{
	const struct usp_beam_frame *frame = x86->search.frame;
	uint64_t rbp = x86->rbp;
	for (size_t left = 4; left && rbp && rbp < frame->sp; left--) {
		if (!usp_memory_u64(x86->search.memory, rbp, &rbp))
			return USP_BEAM_FLOW_LOST;
	}
	if (rbp - frame->sp > MAX_FRAME_SIZE)
		return USP_BEAM_FLOW_LOST;
	path->sp = rbp;
	return USP_BEAM_FLOW_RELEASED;
}

static enum usp_beam_flow follow_on_erlang_stack(struct usp_beam_search *search,
						 struct usp_beam_path *path,
						 const struct usp_x86_instruction *op)
{
	struct x86_search *x86 = USP_CONTAINER_OF(search, struct x86_search, search);
	note_slot(search, path, op);
	note_clearing(x86, path, op);
	if (is_move(op, RBP, RSP))
		x86->rbp = path->sp;
	else if (op->opcode == OP_LEA && op->reg == RSP && op->base == RBX)
		path->on_c_stack = true;
	else if (is_arithmetic(op, ARITHMETIC_ADD, RSP))
		path->sp += op->immediate;
	else if (op->opcode == OP_RET || is_arithmetic(op, ARITHMETIC_SUB, RSP))
		return USP_BEAM_FLOW_RELEASED;
	else if (op->opcode == OP_PUSH_RBP) // A prologue, or an error exit.
		return USP_BEAM_FLOW_SETTLED;
	else if (op->opcode == OP_LEAVE)
		return leave_frame(x86, path);
	else if (op->opcode == OP_CALL || is_indirect(op, INDIRECT_CALL))
		return passes_call(search, path->pc, target_of(search->memory, op, path->pc))
			       ? USP_BEAM_FLOW_ON
			       : USP_BEAM_FLOW_SETTLED;
	// A jump table is indexed by something other than the code index.
	else if (is_indirect(op, INDIRECT_JUMP))
		return op->index == USP_X86_NO_REG || op->index == R12 ? USP_BEAM_FLOW_RELEASED
								       : USP_BEAM_FLOW_LOST;
	return USP_BEAM_FLOW_ON;
}

static enum usp_beam_flow follow(struct usp_beam_search *search, struct usp_beam_path *path)
{
	struct usp_x86_instruction op;
	if (!fetch(search->memory, path->pc, &op) || op.opcode == OP_UD2)
		return USP_BEAM_FLOW_LOST;
	path->pc += op.size;
	if (is_jump(&op))
		return usp_beam_search_jump(search, path, path->pc + op.immediate);
	if (is_branch(&op))
		usp_beam_search_branch(search, path, path->pc + op.immediate);
	if (!path->on_c_stack)
		return follow_on_erlang_stack(search, path, &op);
	path->on_c_stack = !is_move(&op, RSP, RBP) && !loads_stop(&op);
	return USP_BEAM_FLOW_ON;
}

static bool skip_unset(struct usp_memory *memory, const struct usp_beam_frame *frame, uint64_t *ret)
{
	const struct usp_beam_point *point = frame->point;
	struct x86_search x86 = { .search = {
					  .memory = memory, .frame = frame, .follow = follow } };
	struct usp_beam_path path = { frame->pc, frame->sp, false };
	x86.rbp = usp_beam_reg(&point->regs, USP_X86_RBP);
	if (point->site.code) {
		path.on_c_stack = !point->interrupted || on_c_stack(&point->regs);
		uint64_t rdi = usp_beam_reg(&point->regs, USP_X86_RDI);
		x86.rdi = rdi - frame->sp < MAX_FRAME_SIZE ? rdi : 0;
		x86.rcx = usp_beam_reg(&point->regs, USP_X86_RCX);
	} else if (!passes_call(&x86.search, frame->pc, target_before(memory, frame->pc))) {
		*ret = frame->sp;
		return true;
	}
	return usp_beam_search_run(&x86.search, path, ret);
}

const struct usp_beam_machine usp_beam_x86_64 = {
	.process_reg = USP_X86_R13,
	.stack_reg = USP_X86_RSP,
	.owns = owns,
	.in_veneer = in_veneer,
	.find_route = find_route,
	.scheduler_registers = scheduler_registers,
	.skip_unset = skip_unset,
};
