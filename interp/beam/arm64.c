// The JIT's conventions on arm64 (erts/emulator/beam/jit/arm). The Erlang stack pointer is x20, and
// sp stays on the C stack, at or just below the scheduler's registers in x19.
#include "machine.h"

enum {
	REGISTERS = 19,
	STACK = 20,
	PROCESS = 21,
	INSTRUCTION_SIZE = 4,
	// In a module, x20 is loaded again straight after a call to C.
	MODULE_ROUTE_STEPS = 8,
	STUB_ROUTE_STEPS = 96,
	MAX_EPILOGUE_STEPS = 8,
	MAX_VENEER_STEPS = 5,
};

#define PUSH_LINK 0xf81f8e9e // str x30, [x20, -8]!
#define POP_LINK 0xf840869e // ldr x30, [x20], 8
#define TAKE_PROCESS 0xaa0003f5 // mov x21, x0
#define TEST_CODE_INDEX 0xf1000f1f // cmp x24, 3
#define RETURN 0xd65f03c0 // ret
#define JUMP_BY_X14 0xd61f01c0 // br x14

static uint32_t field(uint32_t op, unsigned low, unsigned width)
{
	return op >> low & ((1u << width) - 1);
}

static int64_t signed_field(uint32_t op, unsigned low, unsigned width)
{
	int64_t value = field(op, low, width);
	return value >> (width - 1) ? value - (INT64_C(1) << width) : value;
}

static bool is_jump(uint32_t op)
{
	return op >> 26 == 0x05;
}

static int64_t jump_distance(uint32_t op)
{
	return signed_field(op, 0, 26) * INSTRUCTION_SIZE;
}

static bool is_direct_call(uint32_t op)
{
	return op >> 26 == 0x25;
}

static bool is_call(uint32_t op)
{
	return is_direct_call(op) || (op & 0xfffffc1f) == 0xd63f0000;
}

// br and ret, and the udf that marks what is never reached.
static bool leaves(uint32_t op)
{
	return (op & 0xffbffc1f) == 0xd61f0000 || op >> 16 == 0;
}

static bool tests_flags(uint32_t op)
{
	return op >> 24 == 0x54;
}

// cbz and cbnz.
static bool tests_register(uint32_t op)
{
	return field(op, 25, 6) == 0x1a;
}

static bool tests_bit(uint32_t op)
{
	return field(op, 25, 6) == 0x1b;
}

// A load or store of one or two registers at a constant offset.
struct access {
	bool load, vector;
	uint8_t base, first, second;
	int64_t offset, size;
};

static bool decode_access(uint32_t op, struct access *ret)
{
	*ret = (struct access){
		.load = field(op, 22, 1),
		.vector = field(op, 26, 1),
		.base = field(op, 5, 5),
		.first = field(op, 0, 5),
		.second = field(op, 0, 5),
	};
	unsigned size_bits = field(op, 30, 2);
	if ((op & 0x3b800000) == 0x29000000) {
		int64_t each = 4 << (ret->vector ? size_bits : size_bits >> 1);
		ret->second = field(op, 10, 5);
		ret->offset = signed_field(op, 15, 7) * each;
		ret->size = 2 * each;
		return true;
	}
	ret->size = ret->vector && field(op, 23, 1) ? 16 : 1 << size_bits;
	if ((op & 0x3b000000) == 0x39000000)
		ret->offset = field(op, 10, 12) * ret->size;
	else if ((op & 0x3b200c00) == 0x38000000)
		ret->offset = signed_field(op, 12, 9);
	else
		return false;
	return true;
}

static bool owns(const struct usp_regs *regs)
{
	uint64_t registers;
	return !usp_regs_get(regs, REGISTERS, &registers) ||
	       (registers % USP_BEAM_REGISTERS_ALIGNMENT == 0 &&
		registers - regs->value[USP_ARM64_SP] <= USP_BEAM_MAX_C_STACK_DISTANCE);
}

// movz and movk x14, or ldr x14 from the constant pool.
static bool builds_target(uint32_t op)
{
	return (op & 0xdf80001f) == 0xd280000e || (op & 0xff00001f) == 0x5800000e;
}

static bool in_veneer(struct usp_memory *memory, const struct usp_beam_point *point)
{
	uint64_t pc = point->regs.pc;
	uint32_t op;
	for (size_t left = MAX_VENEER_STEPS; left && usp_memory_u32(memory, pc, &op); left--) {
		if (is_jump(op))
			return !usp_beam_in_module(&point->site, pc + jump_distance(op));
		if (!builds_target(op))
			return op == JUMP_BY_X14;
		pc += INSTRUCTION_SIZE;
	}
	return false;
}

// Only a BIF, a NIF and a receive are followed by a renewal of the code index. Then a NIF's result
// is tested by cbz, and after a BIF the process's flags.
static enum usp_beam_callee find_callee(struct usp_memory *memory, uint64_t pc)
{
	bool renewed = false;
	uint32_t op;
	for (size_t left = 40; left && usp_memory_u32(memory, pc, &op); left--) {
		if (renewed && tests_flags(op))
			return USP_BEAM_CALLEE_BIF;
		if (renewed && tests_register(op) && !field(op, 24, 1))
			return USP_BEAM_CALLEE_NIF;
		if (tests_flags(op) || tests_register(op) || is_jump(op) || leaves(op))
			break;
		renewed |= op == TEST_CODE_INDEX;
		pc += INSTRUCTION_SIZE;
	}
	return USP_BEAM_CALLEE_HELPER;
}

static bool find_route(struct usp_memory *memory, const struct usp_beam_point *point,
		       struct usp_beam_route *ret)
{
	*ret = (struct usp_beam_route){ USP_BEAM_STACK_LIVE, USP_BEAM_CALLEE_HELPER };
	uint64_t pc = point->regs.pc;
	bool shared = point->shared, stack_known = false;
	if (shared && !point->interrupted)
		ret->callee = find_callee(memory, pc);
	for (size_t left = shared ? STUB_ROUTE_STEPS : MODULE_ROUTE_STEPS; left; left--) {
		uint32_t op;
		struct access access;
		if (!usp_memory_u32(memory, pc, &op))
			return false;
		if (op == TAKE_PROCESS) // The result of erts_schedule.
			ret->stack = USP_BEAM_STACK_NONE;
		if (op == TAKE_PROCESS || leaves(op) || (!shared && (is_jump(op) || is_call(op))))
			break;
		if (!stack_known && decode_access(op, &access) && !access.vector &&
		    access.base == PROCESS && (access.first == STACK || access.second == STACK)) {
			stack_known = true;
			ret->stack = access.load ? USP_BEAM_STACK_STORED : USP_BEAM_STACK_LIVE;
		}
		pc += is_jump(op) ? jump_distance(op) : INSTRUCTION_SIZE;
	}
	return true;
}

static uint64_t scheduler_registers(const struct usp_regs *regs)
{
	return usp_beam_reg(regs, REGISTERS);
}

// A function keeps its return address on the Erlang stack from its first instruction until just
// before it returns or makes a tail call.
static bool function_holds_link(struct usp_memory *memory, const struct usp_beam_point *point)
{
	uint64_t pc = point->regs.pc;
	uint32_t op;
	if (usp_memory_u32(memory, pc, &op) && op == PUSH_LINK)
		return true;
	for (size_t i = 1; i <= MAX_EPILOGUE_STEPS; i++) {
		if (!usp_memory_u32(memory, pc - i * INSTRUCTION_SIZE, &op) || is_jump(op) ||
		    is_call(op) || leaves(op))
			break;
		if (op == POP_LINK)
			return true;
	}
	return false;
}

static uint64_t find_link(struct usp_memory *memory, const struct usp_beam_point *point)
{
	const struct usp_regs *regs = &point->regs;
	uint64_t link = point->interrupted ? usp_beam_reg(regs, USP_ARM64_LR) : 0;
	if (point->site.code)
		return link && function_holds_link(memory, point) ? link : 0;
	// Shared code that calls anything first pushes a frame record on the C stack.
	uint64_t registers = scheduler_registers(regs);
	if (regs->value[USP_ARM64_SP] < registers &&
	    !usp_memory_u64(memory, registers - USP_BEAM_WORD, &link))
		return 0;
	return link;
}

// A call that never returns is followed by another clause, which cannot start by using flags or a
// result in x0, or by taking registers back from the process.
static bool may_leave_unset(struct usp_memory *memory, uint64_t pc)
{
	uint32_t op;
	struct access access;
	if (!usp_memory_u32(memory, pc, &op))
		return false;
	bool selects = (op & 0x3fe00800) == 0x1a800000;
	return tests_flags(op) || selects || (tests_register(op) && field(op, 0, 5) == 0) ||
	       (decode_access(op, &access) && access.load && access.base == PROCESS);
}

static uint64_t build_target(struct usp_memory *memory, uint64_t pc, uint32_t op, uint64_t target)
{
	if (op >> 24 == 0x58)
		return usp_memory_u64(memory, pc + signed_field(op, 5, 19) * INSTRUCTION_SIZE,
				      &target)
			       ? target
			       : 0;
	bool keeps = field(op, 29, 1);
	return (keeps ? target : 0) | (uint64_t)field(op, 5, 16) << 16 * field(op, 21, 2);
}

// Whether the usual way through shared code returns. That which calls a BIF does, but not for
// erlang:error/1.
static bool is_helper(const struct usp_beam_search *search, uint64_t pc)
{
	uint64_t target = 0;
	uint32_t op;
	for (size_t left = STUB_ROUTE_STEPS; left && usp_memory_u32(search->memory, pc, &op);
	     left--) {
		bool in_module = usp_beam_in_module(search->frame->site, pc);
		if (is_jump(op) || (in_module && op == JUMP_BY_X14)) {
			pc = is_jump(op) ? pc + jump_distance(op) : target;
			continue;
		}
		if (in_module && builds_target(op))
			target = build_target(search->memory, pc, op, target);
		else if (in_module || leaves(op) || op == TEST_CODE_INDEX)
			return !in_module && op == RETURN;
		pc += INSTRUCTION_SIZE;
	}
	return false;
}

static bool passes_call(struct usp_beam_search *search, uint64_t return_addr)
{
	uint64_t pc = return_addr - INSTRUCTION_SIZE;
	uint32_t op;
	if (may_leave_unset(search->memory, return_addr))
		return true;
	if (!usp_memory_u32(search->memory, pc, &op) || !is_direct_call(op) ||
	    !is_helper(search, pc + jump_distance(op)))
		return false;
	search->may_be_settled = true;
	return true;
}

static enum usp_beam_flow follow(struct usp_beam_search *search, struct usp_beam_path *path)
{
	uint64_t pc = path->pc;
	uint32_t op;
	struct access access;
	if (!usp_memory_u32(search->memory, pc, &op) || leaves(op))
		return USP_BEAM_FLOW_LOST;
	path->pc += INSTRUCTION_SIZE;
	if (is_jump(op))
		return usp_beam_search_jump(search, path, pc + jump_distance(op));
	if (is_call(op))
		return passes_call(search, path->pc) ? USP_BEAM_FLOW_ON : USP_BEAM_FLOW_SETTLED;
	// add or sub x20, x20, #immediate
	bool moves_stack = (op & 0xbf8003ff) == 0x91000294;
	if (op == POP_LINK || (moves_stack && field(op, 30, 1)))
		return USP_BEAM_FLOW_RELEASED;
	if (moves_stack)
		path->sp += field(op, 10, 12) << 12 * field(op, 22, 1);
	else if (tests_flags(op) || tests_register(op) || tests_bit(op))
		usp_beam_search_branch(search, path,
				       pc + signed_field(op, 5, tests_bit(op) ? 14 : 19) *
						       INSTRUCTION_SIZE);
	else if (decode_access(op, &access) && access.base == STACK && access.offset >= 0)
		usp_beam_search_reach(search,
				      usp_beam_untag(path->sp + access.offset + access.size + 7));
	return USP_BEAM_FLOW_ON;
}

static bool skip_unset(struct usp_memory *memory, const struct usp_beam_frame *frame, uint64_t *ret)
{
	struct usp_beam_search search = { .memory = memory, .frame = frame, .follow = follow };
	if (!frame->point->site.code && !passes_call(&search, frame->pc)) {
		*ret = frame->sp;
		return true;
	}
	return usp_beam_search_run(&search, (struct usp_beam_path){ frame->pc, frame->sp, false },
				   ret);
}

const struct usp_beam_machine usp_beam_arm64 = {
	.process_reg = PROCESS,
	.stack_reg = STACK,
	.owns = owns,
	.in_veneer = in_veneer,
	.find_route = find_route,
	.scheduler_registers = scheduler_registers,
	.find_link = find_link,
	.skip_unset = skip_unset,
};
