// What the files of the CPython reader share.
#pragma once

#include "layout.h"

#include "base/memo.h"
#include "interp/routine.h"
#include "interp/runtime.h"

#include <stdatomic.h>

struct usp_py_function {
	struct usp_routine routine;
	uint32_t frame_pointer_distance; // x86_64: rbp minus rsp, or 0 without a frame pointer.
};

// The exported variables that are read.
enum usp_py_symbol {
	USP_PY_RUNTIME,
	USP_PY_CODE_TYPE,
	USP_PY_STRING_TYPE,
	USP_PY_SYMBOL_COUNT,
};

extern const char *const usp_py_symbol_names[USP_PY_SYMBOL_COUNT];

struct usp_py_facts {
	unsigned minor;
	char label[48];
	struct usp_py_layout layout;
	uint64_t symbols[USP_PY_SYMBOL_COUNT]; // ELF addresses.
	struct usp_py_function eval, collector;
	struct usp_py_function jit_entry; // From 3.15, it stands between `eval` and the JIT's code.
	struct usp_py_function text; // The file's executable segments.
	bool tail_calls; // Each opcode is a function, which runs directly under `eval`.
	bool has_jit;
};

// Any thread may use it.
struct usp_py_process {
	const struct usp_py_facts *facts;
	struct usp_attachment attachment;
	bool may_ask_robust_list;
	_Atomic uint64_t symbols[USP_PY_SYMBOL_COUNT];
	atomic_bool symbols_are_final;
	atomic_bool had_subinterpreters;
	atomic_int failures; // Captures that failed before any worked; negative once one has.
	// The dictionary `threading._active`, or else a hash of sys.modules when it was last
	// sought.
	_Atomic uint64_t active_threads, searched_modules;
	struct usp_memo codes, lines, threads, states_by_tid, thread_names, chains;
};

// One run of the dispatch loop, and so one native frame, executes an activation: one Python frame
// or several.
struct usp_py_frame {
	uint64_t code_addr; // 0 in the placeholder for an activation without frames.
	const struct usp_code *code; // NULL for a frame that is not shown.
	// As the frame holds it, and in the end the instruction's offset in bytes, or less than 0.
	int64_t position;
	uint64_t anchor; // An address in the activation's native frame, or 0.
	uint32_t tlbc_index;
	bool at_rest; // Up to 3.10: a generator with its stack saved, as when throw() passes
		      // through.
	bool closes; // The outermost frame of its activation.
};

struct usp_py_capture {
	const char *thread_name;
	bool cut; // The outermost frames are missing.
	bool entering; // 3.9: the innermost native `eval` frame has no Python frame.
	struct usp_py_frame frames[]; // Innermost first.
};

static inline struct usp_py_capture *usp_py_capture_of(const struct usp_hold *hold)
{
	return (struct usp_py_capture *)hold->capture->data;
}

static inline size_t usp_py_frame_count(size_t capture_size)
{
	return (capture_size - sizeof(struct usp_py_capture)) / sizeof(struct usp_py_frame);
}

// A copy of the start of a PyThreadState.
struct usp_py_state {
	uint64_t addr;
	uint8_t bytes[USP_PY_STRUCT_MAX];
};

// detect.c
void *usp_py_detect(struct usp_module *module);

// functions.c: recognising the interpreter's C functions without their names.
void usp_py_find_functions(struct usp_module *module, uint64_t eval_elf_vaddr, uint64_t eval_size,
			   struct usp_py_facts *facts);
bool usp_py_in_function(const struct usp_py_process *process,
			const struct usp_py_function *function, uint64_t target_addr);
// The index of the next frame of `function`, from `first` outwards, or else the walk's count.
size_t usp_py_next_call(const struct usp_py_process *process,
			const struct usp_py_function *function, const struct usp_walk *walk,
			size_t first);
size_t usp_py_count_evals(const struct usp_py_process *process, const struct usp_walk *walk,
			  size_t first, size_t end);

static inline bool usp_py_in_module(const struct usp_py_process *process,
				    const struct usp_frame *frame)
{
	return frame->mapping && frame->mapping->module == process->attachment.module;
}

// threads.c: captures the frames of the held thread's states, and gives its pthread_t, or 0.
void usp_py_threads_init(struct usp_py_process *process);
enum usp_capture usp_py_capture_thread(struct usp_py_process *process, struct usp_hold *hold,
				       uint64_t *pthread_ret);

// frames.c
enum usp_py_chain {
	USP_PY_CHAIN_EMPTY,
	USP_PY_CHAIN_BROKEN,
	USP_PY_CHAIN_ON_STACK, // Its innermost activation is on the held thread's stack.
	USP_PY_CHAIN_UNPROVEN,
};

void usp_py_frames_init(struct usp_py_process *process);
// Appends a state's frames to the capture. With `only_on_stack`, it gives up on any other chain.
enum usp_py_chain usp_py_walk_chain(struct usp_py_process *process, struct usp_hold *hold,
				    const struct usp_py_state *state, bool only_on_stack);

// codes.c: gives each captured frame its code and its instruction's offset.
void usp_py_codes_init(struct usp_py_process *process);
bool usp_py_resolve_codes(struct usp_py_process *process, struct usp_hold *hold);

// lines.c: the line of the instruction at `offset`, or 0 if it has none.
uint32_t usp_py_line(unsigned minor, const struct usp_code *code, int64_t offset);

// names.c: the names that the `threading` module gives to threads.
void usp_py_names_init(struct usp_py_process *process);
void usp_py_find_threading(struct usp_py_process *process, struct usp_memory *memory);
const char *usp_py_thread_name(struct usp_py_process *process, struct usp_hold *hold,
			       uint64_t pthread);

// merge.c
bool usp_py_decode(void *state, const void *bytes, size_t size, struct usp_merge *merge);

// generated.c: unwinding through the JIT's code and perf trampolines.
uint32_t usp_py_frame_pointer_distance(const struct usp_module *module, uint64_t elf_vaddr);
enum usp_step usp_py_step(void *state, const struct usp_walk *walk, struct usp_memory *memory,
			  struct usp_regs *regs);
