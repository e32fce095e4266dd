#include "root.h"

static bool is_zero(struct usp_memory *memory, uint64_t addr)
{
	uint64_t word;
	return usp_memory_u64(memory, addr, &word) && !word;
}

bool usp_ruby_learn_root(struct usp_ruby *ruby, const struct usp_walk *walk,
			 struct usp_memory *memory)
{
	const struct usp_frame *last = &walk->frames[walk->count - 1];
	if (walk->stop != USP_STOP_UNMAPPED || !usp_ruby_in_interpreter(ruby, last) ||
	    !last->function || last->cfa <= last->sp)
		return false;
	// On arm64, GCC puts the return address near the bottom of a frame, and Clang at its top.
	uint64_t offset = last->cfa - last->sp - 8;
	if (ruby->facts->layout->machine == EM_AARCH64 && is_zero(memory, last->sp + 8))
		offset = 8;
	if (!is_zero(memory, last->sp + offset))
		return false;
	if (!last->interrupted)
		usp_memo_put(&ruby->facts->roots, last->pc - ruby->attachment.bias, &offset);
	return true;
}

bool usp_ruby_ends_in_phantom(const struct usp_ruby *ruby, const struct usp_walk *walk)
{
	const struct usp_frame *last = &walk->frames[walk->count - 1];
	return ruby->facts->layout->machine == EM_AARCH64 && walk->count > 1 &&
	       !last->interrupted && last->pc == last[-1].function;
}

bool usp_ruby_is_root(const struct usp_ruby *ruby, const struct usp_walk *walk,
		      struct usp_memory *memory, const struct usp_regs *regs)
{
	const struct usp_frame *last = &walk->frames[walk->count - 1];
	uint64_t fp, offset;
	// A call that ends the function before looks the same, but there the frame pointer is set.
	if (usp_ruby_ends_in_phantom(ruby, walk))
		return usp_regs_get(regs, USP_ARM64_FP, &fp) && !fp;
	return usp_memo_get(&ruby->facts->roots, last->pc - ruby->attachment.bias, &offset) &&
	       is_zero(memory, last->sp + offset);
}
