#include "instruction.h"

enum { WORD = 8 };

// By DWARF number: the whole register, and then its parts.
static const uint16_t register_names[][5] = {
	{ X86_REG_RAX, X86_REG_EAX, X86_REG_AX, X86_REG_AL, X86_REG_AH },
	{ X86_REG_RDX, X86_REG_EDX, X86_REG_DX, X86_REG_DL, X86_REG_DH },
	{ X86_REG_RCX, X86_REG_ECX, X86_REG_CX, X86_REG_CL, X86_REG_CH },
	{ X86_REG_RBX, X86_REG_EBX, X86_REG_BX, X86_REG_BL, X86_REG_BH },
	{ X86_REG_RSI, X86_REG_ESI, X86_REG_SI, X86_REG_SIL },
	{ X86_REG_RDI, X86_REG_EDI, X86_REG_DI, X86_REG_DIL },
	{ X86_REG_RBP, X86_REG_EBP, X86_REG_BP, X86_REG_BPL },
	{ X86_REG_RSP, X86_REG_ESP, X86_REG_SP, X86_REG_SPL },
	{ X86_REG_R8, X86_REG_R8D, X86_REG_R8W, X86_REG_R8B },
	{ X86_REG_R9, X86_REG_R9D, X86_REG_R9W, X86_REG_R9B },
	{ X86_REG_R10, X86_REG_R10D, X86_REG_R10W, X86_REG_R10B },
	{ X86_REG_R11, X86_REG_R11D, X86_REG_R11W, X86_REG_R11B },
	{ X86_REG_R12, X86_REG_R12D, X86_REG_R12W, X86_REG_R12B },
	{ X86_REG_R13, X86_REG_R13D, X86_REG_R13W, X86_REG_R13B },
	{ X86_REG_R14, X86_REG_R14D, X86_REG_R14W, X86_REG_R14B },
	{ X86_REG_R15, X86_REG_R15D, X86_REG_R15W, X86_REG_R15B },
};

// Looks among the first `widths` names of each register.
static unsigned find_register(unsigned name, size_t widths)
{
	for (size_t width = 0; name != X86_REG_INVALID && width < widths; width++) {
		for (unsigned reg = 0; reg < USP_COUNT(register_names); reg++) {
			if (register_names[reg][width] == name)
				return reg;
		}
	}
	return USP_NO_REG;
}

static unsigned whole_register(const cs_x86_op *op)
{
	return op->type == X86_OP_REG ? find_register(op->reg, 1) : USP_NO_REG;
}

// The register in an operand of the form [register + displacement].
static unsigned base_register(const cs_x86_op *op)
{
	bool is_simple = op->type == X86_OP_MEM && op->mem.index == X86_REG_INVALID &&
			 op->mem.segment == X86_REG_INVALID;
	return is_simple ? find_register(op->mem.base, 1) : USP_NO_REG;
}

static bool is_small_constant(const cs_x86_op *op)
{
	return op->type == X86_OP_IMM && op->imm > INT32_MIN && op->imm <= INT32_MAX;
}

static void push(struct usp_instruction *ret, unsigned reg)
{
	usp_instruction_add(ret, USP_EFFECT_STORE, reg, USP_X86_RSP, -WORD);
	usp_instruction_add(ret, USP_EFFECT_MOVE, USP_X86_RSP, USP_X86_RSP, -WORD);
}

static void pop(struct usp_instruction *ret, unsigned reg)
{
	if (reg != USP_NO_REG)
		usp_instruction_add(ret, USP_EFFECT_LOAD, reg, USP_X86_RSP, 0);
	if (reg != USP_X86_RSP)
		usp_instruction_add(ret, USP_EFFECT_MOVE, USP_X86_RSP, USP_X86_RSP, WORD);
}

static void reduce_move(const cs_x86_op *to, const cs_x86_op *from, struct usp_instruction *ret)
{
	unsigned reg = whole_register(to);
	if (base_register(to) != USP_NO_REG && to->size == WORD)
		usp_instruction_add(ret, USP_EFFECT_STORE, whole_register(from), base_register(to),
				    to->mem.disp);
	else if (reg != USP_NO_REG && whole_register(from) != USP_NO_REG)
		usp_instruction_add(ret, USP_EFFECT_MOVE, reg, whole_register(from), 0);
	else if (reg != USP_NO_REG && base_register(from) != USP_NO_REG)
		usp_instruction_add(ret, USP_EFFECT_LOAD, reg, base_register(from), from->mem.disp);
}

static void reduce_data(const cs_insn *insn, struct usp_instruction *ret)
{
	const cs_x86_op *first = insn->detail->x86.operands, *second = first + 1;
	unsigned reg = whole_register(first);
	switch (insn->id) {
	case X86_INS_PUSH:
	case X86_INS_PUSHFQ:
		push(ret, reg);
		break;
	case X86_INS_POP:
	case X86_INS_POPFQ:
		pop(ret, reg);
		break;
	case X86_INS_LEAVE:
		usp_instruction_add(ret, USP_EFFECT_MOVE, USP_X86_RSP, USP_X86_RBP, 0);
		pop(ret, USP_X86_RBP);
		break;
	case X86_INS_ENTER:
		ret->clobbered = 1 << USP_X86_RSP | 1 << USP_X86_RBP;
		break;
	case X86_INS_MOV:
		reduce_move(first, second, ret);
		break;
	case X86_INS_LEA:
		if (reg != USP_NO_REG && base_register(second) != USP_NO_REG)
			usp_instruction_add(ret, USP_EFFECT_MOVE, reg, base_register(second),
					    second->mem.disp);
		break;
	case X86_INS_ADD:
	case X86_INS_SUB:
		if (reg != USP_NO_REG && is_small_constant(second))
			usp_instruction_add(ret, USP_EFFECT_MOVE, reg, reg,
					    insn->id == X86_INS_ADD ? second->imm : -second->imm);
		break;
	default:
		break;
	}
}

static bool in_group(const cs_insn *insn, uint8_t group)
{
	return memchr(insn->detail->groups, group, insn->detail->groups_count);
}

static enum usp_flow flow_of(const cs_insn *insn, uint64_t *target_ret)
{
	const cs_x86_op *op = insn->detail->x86.operands;
	if (op->type == X86_OP_IMM)
		*target_ret = op->imm;
	// ud0, ud1 and ud2, whose ids differ between versions of capstone.
	if (usp_starts_with(insn->mnemonic, "ud"))
		return USP_FLOW_TRAP;
	switch (insn->id) {
	case X86_INS_NOP:
		return USP_FLOW_PADDING;
	case X86_INS_SYSCALL:
		return USP_FLOW_SYSCALL;
	case X86_INS_CALL:
		return USP_FLOW_CALL;
	case X86_INS_RET:
		return USP_FLOW_RETURN;
	case X86_INS_HLT:
	case X86_INS_INT3:
		return USP_FLOW_TRAP;
	case X86_INS_LOOP:
	case X86_INS_LOOPE:
	case X86_INS_LOOPNE:
		return USP_FLOW_BRANCH;
	case X86_INS_JMP:
		if (op->type == X86_OP_IMM)
			return USP_FLOW_JUMP;
		if (op->type != X86_OP_MEM || op->mem.base != X86_REG_RIP)
			return USP_FLOW_COMPUTED_JUMP;
		*target_ret = insn->address + insn->size + op->mem.disp;
		return USP_FLOW_LINKED_JUMP;
	default:
		return in_group(insn, CS_GRP_JUMP) ? USP_FLOW_BRANCH : USP_FLOW_NEXT;
	}
}

static uint32_t written_registers(csh handle, const cs_insn *insn)
{
	cs_regs read, written;
	uint8_t read_count, written_count;
	uint32_t mask = 0;
	if (cs_regs_access(handle, insn, read, &read_count, written, &written_count) != CS_ERR_OK)
		return UINT32_MAX;
	for (size_t i = 0; i < written_count; i++) {
		unsigned reg = find_register(written[i], USP_COUNT(*register_names));
		if (reg != USP_NO_REG)
			mask |= UINT32_C(1) << reg;
	}
	return mask;
}

void usp_reduce_x86(csh handle, const cs_insn *insn, struct usp_instruction *ret)
{
	ret->size = insn->size;
	ret->flow = flow_of(insn, &ret->target);
	if (ret->flow == USP_FLOW_SYSCALL)
		ret->clobbered = 1 << USP_X86_RAX | 1 << USP_X86_RCX | 1 << USP_X86_R11;
	if (ret->flow != USP_FLOW_NEXT)
		return;
	reduce_data(insn, ret);
	if (!ret->effect_count)
		ret->clobbered |= written_registers(handle, insn);
}

// The length of a ModRM byte with its SIB byte and displacement.
static size_t operand_size(uint8_t modrm, uint8_t sib)
{
	unsigned mod = modrm >> 6, rm = modrm & 7;
	if (mod == 3)
		return 1;
	bool has_sib = rm == 4;
	if (mod == 2 || (mod == 0 && (has_sib ? sib & 7 : rm) == 5))
		return 1 + has_sib + 4;
	return 1 + has_sib + mod;
}

// The DWARF bit of a general register, by its number in an instruction.
static uint32_t register_bit(unsigned number)
{
	static const uint8_t low_registers[] = {
		USP_X86_RAX, USP_X86_RCX, USP_X86_RDX, USP_X86_RBX,
		USP_X86_RSP, USP_X86_RBP, USP_X86_RSI, USP_X86_RDI
	};
	return UINT32_C(1) << (number < USP_COUNT(low_registers) ? low_registers[number] : number);
}

// What follows the prefix of the VEX and EVEX encodings (Intel SDM, volume 2, sections 2.3
// and 2.7).
struct vector_instruction {
	unsigned map, opcode, modrm;
	bool has_f3, has_scalar_prefix; // The latter is F2 or F3.
	unsigned reg, rm; // With the prefix's fourth bits.
};

static bool has_immediate(const struct vector_instruction *vector)
{
	unsigned opcode = vector->opcode;
	return vector->map == 3 ||
	       (vector->map == 1 &&
		((opcode & 0xfc) == 0x70 || opcode == 0xc2 || (opcode >= 0xc4 && opcode <= 0xc6)));
}

// Conversions to integers, moves of masks and extractions of elements.
static uint32_t written_by_vector(const struct vector_instruction *vector)
{
	static const uint8_t into_reg[] = { 0x2c, 0x2d, 0x50, 0x78, 0x79, 0x93, 0xc5, 0xd7 };
	bool is_basic = vector->map == 1 || vector->map == 5;
	if (is_basic && memchr(into_reg, (int)vector->opcode, sizeof(into_reg)) &&
	    (vector->has_scalar_prefix || (vector->opcode & 0xfe) != 0x78))
		return register_bit(vector->reg);
	bool into_rm = is_basic ? vector->opcode == 0x7e && !vector->has_f3
				: vector->map == 3 && (vector->opcode & 0xfc) == 0x14;
	return into_rm && vector->modrm >> 6 == 3 ? register_bit(vector->rm) : 0;
}

// capstone 4 lacks most of AVX-512, its masks, and all that came later. The length of such an
// instruction is enough, with the general register that it may write.
static bool recognise_vector(const uint8_t *bytes, size_t size, struct usp_instruction *ret)
{
	enum { VEX2 = 0xc5, VEX3 = 0xc4, EVEX = 0x62, F3 = 2, VZEROUPPER = 0x77, APX_MAP = 4 };
	size_t at = bytes[0] == VEX2 ? 2 : bytes[0] == VEX3 ? 3 : bytes[0] == EVEX ? 4 : 0;
	if (!at || size < at + 3)
		return false;
	unsigned modrm = bytes[at + 1], prefix = bytes[at == 2 ? 1 : 2] & 3;
	const struct vector_instruction vector = {
		.map = at == 2 ? 1 : bytes[1] & 7,
		.opcode = bytes[at],
		.modrm = modrm,
		.has_f3 = prefix == F3,
		.has_scalar_prefix = prefix >= F3,
		.reg = (modrm >> 3 & 7) | (bytes[1] & 0x80 ? 0 : 8),
		.rm = (modrm & 7) | (at == 2 || bytes[1] & 0x20 ? 0 : 8),
	};
	// APX, BMI and the string comparisons use these encodings for work on general registers.
	bool is_general =
		vector.map == APX_MAP || (vector.map == 2 && vector.opcode >= 0xe0) ||
		(vector.map == 3 && (vector.opcode >= 0xf0 || (vector.opcode & 0xfc) == 0x60));
	if (is_general || !vector.map || (vector.map == 1 && vector.opcode == VZEROUPPER))
		return false;
	ret->size = at + 1 + operand_size(modrm, bytes[at + 2]) + has_immediate(&vector);
	ret->clobbered = written_by_vector(&vector);
	return true;
}

// RDSSPQ and INCSSPQ, which only read and move the shadow stack.
static bool recognise_shadow_stack(const uint8_t *bytes, size_t size, struct usp_instruction *ret)
{
	enum { SIZE = 5 };
	if (size < SIZE || bytes[0] != 0xf3 || (bytes[1] & 0xfe) != 0x48 || bytes[2] != 0x0f)
		return false;
	bool reads = bytes[3] == 0x1e && (bytes[4] & 0xf8) == 0xc8;
	if (!reads && !(bytes[3] == 0xae && (bytes[4] & 0xf8) == 0xe8))
		return false;
	ret->clobbered = reads ? register_bit((bytes[4] & 7) | (bytes[1] & 1) << 3) : 0;
	ret->size = SIZE;
	return true;
}

bool usp_recognise_x86(const uint8_t *bytes, size_t size, struct usp_instruction *ret)
{
	static const uint8_t endbr64[] = { 0xf3, 0x0f, 0x1e, 0xfa };
	if (size < sizeof(endbr64) || memcmp(bytes, endbr64, sizeof(endbr64)) != 0)
		return recognise_shadow_stack(bytes, size, ret) ||
		       recognise_vector(bytes, size, ret);
	ret->size = sizeof(endbr64);
	return true;
}

bool usp_x86_ends_with_call(const uint8_t *bytes, size_t size)
{
	enum {
		DIRECT = 0xe8,
		DIRECT_SIZE = 5,
		COMPUTED = 0xff, // With 2 in the middle of its ModRM byte.
	};
	if (size >= DIRECT_SIZE && bytes[size - DIRECT_SIZE] == DIRECT)
		return true;
	for (size_t length = 2; length <= size; length++) {
		const uint8_t *call = bytes + size - length;
		if (call[0] == COMPUTED && (call[1] >> 3 & 7) == 2 &&
		    1 + operand_size(call[1], length > 2 ? call[2] : 0) == length)
			return true;
	}
	return false;
}

bool usp_x86_call_before(const uint8_t *bytes, uint64_t addr, uint64_t *target_ret,
			 bool *is_linked_ret)
{
	int32_t offset;
	const uint8_t *operand = bytes + USP_CALL_SIZE_MAX - sizeof(offset);
	memcpy(&offset, operand, sizeof(offset));
	*is_linked_ret = operand[-2] == 0xff && operand[-1] == 0x15; // call [rip + offset]
	*target_ret = *is_linked_ret || operand[-1] == 0xe8 ? addr + offset : 0;
	return usp_x86_ends_with_call(bytes, USP_CALL_SIZE_MAX);
}
