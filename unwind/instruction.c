#include "instruction.h"

#include "unwind/unwind.h"

#include <pthread.h>

void usp_decoder_deinit(struct usp_decoder *decoder)
{
	if (!decoder->arch)
		return;
	cs_free(decoder->scratch, 1);
	cs_close(&decoder->handle);
	decoder->arch = NULL;
}

static bool open_decoder(struct usp_decoder *decoder, const struct usp_arch *arch)
{
	bool is_x86 = arch == &usp_arch_x86_64;
	usp_decoder_deinit(decoder);
	if (cs_open(is_x86 ? CS_ARCH_X86 : CS_ARCH_ARM64, is_x86 ? CS_MODE_64 : CS_MODE_ARM,
		    &decoder->handle) != CS_ERR_OK)
		return false;
	cs_option(decoder->handle, CS_OPT_DETAIL, CS_OPT_ON);
	decoder->scratch = cs_malloc(decoder->handle);
	decoder->arch = arch;
	return true;
}

// capstone 4 sorts a global table when it first decodes x86, and takes no lock for that.
static void warm_up_capstone(void)
{
	static const uint8_t push_rbp[] = { 0x55 };
	struct usp_decoder decoder = { 0 };
	const uint8_t *next = push_rbp;
	size_t size = sizeof(push_rbp);
	uint64_t addr = 0;
	if (open_decoder(&decoder, &usp_arch_x86_64))
		cs_disasm_iter(decoder.handle, &next, &size, &addr, decoder.scratch);
	usp_decoder_deinit(&decoder);
}

void usp_capstone_prepare(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, warm_up_capstone);
}

static bool disassemble(struct usp_decoder *decoder, const struct usp_arch *arch,
			const uint8_t *bytes, size_t size, uint64_t addr)
{
	usp_capstone_prepare();
	return (decoder->arch == arch || open_decoder(decoder, arch)) &&
	       cs_disasm_iter(decoder->handle, &bytes, &size, &addr, decoder->scratch);
}

struct usp_instruction usp_decode(struct usp_decoder *decoder, const struct usp_arch *arch,
				  struct usp_memory *code, uint64_t addr)
{
	static const struct usp_instruction trap = { .size = 1, .flow = USP_FLOW_TRAP };
	struct usp_instruction ret = { 0 };
	if (arch == &usp_arch_arm64) {
		uint32_t word;
		if (!usp_memory_u32(code, addr, &word))
			return trap;
		ret.size = sizeof(word);
		if (usp_recognise_arm64(word, &ret))
			return ret;
		if (!disassemble(decoder, arch, (const uint8_t *)&word, sizeof(word), addr))
			return trap;
		usp_reduce_arm64(decoder->scratch, &ret);
		return ret;
	}
	uint8_t bytes[USP_INSTRUCTION_SIZE_MAX] = { 0 };
	size_t size = usp_memory_read_some(code, addr, bytes, sizeof(bytes));
	if (usp_recognise_x86(bytes, size, &ret))
		return ret;
	if (!size || !disassemble(decoder, arch, bytes, size, addr))
		return trap;
	usp_reduce_x86(decoder->handle, decoder->scratch, &ret);
	return ret;
}
