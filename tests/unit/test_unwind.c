// DWARF expressions, and walks over stacks and code that are built by hand.
#include "../../unwind/rule.h"
#include "check.h"

#include <dwarf.h>

enum {
	CODE = 0x10000,
	STACK = 0x7000,
};

#define EVALUATE(ret, ...) \
	evaluate((const Dwarf_Op[]){ __VA_ARGS__ }, \
		 sizeof((const Dwarf_Op[]){ __VA_ARGS__ }) / sizeof(Dwarf_Op), ret)
#define OP(name, operand, at) \
	{ \
		DW_OP_##name, (Dwarf_Word)(operand), 0, at \
	}

static enum usp_stop evaluate(const Dwarf_Op *ops, size_t count, uint64_t *ret)
{
	static const uint64_t stack[] = { 11, 22 };
	struct usp_memory memory = { .slice_addr = STACK,
				     .slice = (const uint8_t *)stack,
				     .slice_size = sizeof(stack) };
	struct usp_regs regs = { .pc = CODE + 11 };
	usp_regs_set(&regs, USP_X86_RSP, STACK);
	struct usp_expression_input input = { &usp_arch_x86_64, &regs, &memory, 0, 0 };
	return usp_expression_evaluate((struct usp_expression){ ops, count }, &input, ret);
}

static void test_expressions(void)
{
	uint64_t value;
	// GNU ld's rule for a PLT, after an entry's push.
	CHECK_EQ(EVALUATE(&value, OP(breg7, 8, 0), OP(breg16, 0, 2), OP(lit15, 0, 4), OP(and, 0, 5),
			  OP(lit11, 0, 6), OP(ge, 0, 7), OP(lit3, 0, 8), OP(shl, 0, 9),
			  OP(plus, 0, 10)),
		 USP_GO_ON);
	CHECK_EQ(value, STACK + 16);
	CHECK_EQ(EVALUATE(&value, OP(breg7, 8, 0), OP(deref, 0, 2)), USP_GO_ON);
	CHECK_EQ(value, 22);
	CHECK_EQ(EVALUATE(&value, OP(lit1, 0, 0), OP(lit2, 0, 1), OP(lit7, 0, 2), OP(rot, 0, 3),
			  OP(minus, 0, 4), OP(mul, 0, 5)),
		 USP_GO_ON);
	CHECK_EQ(value, -7);
	CHECK_EQ(EVALUATE(&value, OP(lit5, 0, 0), OP(lit1, 0, 1), OP(bra, 1, 2), OP(neg, 0, 5)),
		 USP_GO_ON);
	CHECK_EQ(value, 5);
}

static void test_expressions_that_fail(void)
{
	uint64_t value;
	CHECK_EQ(EVALUATE(&value, OP(breg7, 16, 0), OP(deref, 0, 2)), USP_STOP_NO_MEMORY);
	CHECK_EQ(EVALUATE(&value, OP(breg6, 0, 0)), USP_STOP_BAD_FRAME);
	CHECK_EQ(EVALUATE(&value, OP(skip, -3, 0)), USP_STOP_NO_RULE);
	CHECK_EQ(EVALUATE(&value, OP(lit1, 0, 0), OP(lit0, 0, 1), OP(div, 0, 2)), USP_STOP_NO_RULE);
	CHECK_EQ(EVALUATE(&value, OP(plus, 0, 0)), USP_STOP_NO_RULE);
}

// libffi's ffi_call_unix64 raises sp past the saved frame pointer before it restores that.
static void test_frame_pointer_is_restored_from_below_sp(void)
{
	const uint64_t stack[] = { STACK + 0x100, CODE };
	struct usp_memory memory = { .slice_addr = STACK,
				     .slice = (const uint8_t *)stack,
				     .slice_size = sizeof(stack) };
	struct usp_regs regs = { 0 }, caller = { 0 };
	usp_regs_set(&regs, USP_X86_RSP, STACK + 8);
	usp_regs_set(&regs, USP_X86_RBP, STACK);
	struct usp_expression_input input = { &usp_arch_x86_64, &regs, &memory, 0, 0 };
	struct usp_rule rule = usp_frame_record_rule(input.arch);
	uint64_t fp;
	CHECK_EQ(usp_rule_apply(&rule, &input, &caller), USP_GO_ON);
	CHECK(usp_regs_get(&caller, USP_X86_RBP, &fp));
	CHECK_EQ(fp, STACK + 0x100);
}

// Walks from a stop in JIT code that cannot be read, with the frame pointer at the third word.
static struct usp_walk walk_jit(const struct usp_arch *arch, const uint64_t *stack, size_t count)
{
	static struct usp_frame frames[8];
	struct usp_walk walk = { .frames = frames, .capacity = USP_COUNT(frames) };
	struct usp_space *space = usp_space_create();
	usp_space_put(&space, &(struct usp_mapping){ .start = CODE, .end = 2 * CODE });
	struct usp_memory memory = { .slice_addr = STACK,
				     .slice = (const uint8_t *)stack,
				     .slice_size = count * sizeof(*stack) };
	struct usp_regs regs = { .pc = CODE };
	usp_regs_set(&regs, arch->sp_reg, STACK);
	usp_regs_set(&regs, arch->fp_reg, STACK + 16);
	struct usp_unwinder *unwinder = usp_unwinder_create();
	usp_unwind(unwinder,
		   &(struct usp_unwind_request){ .arch = arch, .space = space, .memory = &memory },
		   &regs, &walk);
	usp_unwinder_destroy(unwinder);
	usp_space_unref(space);
	return walk;
}

static void test_short_slice_keeps_found_frames_without_their_signatures(void)
{
	const uint64_t stack[] = { 0, 0, STACK + 0x100, (CODE + 8) | UINT64_C(0x2a5b) << 39 };
	struct usp_walk walk = walk_jit(&usp_arch_arm64, stack, USP_COUNT(stack));
	CHECK_EQ(walk.count, 2);
	CHECK_EQ(walk.frames[1].pc, CODE + 8);
	CHECK_EQ(walk.stop, USP_STOP_NO_MEMORY);
}

static void test_zeroes_are_no_root(void)
{
	const uint64_t stack[4] = { 0 };
	CHECK_EQ(walk_jit(&usp_arch_x86_64, stack, USP_COUNT(stack)).stop, USP_STOP_UNMAPPED);
	CHECK_EQ(walk_jit(&usp_arch_arm64, stack, USP_COUNT(stack)).stop, USP_STOP_UNMAPPED);
}

static void test_frame_pointer_loop_ends(void)
{
	const uint64_t stack[] = { 0, 0, STACK + 16, CODE + 8 };
	struct usp_walk walk = walk_jit(&usp_arch_x86_64, stack, USP_COUNT(stack));
	CHECK_EQ(walk.count, 2);
	CHECK_EQ(walk.stop, USP_STOP_NO_RULE);
}

static void test_unread_code_without_a_frame_skips_no_caller(void)
{
	const uint64_t stacks[][4] = { { CODE + 4, 0, 0, CODE + 8 }, { 0, CODE + 4, 0, CODE + 8 } };
	for (size_t i = 0; i < 2 * USP_COUNT(stacks); i++) {
		const struct usp_arch *arch = i % 2 ? &usp_arch_arm64 : &usp_arch_x86_64;
		struct usp_walk walk = walk_jit(arch, stacks[i / 2], USP_COUNT(*stacks));
		CHECK_EQ(walk.count, 1);
		CHECK_EQ(walk.stop, USP_STOP_NO_RULE);
	}
}

int main(void)
{
	test_expressions();
	test_expressions_that_fail();
	test_frame_pointer_is_restored_from_below_sp();
	test_short_slice_keeps_found_frames_without_their_signatures();
	test_zeroes_are_no_root();
	test_frame_pointer_loop_ends();
	test_unread_code_without_a_frame_skips_no_caller();
	return 0;
}
