// Splits x86_64 instructions into their parts. A hold has time for some hundred of them, which
// rules out a disassembler.
#pragma once

#include "base/util.h"

enum {
	USP_X86_MAX_SIZE = 15,
	// Opcodes after 0F, 0F 38 and 0F 3A, however these are encoded.
	USP_X86_MAP_0F = 0x100,
	USP_X86_MAP_0F38 = 0x200,
	USP_X86_MAP_0F3A = 0x300,
	USP_X86_NO_REG = 0xff,
};

// Registers go by their numbers in the encoding.
struct usp_x86_instruction {
	uint8_t size;
	uint16_t opcode;
	uint8_t prefix; // The last of 66, F2 and F3, or 0.
	bool wide; // REX.W.
	bool evex; // An 8-bit displacement is then in units that depend on the opcode.
	uint8_t vector_size; // In bytes, if it is a vector instruction.
	uint8_t reg, rm; // `rm` if the operand is a register.
	uint8_t base, index; // If it is in memory.
	uint8_t displacement_size;
	int32_t displacement, immediate;
};

// False if the bytes end early, or are no instruction of 64-bit code.
bool usp_x86_decode(const uint8_t *bytes, size_t size, struct usp_x86_instruction *ret);
