// replay PROGRAM SAMPLES
// Unwinds the samples that single_step.c saved from a static arm64 program, on any host, and
// checks each against the callers that were saved with it.
#include "base/cursor.h"
#include "target/proc.h"
#include "tracee.h"

static struct usp_space *map_program(const char *path)
{
	struct usp_module *module;
	CHECK_OK(usp_module_open(path, &module));
	const struct usp_segment *code = module->segments;
	while (code->type != PT_LOAD || !(code->flags & PF_X))
		code++;
	struct usp_mapping mapping = { code->elf_vaddr, code->elf_vaddr + code->memory_size,
				       code->file_off, 0, module };
	struct usp_space *space = usp_space_create();
	usp_space_put(&space, &mapping);
	usp_module_unref(module);
	return space;
}

int main(USP_UNUSED int argc, char **argv)
{
	static struct usp_frame frames[DEPTH_MAX];
	const struct usp_arch *arch = &usp_arch_arm64;
	struct usp_walk walk = { .frames = frames, .capacity = DEPTH_MAX };
	struct usp_unwinder *unwinder = usp_unwinder_create();
	struct usp_space *space = map_program(argv[1]);
	struct usp_buffer file = { 0 };
	CHECK(usp_proc_read(&file, "%s", argv[2]));
	struct usp_cursor cur = usp_cursor_of(file.data, file.size), callers, stack;
	unsigned count = 0, signed_count = 0;
	for (struct saved_sample sample; usp_cursor_copy(&cur, &sample, sizeof(sample)); count++) {
		struct usp_regs regs;
		CHECK(usp_regs_from_perf(arch, arch->perf_reg_mask, sample.perf_regs, &regs));
		CHECK(usp_cursor_split(&cur, sample.caller_count * sizeof(uint64_t), &callers));
		CHECK(usp_cursor_split(&cur, sample.stack_size, &stack));
		struct usp_memory memory = { .slice_addr = regs.value[arch->sp_reg],
					     .slice = stack.next,
					     .slice_size = sample.stack_size };
		struct usp_unwind_request request = { .arch = arch,
						      .space = space,
						      .memory = &memory };
		usp_unwind(unwinder, &request, &regs, &walk);
		if (walk.stop != USP_STOP_ROOT || walk.count != sample.caller_count + 1)
			CHECK_FAIL("from %#" PRIx64 ": %zu frames, %s", regs.pc, walk.count,
				   usp_stop_text(walk.stop));
		uint64_t pc;
		for (size_t i = 1; usp_cursor_u64(&callers, &pc); i++)
			CHECK_EQ(frames[i].pc, pc);
		signed_count += regs.value[USP_ARM64_LR] >> 48 != 0;
	}
	printf("whole %u signed %u\n", count, signed_count);
	usp_buffer_deinit(&file);
	usp_space_unref(space);
	usp_unwinder_destroy(unwinder);
	return 0;
}
