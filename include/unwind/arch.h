// Architectures as tables. Both are in every build.
#pragma once

#include "base/util.h"

// Registers go by their DWARF numbers (each architecture's psABI).
enum {
	USP_X86_RAX,
	USP_X86_RDX,
	USP_X86_RCX,
	USP_X86_RBX,
	USP_X86_RSI,
	USP_X86_RDI,
	USP_X86_RBP,
	USP_X86_RSP,
	USP_X86_R8,
	USP_X86_R9,
	USP_X86_R10,
	USP_X86_R11,
	USP_X86_R12,
	USP_X86_R13,
	USP_X86_R14,
	USP_X86_R15,
	USP_ARM64_FP = 29, // Below it, xN is N.
	USP_ARM64_LR,
	USP_ARM64_SP,
	USP_REG_COUNT,
};

struct usp_regs {
	uint64_t pc;
	uint32_t known; // A bit for each register whose value is.
	uint32_t lingering; // For the unwinder: scratch registers that are as the leaf had them.
	uint64_t value[USP_REG_COUNT];
};

static inline bool usp_regs_get(const struct usp_regs *regs, unsigned reg, uint64_t *ret)
{
	if (reg >= USP_REG_COUNT || !(regs->known >> reg & 1))
		return false;
	*ret = regs->value[reg];
	return true;
}

static inline void usp_regs_set(struct usp_regs *regs, unsigned reg, uint64_t value)
{
	regs->value[reg] = value;
	regs->known |= UINT32_C(1) << reg;
}

struct usp_arch {
	const char *name;
	uint16_t machine; // EM_*.
	uint8_t sp_reg, fp_reg;
	uint8_t link_reg; // USP_REG_COUNT where a call pushes its return address.
	uint32_t callee_saved; // A bit for each.
	uint64_t perf_reg_mask; // What to ask of PERF_SAMPLE_REGS_USER.
};

extern const struct usp_arch usp_arch_x86_64, usp_arch_arm64;

const struct usp_arch *usp_arch_host(void);
// NULL for any other machine.
const struct usp_arch *usp_arch_for_machine(uint16_t machine);

// Reads the registers of a perf sample: one word for each bit of `mask`. False without pc and sp.
bool usp_regs_from_perf(const struct usp_arch *arch, uint64_t mask, const void *words,
			struct usp_regs *ret);
// Removes a pointer authentication signature from a return address of a process on this host.
uint64_t usp_arch_strip_pc(const struct usp_arch *arch, uint64_t pc);
