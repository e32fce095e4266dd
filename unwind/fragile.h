// The instructions of x86_64 near which a thread must not be stopped.
#pragma once

#include "instruction.h"

// What a sweep through a function has seen put into the registers. Zeroed storage knows nothing.
struct usp_constants {
	uint32_t known; // A bit for each register.
	uint32_t values[USP_REG_COUNT];
};

void usp_x86_follow_constants(struct usp_constants *constants,
			      const struct usp_instruction *instruction, struct usp_memory *code,
			      uint64_t addr);
// Whether it is a system call that a stop may disturb, or one whose number is not known.
bool usp_x86_is_fragile_call(const struct usp_instruction *instruction,
			     const struct usp_constants *constants);
bool usp_x86_switches_stack(const struct usp_instruction *instruction);
