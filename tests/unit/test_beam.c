// The BEAM reader at instructions that a live test meets too seldom, on both architectures.
#include "../beam/fake_node.h"
#include "check.h"
#include "interp/x86_decode.h"
#include "target/module.h"

#include <capstone/capstone.h>

#define RETURN_TO(function) FAKE_AT(FAKE_ENTRY(function) + 64)
#define CODE(...) (const uint8_t[]){ __VA_ARGS__ }, sizeof((const uint8_t[]){ __VA_ARGS__ })
#define WORDS(...) (const uint32_t[]){ __VA_ARGS__ }, sizeof((const uint32_t[]){ __VA_ARGS__ })

enum { TOP = FAKE_HEND - 40 };

static const char right[] = "init: cart:f0/0:10 cart:f1/1:20 cart:f2/2:30";

// f2 has called f1, and f1 has called f0, whose two slots still hold what calls by f3 left there.
static struct fake_node *create_node(const struct usp_arch *arch, const void *code, size_t size)
{
	struct fake_node *fake = fake_node_create(arch);
	fake_prepare(fake);
	memcpy(fake->bytes + FAKE_ENTRY(0) + 16, code, size);
	FAKE_PUT(fake, TOP, RETURN_TO(3), RETURN_TO(3), RETURN_TO(1), RETURN_TO(2));
	return fake;
}

static void expect(struct fake_node *fake, struct usp_regs regs, bool interrupted, const char *want)
{
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer got = { 0 };
	fake_sample(fake, &regs, interrupted, &got);
	CHECK_TEXT(usp_buffer_text(&got), want);
}

static void expect_clean(const struct usp_arch *arch, const void *code, size_t size)
{
	struct fake_node *fake = create_node(arch, code, size);
	struct usp_regs regs = fake_regs(fake, FAKE_ENTRY(0) + 16, TOP);
	if (arch == &usp_arch_x86_64)
		usp_regs_set(&regs, USP_X86_RBP, FAKE_AT(TOP + 16));
	expect(fake, regs, true, right);
	fake_node_destroy(fake);
}

#define X86_CALL 0xe8, 0, 0, 0, 0

static void test_unset_slots_on_x86_64(void)
{
	const struct usp_arch *arch = &usp_arch_x86_64;
	// add rsp, 16; ret
	expect_clean(arch, CODE(0x48, 0x83, 0xc4, 16, 0xc3));
	// leave
	expect_clean(arch, CODE(0xc9));
	// mov [rsp+8], rax; call
	expect_clean(arch, CODE(0x48, 0x89, 0x44, 0x24, 8, X86_CALL));
	// vmovups [rsp], xmm0; call
	expect_clean(arch, CODE(0xc5, 0xf8, 0x11, 0x04, 0x24, X86_CALL));
	// mov rdi, rsp; stosq; stosq; call
	expect_clean(arch, CODE(0x48, 0x89, 0xe7, 0x48, 0xab, 0x48, 0xab, X86_CALL));
	// A guard: call; je; add rsp, 16; ret
	expect_clean(arch, CODE(X86_CALL, 0x74, 0, 0x48, 0x83, 0xc4, 16, 0xc3));
	// An error, and a clause with a larger frame: mov [rsp+8], rax; call; mov [rsp+16], rax
	expect_clean(arch, CODE(0x48, 0x89, 0x44, 0x24, 8, X86_CALL, 0x48, 0x89, 0x44, 0x24, 16));
}

// The function calls `shared`, and then sets one slot more than its frame has, or else the last.
static void expect_past_call(const struct usp_arch *arch, const void *shared, size_t size,
			     bool returns)
{
	const int32_t distance = FAKE_STUB - (FAKE_ENTRY(0) + 24);
	const uint8_t early = returns ? 0 : 8, late = returns ? 8 : 16;
	// mov [rsp+early], rax; nop dword [rax]; call shared; mov [rsp+late], rax; call
	uint8_t x86[] = { 0x48,	    0x89, 0x44, 0x24, early, 0x0f, 0x1f,    0,
			  X86_CALL, 0x48, 0x89, 0x44, 0x24,  late, X86_CALL };
	memcpy(x86 + 9, &(int32_t){ distance - 5 }, 4);
	// str x0, [x20, early]; nop; bl veneer; str x0, [x20, late]; blr x0
	// veneer: movz x14, low; movk x14, high; br x14
	const uint32_t arm64[] = { 0xf9000280 | early << 7,
				   0xd503201f,
				   0x94000003,
				   0xf9000280 | late << 7,
				   0xd63f0000,
				   0xd280000e | FAKE_STUB << 5,
				   0xf2a0000e | FAKE_BASE >> 16 << 5,
				   0xd61f01c0 };
	struct fake_node *fake = arch == &usp_arch_arm64 ? create_node(arch, arm64, sizeof(arm64))
							 : create_node(arch, x86, sizeof(x86));
	memcpy(fake->bytes + FAKE_STUB, shared, size);
	expect(fake, fake_regs(fake, FAKE_ENTRY(0) + 16, TOP), true, right);
	fake_node_destroy(fake);
}

static void test_only_a_helper_is_passed(void)
{
	// jne; ret
	expect_past_call(&usp_arch_x86_64, CODE(0x75, 1, 0xc3), true);
	expect_past_call(&usp_arch_arm64, WORDS(0x54000041, 0xd65f03c0), true);
	// An error: jmp rax; ret
	expect_past_call(&usp_arch_x86_64, CODE(0xff, 0xe0, 0xc3), false);
	expect_past_call(&usp_arch_arm64, WORDS(0xd61f0000, 0xd65f03c0), false);
	// A BIF, which may be erlang:error/1: the code index is renewed; ret
	expect_past_call(&usp_arch_x86_64, CODE(0x44, 0x0f, 0x45, 0xe7, 0xc3), false);
	expect_past_call(&usp_arch_arm64, WORDS(0xf1000f1f, 0xd65f03c0), false);
}

#define ARM64_CALL 0x94000000
#define ARM64_POP_LINK 0xf840869e

static void test_unset_slots_on_arm64(void)
{
	const struct usp_arch *arch = &usp_arch_arm64;
	// add x20, x20, 16; ldr x30, [x20], 8
	expect_clean(arch, WORDS(0x91004294, ARM64_POP_LINK));
	// str x0, [x20, 8]; bl
	expect_clean(arch, WORDS(0xf9000680, ARM64_CALL));
	// stp x0, x1, [x20]; bl
	expect_clean(arch, WORDS(0xa9000680, ARM64_CALL));
	// str q0, [x20]; bl
	expect_clean(arch, WORDS(0x3d800280, ARM64_CALL));
	// A guard: bl; b.eq; stp x0, x1, [x20]; bl
	expect_clean(arch, WORDS(ARM64_CALL, 0x54000020, 0xa9000680, ARM64_CALL));
}

static void test_link_register(void)
{
	// ldr x30, [x20], 8; ret
	struct fake_node *fake = create_node(&usp_arch_arm64, WORDS(ARM64_POP_LINK, 0xd65f03c0));
	struct usp_regs regs = fake_regs(fake, FAKE_ENTRY(0) + 16, TOP + 16);
	usp_regs_set(&regs, USP_ARM64_LR, RETURN_TO(3));
	expect(fake, regs, true, right);
	regs = fake_regs(fake, FAKE_ENTRY(0) + 20, TOP + 24);
	usp_regs_set(&regs, USP_ARM64_LR, RETURN_TO(1));
	expect(fake, regs, true, right);
	fake_node_destroy(fake);
}

// Under +JPperf: mov rbp, rsp; leave. rbp is still the caller's.
static void test_half_built_prologue(void)
{
	struct fake_node *fake = create_node(&usp_arch_x86_64, CODE(0x48, 0x89, 0xe5, 0xc9));
	FAKE_PUT(fake, TOP + 8, FAKE_AT(TOP + 24));
	struct usp_regs regs = fake_regs(fake, FAKE_ENTRY(0) + 16, TOP + 8);
	usp_regs_set(&regs, USP_X86_RBP, FAKE_AT(TOP + 24));
	expect(fake, regs, true, right);
	fake_node_destroy(fake);
}

// OTP 29 counts a module's jumps to shared code as part of its last function.
static void test_veneer_is_no_frame(void)
{
	struct fake_node *fake = create_node(&usp_arch_x86_64, CODE(0xe9, 0, 0, 1, 0));
	expect(fake, fake_regs(fake, FAKE_ENTRY(0) + 16, TOP + 16), true,
	       "init: cart:f1/1:20 cart:f2/2:30");
	fake_node_destroy(fake);
}

static void expect_from_c(const void *code, size_t size, const char *want)
{
	struct fake_node *fake = create_node(&usp_arch_x86_64, "", 0);
	memcpy(fake->bytes + FAKE_STUB, code, size);
	FAKE_PUT(fake, FAKE_PROCESS + 88, FAKE_AT(TOP + 24));
	// A collection has set `hend` for the new heap, and not yet `heap`.
	FAKE_PUT(fake, FAKE_PROCESS + 136, FAKE_AT(FAKE_HEND + 16));
	FAKE_PUT(fake, FAKE_HEND, RETURN_TO(3), FAKE_AT(FAKE_EXIT));
	struct usp_regs regs = fake_regs(fake, FAKE_STUB, FAKE_REGISTERS);
	usp_regs_set(&regs, USP_X86_RBP, FAKE_AT(TOP + 16));
	expect(fake, regs, false, want);
	fake_node_destroy(fake);
}

#define X86_BACK_AND_RETURN 0x48, 0x89, 0xec, 0x48, 0x83, 0xc4, 16, 0xc3 // mov rsp, rbp; add; ret

// As in the bit syntax from OTP 26: a routine without a frame, and one that has called C.
static void test_routine_called_on_the_c_stack(void)
{
	struct fake_node *fake = create_node(&usp_arch_x86_64, CODE(X86_BACK_AND_RETURN));
	memcpy(fake->bytes + FAKE_STUB, (const uint8_t[]){ 0xc9, 0xc3 }, 2); // leave; ret
	FAKE_PUT(fake, FAKE_REGISTERS - 16, FAKE_AT(TOP), FAKE_AT(FAKE_ENTRY(0) + 16));
	struct usp_regs regs = fake_regs(fake, FAKE_STUB + 1, FAKE_REGISTERS - 8);
	usp_regs_set(&regs, USP_X86_RBP, FAKE_AT(TOP));
	expect(fake, regs, true, right);
	regs = fake_regs(fake, FAKE_STUB, FAKE_REGISTERS - 16);
	usp_regs_set(&regs, USP_X86_RBP, FAKE_AT(FAKE_REGISTERS - 16));
	expect(fake, regs, false, right);
	fake_node_destroy(fake);
}

static void test_long_stay_on_the_c_stack(void)
{
	const size_t nops = 150;
	const uint8_t end[] = { X86_BACK_AND_RETURN };
	struct fake_node *fake = create_node(&usp_arch_x86_64, "", 0);
	memset(fake->bytes + FAKE_ENTRY(0) + 16, 0x90, nops);
	memcpy(fake->bytes + FAKE_ENTRY(0) + 16 + nops, end, sizeof(end));
	struct usp_regs regs = fake_regs(fake, FAKE_ENTRY(0) + 16, FAKE_REGISTERS);
	usp_regs_set(&regs, USP_X86_RBP, FAKE_AT(TOP));
	expect(fake, regs, false, right);
	fake_node_destroy(fake);
}

static void test_stack_pointer_while_in_c(void)
{
	expect_from_c(CODE(0x48, 0x89, 0xec), "init: cart:f1/1:20 cart:f2/2:30"); // mov rsp, rbp
	expect_from_c(CODE(0x49, 0x8b, 0x65, 88), "init: cart:f2/2:30"); // mov rsp, [r13+88]
	expect_from_c(CODE(0x49, 0x89, 0xc5), ": process_main:0"); // mov r13, rax
	expect_from_c(CODE(0xc3), "doubt");
}

static void test_new_version_at_the_same_address(void)
{
	struct fake_node *fake = create_node(&usp_arch_x86_64, CODE(0xc3));
	struct usp_regs regs = fake_regs(fake, FAKE_ENTRY(0) + 16, TOP + 16);
	expect(fake, regs, true, right);
	fake->bytes[FAKE_LINES + 0x80] = 11;
	expect(fake, regs, true, "init: cart:f0/0:11 cart:f1/1:20 cart:f2/2:30");
	fake->bytes[FAKE_MD5] = 1;
	FAKE_PUT(fake, FAKE_FUNCTIONS + 24, FAKE_ATOM(FAKE_ATOM_START));
	expect(fake, regs, true, "init: cart:start/0:11 cart:f1/1:20 cart:f2/2:30");
	fake_node_destroy(fake);
}

// The oldest copy of the table still lists a module that was purged to make room for `cart`.
static void test_purged_range_is_passed_over(void)
{
	struct fake_node *fake = create_node(&usp_arch_x86_64, CODE(0xc3));
	const uint64_t purged = FAKE_AT(FAKE_MODULE - 64), ranges = FAKE_AT(FAKE_HEAP);
	FAKE_PUT(fake, FAKE_HEAP, purged, FAKE_AT(FAKE_SIZE), purged, purged);
	FAKE_PUT(fake, FAKE_GLOBALS, ranges, 1, 1, ranges, ranges + 16, 1, 1, ranges + 16,
		 FAKE_AT(FAKE_RANGE), 1, 1, FAKE_AT(FAKE_RANGE));
	expect(fake, fake_regs(fake, FAKE_ENTRY(0) + 16, TOP + 16), true, right);
	fake_node_destroy(fake);
}

static void test_stack_without_a_bottom_is_doubted(void)
{
	struct fake_node *fake = create_node(&usp_arch_x86_64, CODE(0xc3));
	FAKE_PUT(fake, FAKE_HEND - 8, USP_BEAM_NIL);
	expect(fake, fake_regs(fake, FAKE_ENTRY(0) + 16, TOP + 16), true, "doubt");
	fake_node_destroy(fake);
}

// On this program's own code, if it is for x86_64.
static void test_sizes_agree_with_capstone(void)
{
	struct usp_module *self;
	uint64_t addr, size, compared = 0;
	csh capstone;
	CHECK_OK(usp_module_open("/proc/self/exe", &self));
	CHECK(usp_module_section(self, ".text", &addr, &size));
	USP_CLEANUP(usp_freep) uint8_t *text = usp_alloc(size);
	size_t left = usp_module_read(self, addr, text, size);
	bool is_x86 = self->machine == usp_arch_x86_64.machine;
	usp_module_unref(self);
	CHECK_EQ(cs_open(CS_ARCH_X86, CS_MODE_64, &capstone), CS_ERR_OK);
	cs_insn *theirs = cs_malloc(capstone);
	for (const uint8_t *next = text;
	     is_x86 && cs_disasm_iter(capstone, &next, &left, &addr, theirs); compared++) {
		struct usp_x86_instruction ours;
		CHECK(usp_x86_decode(theirs->bytes, theirs->size, &ours));
		CHECK_EQ(ours.size, theirs->size);
	}
	CHECK(!is_x86 || compared > 1000);
	cs_free(theirs, 1);
	cs_close(&capstone);
}

int main(void)
{
	test_unset_slots_on_x86_64();
	test_unset_slots_on_arm64();
	test_only_a_helper_is_passed();
	test_link_register();
	test_half_built_prologue();
	test_veneer_is_no_frame();
	test_stack_pointer_while_in_c();
	test_routine_called_on_the_c_stack();
	test_long_stay_on_the_c_stack();
	test_new_version_at_the_same_address();
	test_purged_range_is_passed_over();
	test_stack_without_a_bottom_is_doubted();
	test_sizes_agree_with_capstone();
	return 0;
}
