// Which handler a dispatch loop's code belongs to. The same loop is written for both architectures.
#include "../../interp/ruby/handlers.h"
#include "check.h"

#include <elf.h>

enum { START = 0x1000 };

// Offsets in the loop.
struct places {
	uint64_t first, first_rare, second, second_end, shared, third;
};

static void check_loop(uint16_t machine, const void *code, size_t size, struct places at)
{
	USP_CLEANUP(usp_branches_deinit)
	struct usp_branches branches = usp_branches_of(machine, code, size, START);
	USP_CLEANUP(usp_ruby_handlers_deinit) struct usp_ruby_handlers handlers = { 0 };
	usp_ruby_handlers_add(&handlers, START, &branches);
	const uint64_t starts[] = { at.first, at.second, at.third };
	const struct {
		uint64_t offset, owner;
	} cases[] = { { at.first, at.first },	{ at.first_rare, at.first },
		      { at.second, at.second }, { at.second_end, at.second },
		      { at.shared, size },	{ at.third, at.third } };
	for (size_t i = 0; i < USP_COUNT(cases); i++) {
		CHECK(!usp_ruby_handler_owns(&handlers, 0, START + cases[i].offset));
		for (size_t k = 0; k < USP_COUNT(starts); k++)
			CHECK_EQ(usp_ruby_handler_owns(&handlers, START + starts[k],
						       START + cases[i].offset),
				 starts[k] == cases[i].owner);
	}
}

static void test_x86_64(void)
{
	static const uint8_t code[] = {
		0x74, 0x0e, //  0 first: je first_rare
		0xff, 0xc0, //  2 shared: inc eax
		0xff, 0xe0, //  4 jmp rax
		0x66, 0x90, //  6 padding
		0xe8, 0x00, 0x00, 0x01, 0x00, //  8 second: call
		0xff, 0xe0, // 13 second_end: jmp rax
		0x90, // 15 padding
		0xff, 0xc0, // 16 first_rare: inc eax
		0x75, 0xfc, // 18 jne first_rare
		0xff, 0xe0, // 20 jmp rax
		0xeb, 0xea, // 22 third: jmp shared
	};
	check_loop(EM_X86_64, code, sizeof(code), (struct places){ 0, 16, 8, 13, 2, 22 });
}

static void test_arm64(void)
{
	static const uint32_t code[] = {
		0xb40000e0, //  0 first: cbz x0, first_rare
		0x91000400, //  4 shared: add x0, x0, #1
		0xd61f0000, //  8 br x0
		0xd503201f, // 12 padding
		0x94001000, // 16 second: bl
		0xd61f0000, // 20 second_end: br x0
		0xd503201f, // 24 padding
		0x91000400, // 28 first_rare: add x0, x0, #1
		0x3707ffe0, // 32 tbnz w0, #0, first_rare
		0xd61f0000, // 36 br x0
		0x17fffff7, // 40 third: b shared
	};
	check_loop(EM_AARCH64, code, sizeof(code), (struct places){ 0, 28, 16, 20, 4, 40 });
}

int main(void)
{
	test_x86_64();
	test_arm64();
	return 0;
}
