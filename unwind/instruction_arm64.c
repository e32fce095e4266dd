#include "instruction.h"

enum {
	WORD = 8,
	// Linkers keep these two for stubs and tail calls (AAPCS64, "Use of IP0 and IP1").
	IP0 = 16,
	IP1 = 17,
};

static unsigned whole_register(unsigned name)
{
	switch (name) {
	case ARM64_REG_X0 ... ARM64_REG_X28:
		return name - ARM64_REG_X0;
	case ARM64_REG_X29:
		return USP_ARM64_FP;
	case ARM64_REG_X30:
		return USP_ARM64_LR;
	case ARM64_REG_SP:
		return USP_ARM64_SP;
	default:
		return USP_NO_REG;
	}
}

static unsigned whole_operand(const cs_arm64_op *op)
{
	bool is_plain = op->type == ARM64_OP_REG && !op->shift.value;
	return is_plain ? whole_register(op->reg) : USP_NO_REG;
}

static unsigned any_width_operand(const cs_arm64_op *op)
{
	if (op->type == ARM64_OP_REG && op->reg >= ARM64_REG_W0 && op->reg <= ARM64_REG_W30)
		return op->reg - ARM64_REG_W0;
	return whole_operand(op);
}

static void clobber(struct usp_instruction *ret, unsigned reg)
{
	if (reg != USP_NO_REG)
		ret->clobbered |= UINT32_C(1) << reg;
}

static bool small_constant(const cs_arm64_op *op, int32_t *ret)
{
	if (op->type != ARM64_OP_IMM || op->shift.value > 16 || op->imm <= INT32_MIN ||
	    op->imm > INT32_MAX >> op->shift.value)
		return false;
	*ret = op->imm * (1 << op->shift.value);
	return true;
}

// Any instruction with a memory operand, which is at `index`.
static void reduce_access(const cs_insn *insn, size_t index, struct usp_instruction *ret)
{
	const cs_arm64 *detail = &insn->detail->arm64;
	const cs_arm64_op *ops = detail->operands, *memory = &ops[index];
	unsigned base = whole_register(memory->mem.base);
	bool is_store = usp_starts_with(insn->mnemonic, "st");
	bool is_plain = insn->id == ARM64_INS_LDR || insn->id == ARM64_INS_LDUR ||
			insn->id == ARM64_INS_LDP || insn->id == ARM64_INS_STR ||
			insn->id == ARM64_INS_STUR || insn->id == ARM64_INS_STP;
	is_plain &= base != USP_NO_REG && memory->mem.index == ARM64_REG_INVALID && index <= 2;
	for (size_t i = 0; i < index; i++) {
		unsigned reg = whole_operand(&ops[i]);
		if (is_plain && reg != USP_NO_REG && (is_store || reg != base))
			usp_instruction_add(ret, is_store ? USP_EFFECT_STORE : USP_EFFECT_LOAD, reg,
					    base, memory->mem.disp + i * WORD);
		else if (!is_store)
			clobber(ret, any_width_operand(&ops[i]));
	}
	int32_t step = memory->mem.disp;
	bool is_post_indexed = index + 1 < detail->op_count;
	if (base == USP_NO_REG || (!detail->writeback && !is_post_indexed))
		return;
	if (is_post_indexed && !small_constant(memory + 1, &step))
		clobber(ret, base);
	else
		usp_instruction_add(ret, USP_EFFECT_MOVE, base, base, step);
}

static void reduce_sum(const cs_arm64_op *ops, bool subtracts, struct usp_instruction *ret)
{
	unsigned reg = whole_operand(&ops[0]), base = whole_operand(&ops[1]);
	int32_t constant;
	if (reg == USP_NO_REG || base == USP_NO_REG)
		return;
	if (small_constant(&ops[2], &constant)) {
		usp_instruction_add(ret, USP_EFFECT_MOVE, reg, base,
				    subtracts ? -constant : constant);
	} else if (whole_operand(&ops[2]) != USP_NO_REG) {
		usp_instruction_add(ret, subtracts ? USP_EFFECT_SUBTRACT : USP_EFFECT_ADD, reg,
				    base, 0);
		ret->effects[0].other = whole_operand(&ops[2]);
	}
}

static void reduce_data(const cs_insn *insn, struct usp_instruction *ret)
{
	const cs_arm64 *detail = &insn->detail->arm64;
	const cs_arm64_op *ops = detail->operands;
	for (size_t i = 0; i < detail->op_count; i++) {
		if (ops[i].type == ARM64_OP_MEM) {
			reduce_access(insn, i, ret);
			return;
		}
	}
	unsigned reg = any_width_operand(&ops[0]);
	int32_t constant;
	if (reg == USP_NO_REG)
		return;
	switch (insn->id) {
	case ARM64_INS_CMP:
	case ARM64_INS_CMN:
	case ARM64_INS_CCMP:
	case ARM64_INS_CCMN:
	case ARM64_INS_TST:
		return;
	case ARM64_INS_ADD:
	case ARM64_INS_SUB:
		reduce_sum(ops, insn->id == ARM64_INS_SUB, ret);
		break;
	case ARM64_INS_MOV:
	case ARM64_INS_MOVZ:
		if (small_constant(&ops[1], &constant))
			usp_instruction_add(ret, USP_EFFECT_MOVE, reg, USP_NO_REG, constant);
		else if (whole_operand(&ops[1]) != USP_NO_REG)
			usp_instruction_add(ret, USP_EFFECT_MOVE, reg, whole_operand(&ops[1]), 0);
		break;
	default:
		break;
	}
	if (!ret->effect_count)
		clobber(ret, reg);
}

static enum usp_flow flow_of(const cs_insn *insn, uint64_t *target_ret)
{
	const cs_arm64 *detail = &insn->detail->arm64;
	const cs_arm64_op *last = &detail->operands[detail->op_count ? detail->op_count - 1 : 0];
	if (last->type == ARM64_OP_IMM)
		*target_ret = last->imm;
	switch (insn->id) {
	case ARM64_INS_NOP:
		return USP_FLOW_PADDING;
	case ARM64_INS_SVC:
		return USP_FLOW_SYSCALL;
	case ARM64_INS_BL:
	case ARM64_INS_BLR:
		return USP_FLOW_CALL;
	case ARM64_INS_RET:
		if (!detail->op_count || last->reg == ARM64_REG_X30)
			return USP_FLOW_RETURN;
		*target_ret = whole_operand(last);
		return *target_ret < USP_REG_COUNT ? USP_FLOW_RETURN_BY : USP_FLOW_TRAP;
	case ARM64_INS_BRK:
	case ARM64_INS_HLT:
		return USP_FLOW_TRAP;
	case ARM64_INS_B:
		return detail->cc == ARM64_CC_INVALID || detail->cc == ARM64_CC_AL
			       ? USP_FLOW_JUMP
			       : USP_FLOW_BRANCH;
	case ARM64_INS_CBZ:
	case ARM64_INS_CBNZ:
	case ARM64_INS_TBZ:
	case ARM64_INS_TBNZ:
		return USP_FLOW_BRANCH;
	case ARM64_INS_BR:
		return whole_operand(last) == IP0 || whole_operand(last) == IP1
			       ? USP_FLOW_LINKED_JUMP
			       : USP_FLOW_COMPUTED_JUMP;
	default:
		return USP_FLOW_NEXT;
	}
}

void usp_reduce_arm64(const cs_insn *insn, struct usp_instruction *ret)
{
	ret->flow = flow_of(insn, &ret->target);
	if (ret->flow == USP_FLOW_SYSCALL)
		clobber(ret, 0);
	else if (ret->flow == USP_FLOW_NEXT)
		reduce_data(insn, ret);
}

static bool is_authenticated_call(uint32_t word)
{
	return (word & 0xfefff800) == 0xd63f0800;
}

bool usp_arm64_is_call(uint32_t word)
{
	return (word & 0xfc000000) == 0x94000000 || (word & 0xfffffc1f) == 0xd63f0000 ||
	       is_authenticated_call(word);
}

// The encodings are from the Arm ARM, chapter C4.
bool usp_recognise_arm64(uint32_t word, struct usp_instruction *ret)
{
	bool is_atomic = (word & 0x3f200c00) == 0x38200000;
	bool is_compare_and_swap = (word & 0x3fa07c00) == 0x08a07c00;
	unsigned written = (is_atomic ? word : word >> 16) & 31;
	if ((word & 0xfffffbff) == 0xd65f0bff)
		ret->flow = USP_FLOW_RETURN; // RETAA or RETAB.
	else if (is_authenticated_call(word))
		ret->flow = USP_FLOW_CALL;
	else if (is_atomic || is_compare_and_swap)
		clobber(ret, written == 31 ? USP_NO_REG : written);
	else
		return false;
	return true;
}

bool usp_arm64_call_before(const uint8_t *bytes, uint64_t addr, uint64_t *target_ret)
{
	uint32_t word;
	memcpy(&word, bytes + USP_CALL_SIZE_MAX - sizeof(word), sizeof(word));
	bool is_direct =
		word >> 26 == 0x25; // BL, with a signed count of words in its other 26 bits.
	*target_ret = is_direct ? addr - sizeof(word) + (int32_t)(word << 6) / 16 : 0;
	return addr % sizeof(word) == 0 && usp_arm64_is_call(word);
}
