// Instructions that capstone 4 does not know. The bytes are GNU as's for the text beside them.
#include "../../unwind/instruction.h"
#include "check.h"

#define CASE(bytes, written) \
	{ \
		bytes, sizeof(bytes) - 1, written \
	}

static const struct {
	const char *bytes;
	size_t size;
	uint32_t written;
} cases[] = {
	CASE("\xc4\xe1\xfc\x47\xc0", 0), // kxorq k0, k0, k0
	CASE("\xc4\xe1\xf8\x90\x0d\0\x01\0\0", 0), // kmovq k1, [rip + 0x100]
	CASE("\xc5\xfb\x93\xd9", 1 << USP_X86_RBX), // kmovd ebx, k1
	CASE("\xc4\x61\xfb\x93\xe2", 1 << USP_X86_R12), // kmovq r12, k2
	CASE("\xc4\xe3\xf9\x33\xca\x03", 0), // kshiftlq k1, k2, 3
	CASE("\xc4\xe2\x75\xdc\x44\x58\x08", 0), // vaesenc ymm0, ymm1, [rax + rbx * 2 + 8]
	CASE("\xc4\xe3\xf5\xce\xc2\x01", 0), // vgf2p8affineqb ymm0, ymm1, ymm2, 1
	CASE("\x62\xf2\x75\x48\x50\x44\x24\x01", 0), // vpdpbusd zmm0, zmm1, [rsp + 64]
	CASE("\x62\xc1\xfd\x08\x7e\xcd", 1 << USP_X86_R13), // vmovq r13, xmm17
	CASE("\x62\xb1\xfe\x08\x7e\xc9", 0), // vmovq xmm1, xmm17
	CASE("\x62\xe3\xfd\x08\x16\xe5\x01", 1 << USP_X86_RBP), // vpextrq rbp, xmm20, 1
	CASE("\x62\x71\xff\x08\x78\xcb", 1 << USP_X86_R9), // vcvttsd2usi r9, xmm3
	CASE("\x62\xf1\x7c\x48\x78\xdc", 0), // vcvttps2udq zmm3, zmm4
	CASE("\xc4\xe2\xf8\xf2\xd9", 1 << USP_X86_RBX), // andn rbx, rax, rcx
};

int main(void)
{
	struct usp_decoder decoder = { 0 };
	for (size_t i = 0; i < USP_COUNT(cases); i++) {
		uint8_t bytes[USP_INSTRUCTION_SIZE_MAX] = { 0 };
		memcpy(bytes, cases[i].bytes, cases[i].size);
		struct usp_memory code = { .slice = bytes, .slice_size = sizeof(bytes) };
		struct usp_instruction got = usp_decode(&decoder, &usp_arch_x86_64, &code, 0);
		CHECK_EQ(got.flow, USP_FLOW_NEXT);
		CHECK_EQ(got.size, cases[i].size);
		CHECK_EQ(got.clobbered, cases[i].written);
	}
	usp_decoder_deinit(&decoder);
	return 0;
}
