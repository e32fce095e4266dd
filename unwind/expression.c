#include "expression.h"

#include <dwarf.h>

enum {
	STACK_MAX = 32,
	STEPS_MAX = 512, // Branches can loop.
	X86_RIP = 16,
	BRANCH_SIZE = 3,
};

struct machine {
	const struct usp_expression_input *input;
	uint64_t stack[STACK_MAX];
	size_t depth;
	enum usp_stop failure; // The first; later operations work on zeroes.
};

static void fail(struct machine *machine, enum usp_stop failure)
{
	if (machine->failure == USP_GO_ON)
		machine->failure = failure;
}

static void push(struct machine *machine, uint64_t value)
{
	if (machine->depth == STACK_MAX)
		fail(machine, USP_STOP_NO_RULE);
	else
		machine->stack[machine->depth++] = value;
}

static uint64_t peek(struct machine *machine, uint64_t index)
{
	if (index < machine->depth)
		return machine->stack[machine->depth - 1 - index];
	fail(machine, USP_STOP_NO_RULE);
	return 0;
}

static uint64_t pop(struct machine *machine)
{
	uint64_t value = peek(machine, 0);
	machine->depth -= machine->depth > 0;
	return value;
}

static uint64_t read_register(struct machine *machine, uint64_t reg)
{
	const struct usp_expression_input *input = machine->input;
	uint64_t value = 0;
	if (input->arch == &usp_arch_x86_64 && reg == X86_RIP)
		return input->regs->pc;
	if (!usp_regs_get_for_rule(input->regs, reg, &value))
		fail(machine, USP_STOP_BAD_FRAME);
	return value;
}

static uint64_t read_memory(struct machine *machine, uint64_t addr, uint64_t size)
{
	uint64_t value = 0;
	if (size > sizeof(value))
		fail(machine, USP_STOP_NO_RULE);
	else if (!usp_memory_read(machine->input->memory, addr, &value, size))
		fail(machine, USP_STOP_NO_MEMORY);
	return value;
}

static bool calculate(uint8_t atom, uint64_t left, uint64_t right, uint64_t *ret)
{
	int64_t signed_left = left, signed_right = right;
	switch (atom) {
	case DW_OP_and:
		return *ret = left & right, true;
	case DW_OP_or:
		return *ret = left | right, true;
	case DW_OP_xor:
		return *ret = left ^ right, true;
	case DW_OP_plus:
		return *ret = left + right, true;
	case DW_OP_minus:
		return *ret = left - right, true;
	case DW_OP_mul:
		return *ret = left * right, true;
	case DW_OP_div:
		if (right)
			*ret = signed_right == -1 ? -left : (uint64_t)(signed_left / signed_right);
		return right;
	case DW_OP_mod:
		if (right)
			*ret = left % right;
		return right;
	case DW_OP_shl:
		return *ret = right < 64 ? left << right : 0, true;
	case DW_OP_shr:
		return *ret = right < 64 ? left >> right : 0, true;
	case DW_OP_shra:
		return *ret = signed_left >> USP_MIN(right, 63), true;
	case DW_OP_eq:
		return *ret = left == right, true;
	case DW_OP_ne:
		return *ret = left != right, true;
	case DW_OP_lt:
		return *ret = signed_left < signed_right, true;
	case DW_OP_le:
		return *ret = signed_left <= signed_right, true;
	case DW_OP_gt:
		return *ret = signed_left > signed_right, true;
	case DW_OP_ge:
		return *ret = signed_left >= signed_right, true;
	default:
		return false;
	}
}

// Moves the top entry down below the next `count - 1`.
static void rotate(struct machine *machine, size_t count)
{
	if (machine->depth < count) {
		fail(machine, USP_STOP_NO_RULE);
		return;
	}
	uint64_t *first = &machine->stack[machine->depth - count], top = first[count - 1];
	memmove(first + 1, first, (count - 1) * sizeof(*first));
	*first = top;
}

// For the operations that end by pushing one value.
static uint64_t produce(struct machine *machine, const Dwarf_Op *op)
{
	uint64_t value;
	switch (op->atom) {
	case DW_OP_lit0 ... DW_OP_lit31:
		return op->atom - DW_OP_lit0;
	case DW_OP_const1u ... DW_OP_consts:
		return op->number;
	case DW_OP_addr:
		return op->number + machine->input->bias;
	case DW_OP_call_frame_cfa:
		return machine->input->cfa;
	case DW_OP_reg0 ... DW_OP_reg31:
		return read_register(machine, op->atom - DW_OP_reg0);
	case DW_OP_regx:
		return read_register(machine, op->number);
	case DW_OP_breg0 ... DW_OP_breg31:
		return read_register(machine, op->atom - DW_OP_breg0) + op->number;
	case DW_OP_bregx:
		return read_register(machine, op->number) + op->number2;
	case DW_OP_dup:
		return peek(machine, 0);
	case DW_OP_over:
		return peek(machine, 1);
	case DW_OP_pick:
		return peek(machine, op->number);
	case DW_OP_deref:
		return read_memory(machine, pop(machine), sizeof(uint64_t));
	case DW_OP_deref_size:
		return read_memory(machine, pop(machine), op->number);
	case DW_OP_plus_uconst:
		return pop(machine) + op->number;
	case DW_OP_neg:
		return -pop(machine);
	case DW_OP_not:
		return ~pop(machine);
	case DW_OP_abs:
		value = pop(machine);
		return (int64_t)value < 0 ? -value : value;
	default:
		value = pop(machine);
		if (!calculate(op->atom, pop(machine), value, &value))
			fail(machine, USP_STOP_NO_RULE);
		return value;
	}
}

// The index of the operation at which a branch lands; the count if it lands on the end.
static size_t branch_target(struct machine *machine, struct usp_expression expression,
			    const Dwarf_Op *branch)
{
	uint64_t offset = branch->offset + BRANCH_SIZE + (int16_t)branch->number;
	for (size_t i = 0; i < expression.count; i++) {
		if (expression.ops[i].offset == offset)
			return i;
	}
	if ((int64_t)offset < (int64_t)expression.ops[expression.count - 1].offset)
		fail(machine, USP_STOP_NO_RULE);
	return expression.count;
}

enum usp_stop usp_expression_evaluate(struct usp_expression expression,
				      const struct usp_expression_input *input, uint64_t *ret)
{
	struct machine machine = { .input = input, .failure = USP_GO_ON };
	size_t next = 0;
	for (unsigned steps = 0; next < expression.count && machine.failure == USP_GO_ON; steps++) {
		if (steps == STEPS_MAX)
			return USP_STOP_NO_RULE;
		const Dwarf_Op *op = &expression.ops[next++];
		switch (op->atom) {
		case DW_OP_nop:
		case DW_OP_stack_value:
			break;
		case DW_OP_drop:
			pop(&machine);
			break;
		case DW_OP_swap:
			rotate(&machine, 2);
			break;
		case DW_OP_rot:
			rotate(&machine, 3);
			break;
		case DW_OP_bra:
		case DW_OP_skip:
			if (op->atom == DW_OP_skip || pop(&machine))
				next = branch_target(&machine, expression, op);
			break;
		default:
			push(&machine, produce(&machine, op));
		}
	}
	*ret = peek(&machine, 0);
	return machine.failure;
}
