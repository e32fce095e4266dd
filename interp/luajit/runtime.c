// LuaJIT 2.1. docs/luajit.md says what it shows.
#include "capture.h"
#include "prefetch.h"
#include "step.h"

enum {
	ENTRY_SITES = 256,
	THREADS = 64,
	TRACE_HINTS = 1024,
};

static void *detect(struct usp_module *module)
{
	return usp_luajit_layout_create(module);
}

static void destroy_facts(void *facts)
{
	usp_luajit_layout_destroy(facts);
}

static const char *describe(const void *facts)
{
	const struct usp_luajit_layout *layout = facts;
	return layout->version;
}

static void *attach(void *facts, const struct usp_attachment *attachment, USP_UNUSED void *parent)
{
	const struct usp_luajit_layout *layout = facts;
	struct usp_luajit *vm = usp_alloc(sizeof(*vm));
	*vm = (struct usp_luajit){
		.layout = layout,
		.module = attachment->module,
		.interpreter_addr = layout->interpreter_elf_vaddr + attachment->bias,
		.codes = attachment->codes,
	};
	usp_memo_init(&vm->entry_sites, ENTRY_SITES, 1);
	usp_memo_init(&vm->needs, THREADS, USP_LUAJIT_NEEDS_MAX);
	usp_memo_init(&vm->trace_hints, TRACE_HINTS, 1);
	return vm;
}

static void detach(void *state)
{
	struct usp_luajit *vm = state;
	usp_memo_deinit(&vm->entry_sites);
	usp_memo_deinit(&vm->needs);
	usp_memo_deinit(&vm->trace_hints);
	free(vm);
}

static enum usp_step step(void *state, const struct usp_walk *walk, struct usp_memory *memory,
			  struct usp_regs *regs)
{
	return usp_luajit_step(state, walk, memory, regs);
}

static enum usp_capture capture(void *state, struct usp_hold *hold)
{
	return usp_luajit_capture(state, hold);
}

static bool decode(void *state, const void *captured, size_t size, struct usp_merge *merge)
{
	return usp_luajit_decode(state, captured, size, merge);
}

const struct usp_runtime usp_runtime_luajit = {
	.detect = detect,
	.destroy_facts = destroy_facts,
	.describe = describe,
	.attach = attach,
	.detach = detach,
	.needs_registers = true,
	.step = step,
	.capture = capture,
	.decode = decode,
};
