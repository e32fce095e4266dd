// Steps out of the frames of YJIT at each stage of their entry. For arm64 this is the only
// check, as no packaged Ruby has a JIT there: the shapes are those of gen_entry_prologue in
// yjit/src/codegen.rs and of FrameSetup in its backends.
#include "../../interp/ruby/jit.h"
#include "../../interp/ruby/root.h"
#include "check.h"

enum {
	TEXT = 0x400000,
	EXEC = 0x1000,
	// Return addresses. The first two follow indirect calls.
	IN_EXEC = TEXT + EXEC + 64,
	IN_HELPER = TEXT + 0x5040,
	IN_CALLER_OF_EXEC = TEXT + 0x6040,
	COMPILED = 0x900000,
	SP = 0x7000000,
	CALLER_FP = SP + 240,
	STACK_WORDS = 40,
};

struct stage {
	const char *name;
	uint64_t fp, lr;
	uint64_t stack[STACK_WORDS];
	uint64_t caller_pc, caller_sp; // 0 if the frame is to be left to others.
};

static const struct stage x86_64_stages[] = {
	{ "first instruction", CALLER_FP, 0, { IN_EXEC }, IN_EXEC, SP + 8 },
	{ "body", CALLER_FP, 0, { 1, 2, 3, IN_EXEC }, IN_EXEC, SP + 32 },
	{ "spills", CALLER_FP, 0, { 1, IN_CALLER_OF_EXEC, [9] = IN_EXEC }, IN_EXEC, SP + 80 },
	{ "--yjit-perf", SP + 32, 0, { [4] = CALLER_FP, IN_EXEC }, IN_EXEC, SP + 48 },

	{ "another's code", CALLER_FP, 0, { [9] = IN_HELPER }, 0, 0 },
};

static const struct stage arm64_stages[] = {
	{ "first instruction", CALLER_FP, IN_EXEC, { [31] = IN_CALLER_OF_EXEC }, IN_EXEC, SP },
	{ "record pushed", CALLER_FP, IN_EXEC, { CALLER_FP, IN_EXEC }, IN_EXEC, SP + 16 },
	{ "body", SP + 48, IN_EXEC, { [6] = CALLER_FP, IN_EXEC }, IN_EXEC, SP + 64 },
	{ "after a call", SP + 48, COMPILED, { [6] = CALLER_FP, IN_EXEC }, IN_EXEC, SP + 64 },

	{ "another's code", SP, COMPILED, { CALLER_FP, IN_HELPER }, 0, 0 },
};

static void check_stage(struct usp_ruby *ruby, const struct stage *stage, bool is_yjits)
{
	const struct usp_arch *arch = ruby->attachment.arch;
	struct usp_memory memory = { .slice_addr = SP,
				     .slice = (const uint8_t *)stage->stack,
				     .slice_size = sizeof(stage->stack) };
	const struct usp_mapping code = { .start = COMPILED, .end = COMPILED + 4096 };
	const struct usp_frame frame = {
		.pc = COMPILED, .sp = SP, .mapping = &code, .interrupted = true
	};
	ruby->yjit_low = ruby->yjit_high = is_yjits ? COMPILED + 16 : code.end;
	struct usp_regs regs = { .pc = COMPILED };
	usp_regs_set(&regs, arch->sp_reg, SP);
	usp_regs_set(&regs, arch->fp_reg, stage->fp);
	usp_regs_set(&regs, USP_ARM64_LR, stage->lr);
	printf("%s: %s\n", arch->name, stage->name);
	CHECK_EQ(usp_ruby_step_compiled(ruby, &frame, &memory, &regs),
		 is_yjits && stage->caller_pc ? USP_STEP_CALLER : USP_STEP_UNKNOWN);
	if (is_yjits && stage->caller_pc) {
		CHECK_EQ(regs.pc, stage->caller_pc);
		CHECK_EQ(regs.value[arch->sp_reg], stage->caller_sp);
		CHECK_EQ(regs.value[arch->fp_reg], CALLER_FP);
	}
}

static void test_steps(const struct usp_arch *arch, const struct stage *stages, size_t count)
{
	const struct usp_segment text = { .type = PT_LOAD, .flags = PF_X, .file_size = 0x10000 };
	struct usp_module module = { .segments = &text, .segment_count = 1 };
	const struct usp_ruby_binary binary = { .exec = { { { EXEC, 256 } } } };
	struct usp_ruby ruby = {
		.facts = usp_ruby_facts_create(usp_ruby_layout_for(arch->machine, "4.0.0"), &binary,
					       "4.0.0"),
		.attachment = { .arch = arch, .module = &module, .bias = TEXT },
	};
	// The module has no file from which to read the instructions.
	usp_memo_put(&ruby.facts->call_sites, IN_EXEC - TEXT, &(uint64_t){ true });
	usp_memo_put(&ruby.facts->call_sites, IN_HELPER - TEXT, &(uint64_t){ true });
	usp_memo_put(&ruby.facts->call_sites, IN_CALLER_OF_EXEC - TEXT, &(uint64_t){ false });
	for (size_t i = 0; i < count; i++) {
		check_stage(&ruby, &stages[i], true);
		check_stage(&ruby, &stages[i], false);
	}
	usp_runtime_ruby.destroy_facts(ruby.facts);
}

static bool stores_pc(const struct usp_arch *arch, const void *ending, size_t size)
{
	uint8_t code[256] = { 0 };
	memcpy(code + sizeof(code) - size, ending, size);
	struct usp_memory memory = { .slice_addr = COMPILED,
				     .slice = code,
				     .slice_size = sizeof(code) };
	const struct usp_frame frame = { .pc = COMPILED + sizeof(code) };
	return usp_ruby_call_stores_pc(arch, &frame, &memory);
}

static void test_a_stored_pc_serves_only_the_next_call(void)
{
	// mov [r13], rax; then two calls.
	const uint8_t x86_64[] = { 0x49, 0x89, 0x45, 0, 0xe8, 1, 2, 3, 4, 0xe8, 1, 2, 3, 4 };
	CHECK(stores_pc(&usp_arch_x86_64, x86_64, 9));
	CHECK(!stores_pc(&usp_arch_x86_64, x86_64, sizeof(x86_64)));
	// stur x11, [x19]; blr x16; bl.
	const uint32_t arm64[] = { 0xf800026b, 0xd63f0200, 0x94000010 };
	CHECK(stores_pc(&usp_arch_arm64, arm64, 8));
	CHECK(!stores_pc(&usp_arch_arm64, arm64, sizeof(arm64)));
}

static void test_a_misjudged_root_is_forgotten_and_was_never_shared(void)
{
	struct usp_module module = { 0 };
	const struct usp_mapping mapping = { .module = &module };
	struct usp_ruby ruby = { .attachment.module = &module }, other = ruby;
	struct usp_frame frame = { .pc = IN_HELPER, .sp = SP, .mapping = &mapping };
	struct usp_walk walk = { .frames = &frame, .count = 1, .stop = USP_STOP_UNMAPPED };
	const struct usp_ruby_stack_start start = { .words = { SP + 16 }, .is_read = true };
	CHECK(usp_ruby_learn_root(&ruby, &walk, &start));
	CHECK(usp_ruby_is_root(&ruby, &frame) && !usp_ruby_is_root(&other, &frame));
	walk.stop = USP_STOP_ROOT;
	CHECK(usp_ruby_check_root(&ruby, &walk, &start));
	// The same call, far down the stack.
	frame.sp -= 4096;
	CHECK(!usp_ruby_check_root(&ruby, &walk, &start) && !usp_ruby_is_root(&ruby, &frame));
}

int main(void)
{
	test_a_misjudged_root_is_forgotten_and_was_never_shared();
	test_steps(&usp_arch_x86_64, x86_64_stages, USP_COUNT(x86_64_stages));
	test_steps(&usp_arch_arm64, arm64_stages, USP_COUNT(arm64_stages));
	test_a_stored_pc_serves_only_the_next_call();
	return 0;
}
