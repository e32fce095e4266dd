// Instructions of either architecture, reduced to what they do to registers, the stack and control.
#pragma once

#include "unwind/unwind.h"

#include <capstone/capstone.h>

enum {
	USP_INSTRUCTION_SIZE_MAX = 15,
	USP_CALL_SIZE_MAX = 8,
	USP_NO_REG = USP_REG_COUNT + 1,
};

enum usp_flow {
	USP_FLOW_NEXT,
	USP_FLOW_PADDING, // Goes on to the next, and may lie between functions.
	USP_FLOW_SYSCALL,
	USP_FLOW_CALL, // `target` is 0 if it is computed.
	USP_FLOW_JUMP,
	USP_FLOW_BRANCH,
	USP_FLOW_RETURN,
	USP_FLOW_LINKED_JUMP, // To another function, through the slot at `target` if that is known.
	USP_FLOW_COMPUTED_JUMP, // A switch, or a tail call.
	USP_FLOW_RETURN_BY, // On arm64: by the register `target`, which is not the link register.
	USP_FLOW_TRAP,
};

enum usp_effect_kind {
	USP_EFFECT_MOVE, // reg = base + offset, or only the offset if base is USP_NO_REG
	USP_EFFECT_ADD, // reg = base + other
	USP_EFFECT_SUBTRACT, // reg = base - other
	USP_EFFECT_LOAD, // reg = the word at base + offset
	USP_EFFECT_STORE, // The word at base + offset = reg, which may be USP_NO_REG
};

struct usp_effect {
	uint8_t kind, reg, base, other;
	int32_t offset;
};

struct usp_instruction {
	uint64_t target;
	uint8_t size, flow, effect_count;
	bool is_local_call; // It is known to return, and to change only `clobbered`.
	uint32_t clobbered; // A bit for each register that is changed in some other way, last.
	struct usp_effect effects[3]; // In order.
};

static inline void usp_instruction_add(struct usp_instruction *instruction,
				       enum usp_effect_kind kind, unsigned reg, unsigned base,
				       int32_t offset)
{
	instruction->effects[instruction->effect_count++] =
		(struct usp_effect){ kind, reg, base, USP_NO_REG, offset };
}

// One thread's disassembler, which opens on first use. Zeroed storage is a closed one.
struct usp_decoder {
	const struct usp_arch *arch;
	csh handle;
	cs_insn *scratch;
};

void usp_decoder_deinit(struct usp_decoder *decoder);
// What cannot be read or decoded is a trap.
struct usp_instruction usp_decode(struct usp_decoder *decoder, const struct usp_arch *arch,
				  struct usp_memory *code, uint64_t addr);

// Each fills a zeroed instruction from capstone's details.
void usp_reduce_x86(csh handle, const cs_insn *insn, struct usp_instruction *ret);
void usp_reduce_arm64(const cs_insn *insn, struct usp_instruction *ret);
// Instructions that capstone 4 does not know, or takes for others. False for all the rest.
bool usp_recognise_x86(const uint8_t *bytes, size_t size, struct usp_instruction *ret);
bool usp_recognise_arm64(uint32_t word, struct usp_instruction *ret);
bool usp_x86_ends_with_call(const uint8_t *bytes, size_t size);
bool usp_arm64_is_call(uint32_t word);
// Whether the USP_CALL_SIZE_MAX bytes before `addr` end with a call. Its target is 0 if it is
// computed. A linked one is the address of the word that holds it.
bool usp_x86_call_before(const uint8_t *bytes, uint64_t addr, uint64_t *target_ret,
			 bool *is_linked_ret);
bool usp_arm64_call_before(const uint8_t *bytes, uint64_t addr, uint64_t *target_ret);
