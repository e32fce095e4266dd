#include "fragile.h"

#include "target/system_calls.h"

enum { REX = 0x40, REX_R = 4, MOVE_REGISTER = 0x89, MOVE_CONSTANT = 0xb8, MOVE_SIZE_MAX = 6 };

static uint32_t written_by(const struct usp_instruction *instruction)
{
	uint32_t written = instruction->clobbered;
	for (size_t i = 0; i < instruction->effect_count; i++)
		if (instruction->effects[i].kind != USP_EFFECT_STORE)
			written |= UINT32_C(1) << instruction->effects[i].reg;
	return written;
}

// Compilers name a system call by "mov $number, %eax", or in a loop by way of another register.
static bool moved_value(const struct usp_constants *constants, const uint8_t *bytes, uint32_t *ret)
{
	static const uint8_t by_encoding[] = { USP_X86_RAX, USP_X86_RCX, USP_X86_RDX, USP_X86_RBX,
					       USP_X86_RSP, USP_X86_RBP, USP_X86_RSI, USP_X86_RDI };
	const uint8_t prefix = (bytes[0] & ~7) == REX ? *bytes++ : 0;
	if ((bytes[0] & ~7) == MOVE_CONSTANT) {
		memcpy(ret, bytes + 1, sizeof(*ret));
		return true;
	}
	const unsigned field = bytes[1] >> 3 & 7;
	const unsigned source = prefix & REX_R ? USP_X86_R8 + field : by_encoding[field];
	*ret = constants->values[source];
	return bytes[0] == MOVE_REGISTER && constants->known >> source & 1;
}

void usp_x86_follow_constants(struct usp_constants *constants,
			      const struct usp_instruction *instruction, struct usp_memory *code,
			      uint64_t addr)
{
	const uint32_t written = written_by(instruction);
	uint8_t bytes[MOVE_SIZE_MAX] = { 0 };
	uint32_t value = 0;
	const bool is_known = __builtin_popcount(written) == 1 &&
			      instruction->size <= sizeof(bytes) &&
			      usp_memory_read(code, addr, bytes, instruction->size) &&
			      moved_value(constants, bytes, &value);
	constants->known &= ~written;
	if (is_known) {
		constants->known |= written;
		constants->values[__builtin_ctz(written)] = value;
	}
	if (instruction->flow == USP_FLOW_CALL)
		constants->known &= usp_arch_x86_64.callee_saved;
	// What follows a jump is reached from elsewhere. The other registers hold what a loop
	// needs.
	else if (instruction->flow == USP_FLOW_JUMP || instruction->flow == USP_FLOW_RETURN)
		constants->known &= ~(UINT32_C(1) << USP_X86_RAX);
}

bool usp_x86_is_fragile_call(const struct usp_instruction *instruction,
			     const struct usp_constants *constants)
{
	return instruction->flow == USP_FLOW_SYSCALL &&
	       (!(constants->known >> USP_X86_RAX & 1) ||
		usp_call_effect_of(constants->values[USP_X86_RAX]) != USP_CALL_UNHARMED);
}

// The libraries of coroutines take the new sp from a context, or from an argument.
bool usp_x86_switches_stack(const struct usp_instruction *instruction)
{
	const struct usp_effect *effect = instruction->effects;
	if (!instruction->effect_count || effect->reg != USP_X86_RSP)
		return false;
	if (effect->kind == USP_EFFECT_LOAD)
		return effect->base != USP_X86_RSP && effect->base != USP_X86_RBP;
	return effect->kind == USP_EFFECT_MOVE &&
	       (effect->base == USP_X86_RDI || effect->base == USP_X86_R8);
}
