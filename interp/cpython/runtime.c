// CPython 3.9 to 3.15. docs/python.md says what it shows.
#include "cpython.h"

enum {
	LINE_SLOTS = 1024,
	FAILURES_BEFORE_NOTICE = 64,
};

static const char *describe(const void *facts)
{
	return ((const struct usp_py_facts *)facts)->label;
}

// A child shares no cache with its parent: both go on to make different code at one address.
static void *attach(void *facts, const struct usp_attachment *attachment, void *parent_state)
{
	const struct usp_py_process *parent = parent_state;
	struct usp_py_process *process = usp_zalloc(1, sizeof(*process));
	process->facts = facts;
	process->attachment = *attachment;
	for (size_t i = 0; i < USP_PY_SYMBOL_COUNT; i++)
		process->symbols[i] =
			parent ? parent->symbols[i] : process->facts->symbols[i] + attachment->bias;
	if (parent) {
		process->active_threads = parent->active_threads;
		process->symbols_are_final = parent->symbols_are_final;
		process->had_subinterpreters = parent->had_subinterpreters;
		process->failures = USP_MIN(parent->failures, 0);
	}
	usp_memo_init(&process->lines, LINE_SLOTS, 1);
	usp_py_codes_init(process);
	usp_py_frames_init(process);
	usp_py_names_init(process);
	usp_py_threads_init(process);
	return process;
}

static void detach(void *state)
{
	struct usp_py_process *process = state;
	struct usp_memo *memos[] = { &process->codes,	     &process->lines,
				     &process->threads,	     &process->states_by_tid,
				     &process->thread_names, &process->chains };
	for (size_t i = 0; i < USP_COUNT(memos); i++)
		usp_memo_deinit(memos[i]);
	free(process);
}

// A program that uses one of libpython's variables may own the copy that counts.
static void adopt_copies(struct usp_py_process *process, const struct usp_mapping *mapping)
{
	uint64_t elf_vaddr;
	if (!mapping->module || mapping->module == process->attachment.module ||
	    usp_module_export(mapping->module, "_PyEval_EvalFrameDefault", &elf_vaddr, NULL))
		return;
	for (size_t i = 0; i < USP_PY_SYMBOL_COUNT; i++) {
		if (usp_module_export(mapping->module, usp_py_symbol_names[i], &elf_vaddr, NULL))
			process->symbols[i] = elf_vaddr + mapping->bias;
	}
}

static void prepare(void *state, const struct usp_space *space, struct usp_memory *memory)
{
	struct usp_py_process *process = state;
	if (!process->symbols_are_final)
		usp_space_each (mapping, space)
			adopt_copies(process, mapping);
	process->symbols_are_final = true;
	usp_py_find_threading(process, memory);
}

static void count_failure(struct usp_py_process *process, struct usp_hold *hold)
{
	uint64_t word;
	hold->wants_prepare |= !process->symbols_are_final;
	// Memory that is refused has its own message.
	if (process->failures >= 0 && process->failures < FAILURES_BEFORE_NOTICE &&
	    usp_memory_u64(hold->memory, process->symbols[USP_PY_RUNTIME], &word) &&
	    ++process->failures == FAILURES_BEFORE_NOTICE)
		usp_notice("cannot follow the frames of %s (%s): showing native frames only",
			   process->facts->label, process->attachment.module->path);
}

static enum usp_capture capture(void *state, struct usp_hold *hold)
{
	struct usp_py_process *process = state;
	uint64_t pthread;
	memset(usp_buffer_extend(hold->capture, sizeof(struct usp_py_capture)), 0,
	       sizeof(struct usp_py_capture));
	enum usp_capture result = usp_py_capture_thread(process, hold, &pthread);
	if (result == USP_CAPTURE_NONE) {
		// The collector also runs while an interpreter starts and ends.
		size_t index = usp_py_next_call(process, &process->facts->collector, hold->walk, 0);
		return index < hold->walk->count ? USP_CAPTURE_FRAMES : USP_CAPTURE_NONE;
	}
	if (result == USP_CAPTURE_DOUBT || !usp_py_resolve_codes(process, hold)) {
		count_failure(process, hold);
		return USP_CAPTURE_DOUBT;
	}
	if (process->failures >= 0)
		process->failures = -1;
	usp_py_capture_of(hold)->thread_name = usp_py_thread_name(process, hold, pthread);
	return USP_CAPTURE_FRAMES;
}

const struct usp_runtime usp_runtime_cpython = {
	.detect = usp_py_detect,
	.destroy_facts = free,
	.describe = describe,
	.attach = attach,
	.detach = detach,
	.prepare = prepare,
	.step = usp_py_step,
	.capture = capture,
	.decode = usp_py_decode,
};
