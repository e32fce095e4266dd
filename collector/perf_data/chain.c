#include "chain.h"

#include "unwind/unwind.h"

void usp_chain_judge_deinit(struct usp_chain_judge *judge)
{
	usp_unwinder_destroy(judge->unwinder);
	free(judge->longer_chain.items);
	usp_intern_deinit(&judge->places);
	free(judge->is_start.items);
}

// A C library without frame pointers ends the chain in the function that calls `main` or a
// thread's function. Nothing of the program's lies beyond that, so the stack counts as whole.
static bool starts_threads(const char *name)
{
	static const char *const names[] = {
		"_start",
		"__libc_start_main",
		"__libc_start_main_impl",
		"__libc_start_call_main",
		"start_thread",
		"thread_start",
		"libc_start_main_stage2",
		"clone",
		"__clone",
		"clone3",
		"__clone3",
		"runtime.goexit",
		"runtime.goexit.abi0",
	};
	for (size_t i = 0; name && i < USP_COUNT(names); i++) {
		if (strcmp(name, names[i]) == 0)
			return true;
	}
	return false;
}

static bool is_start(struct usp_chain_judge *judge, struct usp_module *module, uint64_t elf_vaddr)
{
	const uint64_t place[] = { module->id, elf_vaddr };
	uint32_t id = usp_intern_add(&judge->places, place, sizeof(place));
	if (id < judge->is_start.count)
		return judge->is_start.items[id];
	uint64_t start, end;
	struct usp_symbols symbols =
		usp_symbolize(judge->symbolizer, module, elf_vaddr, USP_DETAIL_SYMBOLS);
	bool found = symbols.count ? starts_threads(symbols.items[symbols.count - 1].name)
				   : usp_unwind_function(module, elf_vaddr, &start, &end) &&
					     start == module->entry_elf_vaddr;
	return *usp_vector_add(&judge->is_start) = found;
}

static void find_start(struct usp_chain_judge *judge, struct usp_sample *sample)
{
	struct usp_cursor chain = sample->user_chain, mapped = { chain.next, chain.next };
	const struct usp_mapping *outermost = NULL;
	uint64_t outermost_addr = 0;
	for (uint64_t pc; usp_cursor_u64(&chain, &pc); mapped.end = chain.next) {
		uint64_t addr = pc - (outermost != NULL);
		const struct usp_mapping *mapping = usp_space_find(sample->plan->space, addr);
		if (!mapping)
			break;
		outermost = mapping;
		outermost_addr = addr;
	}
	if (outermost && outermost->module && outermost->module->readable &&
	    is_start(judge, outermost->module, outermost_addr - outermost->bias)) {
		sample->user_chain = mapped;
		sample->user_chain_whole = true;
	}
}

// An arm64 function that has made no frame record has its caller in the link register alone. A step
// without any stack succeeds only where the unwind tables say so.
static bool find_skipped_caller(struct usp_chain_judge *judge, const struct usp_sample *sample,
				uint64_t *ret)
{
	struct usp_regs regs = sample->regs;
	if (!usp_regs_get(&regs, USP_ARM64_LR, ret) ||
	    !usp_cursor_u64_at(sample->user_chain, 0, &regs.pc))
		return false;
	usp_regs_set(&regs, USP_ARM64_SP, 0);
	struct usp_memory no_memory = {};
	const struct usp_unwind_request request = { .arch = &usp_arch_arm64,
						    .space = sample->plan->space,
						    .memory = &no_memory,
						    .method = USP_UNWIND_DWARF };
	struct usp_frame frames[2];
	struct usp_walk walk = { .frames = frames, .capacity = USP_COUNT(frames) };
	judge->unwinder = judge->unwinder ?: usp_unwinder_create();
	usp_unwind(judge->unwinder, &request, &regs, &walk);
	if (walk.count < 2)
		return false;
	*ret = frames[1].pc;
	uint64_t next;
	return !usp_cursor_u64_at(sample->user_chain, sizeof(next), &next) || next != *ret;
}

static struct usp_sample *insert_caller(struct usp_chain_judge *judge, struct usp_sample *sample,
					uint64_t caller)
{
	struct usp_sample draft = *sample;
	judge->longer_chain.count = 0;
	for (uint64_t pc; usp_cursor_u64(&draft.user_chain, &pc);) {
		*usp_vector_add(&judge->longer_chain) = pc;
		if (judge->longer_chain.count == 1)
			*usp_vector_add(&judge->longer_chain) = caller;
	}
	draft.user_chain = usp_cursor_of(judge->longer_chain.items,
					 judge->longer_chain.count * sizeof(caller));
	struct usp_sample *longer = usp_sample_create(&draft);
	usp_sample_destroy(sample);
	return longer;
}

struct usp_sample *usp_chain_judge(struct usp_chain_judge *judge, struct usp_sample *sample)
{
	uint64_t caller;
	if (find_skipped_caller(judge, sample, &caller))
		sample = insert_caller(judge, sample, caller);
	find_start(judge, sample);
	return sample;
}
