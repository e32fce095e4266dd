#include "unwind/arch.h"

#include "base/cursor.h"

#include <elf.h>

#define BITS(first, last) ((UINT64_C(2) << (last)) - (UINT64_C(1) << (first)))

enum {
	PERF_PC = USP_REG_COUNT,
	PERF_OTHER,
};

// In the order of enum perf_event_x86_regs (Linux, arch/x86/include/uapi/asm/perf_regs.h).
static const uint8_t x86_regs_by_perf_bit[] = {
	USP_X86_RAX, USP_X86_RBX, USP_X86_RCX, USP_X86_RDX, USP_X86_RSI, USP_X86_RDI,
	USP_X86_RBP, USP_X86_RSP, PERF_PC,     PERF_OTHER,  PERF_OTHER,	 PERF_OTHER,
	PERF_OTHER,  PERF_OTHER,  PERF_OTHER,  PERF_OTHER,  USP_X86_R8,	 USP_X86_R9,
	USP_X86_R10, USP_X86_R11, USP_X86_R12, USP_X86_R13, USP_X86_R14, USP_X86_R15,
};

const struct usp_arch usp_arch_x86_64 = {
	.name = "x86_64",
	.machine = EM_X86_64,
	.sp_reg = USP_X86_RSP,
	.fp_reg = USP_X86_RBP,
	.link_reg = USP_REG_COUNT,
	.callee_saved = 1 << USP_X86_RBX | 1 << USP_X86_RBP | BITS(USP_X86_R12, USP_X86_R15),
	.perf_reg_mask = BITS(0, 8) | BITS(16, 23),
};

const struct usp_arch usp_arch_arm64 = {
	.name = "arm64",
	.machine = EM_AARCH64,
	.sp_reg = USP_ARM64_SP,
	.fp_reg = USP_ARM64_FP,
	.link_reg = USP_ARM64_LR,
	.callee_saved = BITS(19, USP_ARM64_FP),
	.perf_reg_mask = BITS(0, PERF_PC),
};

const struct usp_arch *usp_arch_host(void)
{
#ifdef __aarch64__
	return &usp_arch_arm64;
#else
	return &usp_arch_x86_64;
#endif
}

const struct usp_arch *usp_arch_for_machine(uint16_t machine)
{
	if (machine == EM_X86_64)
		return &usp_arch_x86_64;
	return machine == EM_AARCH64 ? &usp_arch_arm64 : NULL;
}

static unsigned reg_of_perf_bit(const struct usp_arch *arch, unsigned bit)
{
	if (arch == &usp_arch_arm64)
		return bit; // x0 to x30, sp and pc, as in DWARF.
	return bit < USP_COUNT(x86_regs_by_perf_bit) ? x86_regs_by_perf_bit[bit] : PERF_OTHER;
}

bool usp_regs_from_perf(const struct usp_arch *arch, uint64_t mask, const void *words,
			struct usp_regs *ret)
{
	struct usp_cursor cur = usp_cursor_of(words, __builtin_popcountll(mask) * sizeof(uint64_t));
	bool has_pc = false;
	*ret = (struct usp_regs){ 0 };
	for (uint64_t word; usp_cursor_u64(&cur, &word); mask &= mask - 1) {
		unsigned reg = reg_of_perf_bit(arch, __builtin_ctzll(mask));
		if (reg < USP_REG_COUNT) {
			usp_regs_set(ret, reg, word);
		} else if (reg == PERF_PC) {
			ret->pc = word;
			has_pc = true;
		}
	}
	return has_pc && ret->known >> arch->sp_reg & 1;
}

uint64_t usp_arch_strip_pc(USP_UNUSED const struct usp_arch *arch, uint64_t pc)
{
#ifdef __aarch64__
	if (arch == &usp_arch_arm64) {
		// XPACLRI, which does nothing on a processor that signs nothing.
		register uint64_t link __asm__("x30") = pc;
		__asm__("hint #7" : "+r"(link));
		return link;
	}
#endif
	return pc;
}
