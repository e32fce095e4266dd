// Unwinds through the code that CPython generates: perf trampolines, and the JIT's on x86_64.
#include "cpython.h"

#include "base/cursor.h"

enum {
	WORD = sizeof(uint64_t),
	JIT_FRAME_WORDS = 96,
	// Before 3.15, compiled code is entered through a shim at the start of a page, which pushes
	// five words or seven.
	SHIM_SIZE_MAX = 128,
	SHIM_PAGE_SIZE = 4096,
	SHIM_WORDS_FEW = 5,
	SHIM_WORDS_MANY = 7,
	PROLOGUE_SIZE_MAX = 64,
};

// Python/asm_trampoline.S on x86_64, without and with a frame pointer.
static const struct trampoline {
	const char *code;
	size_t pushed_from, pushed_until; // Where one word lies over the return address.
} trampolines[] = {
	{ "\x48\x83\xec\x08\xff\xd1\x48\x83\xc4\x08\xc3", 4, 10 },
	{ "\x55\x48\x89\xe5\xff\xd1\x5d\xc3", 1, 7 },
};

static bool skip_prefix(struct usp_cursor *cur, const char *bytes)
{
	size_t size = strlen(bytes);
	return usp_cursor_left(cur) >= size && memcmp(cur->next, bytes, size) == 0 &&
	       usp_cursor_skip(cur, size);
}

uint32_t usp_py_frame_pointer_distance(const struct usp_module *module, uint64_t elf_vaddr)
{
	uint8_t code[PROLOGUE_SIZE_MAX], byte;
	struct usp_cursor cur =
		usp_cursor_of(code, usp_module_read(module, elf_vaddr, code, sizeof(code)));
	skip_prefix(&cur, "\xf3\x0f\x1e\xfa"); // endbr64
	if (!skip_prefix(&cur, "\x55\x48\x89\xe5")) // push %rbp; mov %rsp,%rbp
		return 0;
	for (uint32_t distance = 0, size;;) {
		if (skip_prefix(&cur, "\x48\x81\xec") && usp_cursor_u32(&cur, &size)) // sub
			return distance + size;
		if (skip_prefix(&cur, "\x48\x83\xec") && usp_cursor_u8(&cur, &byte))
			return distance + byte;
		skip_prefix(&cur, "\x41");
		if (!usp_cursor_u8(&cur, &byte))
			return distance;
		if ((byte & 0xf8) == 0x50) // push
			distance += WORD;
		else if ((byte & 0xf8) != 0x48 || !skip_prefix(&cur, "\x89") || // mov of a register
			 !usp_cursor_skip(&cur, 1))
			return distance;
	}
}

static bool find_trampoline(struct usp_memory *memory, uint64_t pc, bool *pushed_ret)
{
	for (size_t i = 0; i < USP_COUNT(trampolines); i++) {
		const struct trampoline *form = &trampolines[i];
		char code[16];
		size_t size = strlen(form->code);
		for (size_t offset = 0; offset < size; offset++) {
			*pushed_ret = form->pushed_from <= offset && offset < form->pushed_until;
			if (usp_memory_read(memory, pc - offset, code, size) &&
			    memcmp(code, form->code, size) == 0)
				return true;
		}
	}
	return false;
}

static bool is_trampoline_leaf(const struct usp_py_process *process, const struct usp_frame *frame,
			       struct usp_memory *memory, bool *pushed_ret)
{
	// The stack rules out most other code, without a read of the live process.
	uint64_t words[2];
	return frame->interrupted && process->attachment.arch == &usp_arch_x86_64 &&
	       usp_memory_read(memory, frame->sp, words, sizeof(words)) &&
	       (usp_py_in_function(process, &process->facts->text, words[0]) ||
		usp_py_in_function(process, &process->facts->text, words[1])) &&
	       !usp_py_in_function(process, &process->facts->jit_entry, words[0]) &&
	       find_trampoline(memory, frame->pc, pushed_ret);
}

static bool calls_eval(const struct usp_py_process *process, const struct usp_walk *walk)
{
	return walk->count >= 2 &&
	       usp_py_in_function(process, &process->facts->eval,
				  usp_frame_address(&walk->frames[walk->count - 2]));
}

// A trampoline touches no callee-saved register but the frame pointer.
static bool leave_trampoline(const struct usp_py_process *process, const struct usp_walk *walk,
			     struct usp_memory *memory, struct usp_regs *regs)
{
	const struct usp_arch *arch = process->attachment.arch;
	const struct usp_frame *frame = &walk->frames[walk->count - 1];
	bool pushed = true;
	if (!calls_eval(process, walk) && !is_trampoline_leaf(process, frame, memory, &pushed))
		return false;
	uint64_t slot = frame->sp + (pushed ? WORD : 0), caller, fp;
	if (!usp_memory_u64(memory, slot, &caller))
		return false;
	caller = usp_arch_strip_pc(arch, caller);
	if (!usp_py_in_function(process, &process->facts->text, caller))
		return false;
	if (usp_regs_get(regs, arch->fp_reg, &fp) && fp == frame->sp && pushed) {
		if (!usp_memory_u64(memory, frame->sp, &fp))
			return false;
		usp_regs_set(regs, arch->fp_reg, fp);
	}
	regs->pc = caller;
	regs->known &= arch->callee_saved;
	usp_regs_set(regs, arch->sp_reg, slot + WORD);
	return true;
}

static bool is_in_shim(uint64_t addr)
{
	return addr > UINT32_MAX && addr % SHIM_PAGE_SIZE < SHIM_SIZE_MAX;
}

// Other libraries generate code too, and dead return addresses lie in unused parts of a frame.
static bool follows_shim(const uint64_t *words, size_t index, uint64_t pc)
{
	return (index <= SHIM_WORDS_MANY && is_in_shim(pc)) ||
	       (index > SHIM_WORDS_FEW && is_in_shim(words[index - SHIM_WORDS_FEW - 1])) ||
	       (index > SHIM_WORDS_MANY && is_in_shim(words[index - SHIM_WORDS_MANY - 1]));
}

// The function that `words[index]` returns to, if it is the one that entered the JIT's code.
static const struct usp_py_function *jit_caller(const struct usp_py_process *process,
						const uint64_t *words, size_t index, uint64_t pc)
{
	const struct usp_py_facts *facts = process->facts;
	if (facts->jit_entry.routine.parts[0].size)
		return usp_py_in_function(process, &facts->jit_entry, words[index])
			       ? &facts->jit_entry
			       : NULL;
	bool is_caller = usp_py_in_function(process, &facts->eval, words[index]) &&
			 (facts->tail_calls || follows_shim(words, index, pc));
	return is_caller ? &facts->eval : NULL;
}

// The JIT's code may use rbp for anything, but then it has the caller's on the stack.
static bool is_preserved(const struct usp_regs *regs, const uint64_t *words, size_t count,
			 uint64_t fp)
{
	uint64_t current;
	for (size_t i = 0; i < count; i++) {
		if (words[i] == fp)
			return true;
	}
	return !usp_regs_get(regs, USP_X86_RBP, &current) || current == fp;
}

// The JIT's code has small frames, no unwind tables, and only jumps within itself.
static bool leave_jit(const struct usp_py_process *process, const struct usp_frame *frame,
		      struct usp_memory *memory, struct usp_regs *regs)
{
	uint64_t words[JIT_FRAME_WORDS];
	for (size_t i = 0;
	     i < JIT_FRAME_WORDS && usp_memory_u64(memory, frame->sp + i * WORD, &words[i]); i++) {
		const struct usp_py_function *caller = jit_caller(process, words, i, frame->pc);
		if (!caller)
			continue;
		uint64_t sp = frame->sp + (i + 1) * WORD, fp = sp + caller->frame_pointer_distance;
		if (fp != sp && !is_preserved(regs, words, i, fp))
			continue;
		*regs = (struct usp_regs){ .pc = words[i] };
		usp_regs_set(regs, USP_X86_RSP, sp);
		if (fp != sp)
			usp_regs_set(regs, USP_X86_RBP, fp);
		return true;
	}
	return false;
}

enum usp_step usp_py_step(void *state, const struct usp_walk *walk, struct usp_memory *memory,
			  struct usp_regs *regs)
{
	const struct usp_py_process *process = state;
	const struct usp_frame *frame = &walk->frames[walk->count - 1];
	if (process->facts->minor < 12 || (frame->mapping && frame->mapping->module))
		return USP_STEP_UNKNOWN;
	bool has_jit = process->facts->has_jit && process->attachment.arch == &usp_arch_x86_64;
	if (leave_trampoline(process, walk, memory, regs) ||
	    (has_jit && leave_jit(process, frame, memory, regs)))
		return USP_STEP_CALLER;
	return USP_STEP_UNKNOWN;
}
