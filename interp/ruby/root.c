#include "root.h"

enum { MAX_ROOT_FRAME_SIZE = 512 };

struct usp_ruby_stack_start usp_ruby_read_stack_start(const struct usp_ruby *ruby,
						      struct usp_memory *memory, uint64_t context)
{
	struct usp_ruby_stack_start start = { .is_read = true };
	uint64_t addr = context + ruby->facts->layout->ec_stack_start - USP_RUBY_DRIFT_WORDS * 8;
	return usp_memory_read(memory, addr, start.words, sizeof(start.words))
		       ? start
		       : (struct usp_ruby_stack_start){ 0 };
}

// The context keeps the start of its stack, then where its sp last was, then the stack's size.
static bool is_last_sp(const struct usp_ruby_stack_start *start, size_t index)
{
	const uint64_t *word = &start->words[index];
	return index > 0 && index + 1 < USP_COUNT(start->words) && word[1] <= UINT32_MAX &&
	       word[-1] > word[0] && word[-1] - word[0] <= word[1];
}

static bool is_at_start(const struct usp_ruby_stack_start *start, const struct usp_frame *frame)
{
	for (size_t i = 0; i < USP_COUNT(start->words); i++)
		if (start->words[i] - frame->sp - 1 < MAX_ROOT_FRAME_SIZE && !is_last_sp(start, i))
			return true;
	return false;
}

static size_t find_root(const struct usp_ruby *ruby, uint64_t pc)
{
	size_t index = 0;
	while (index < USP_RUBY_MAX_ROOTS && ruby->roots[index] != pc)
		index++;
	return index;
}

static void add_root(struct usp_ruby *ruby, uint64_t pc)
{
	const size_t index = find_root(ruby, 0);
	if (find_root(ruby, pc) == USP_RUBY_MAX_ROOTS && index < USP_RUBY_MAX_ROOTS)
		ruby->roots[index] = pc;
}

bool usp_ruby_learn_root(struct usp_ruby *ruby, const struct usp_walk *walk,
			 const struct usp_ruby_stack_start *start)
{
	if (walk->stop == USP_STOP_ROOT)
		return false;
	const struct usp_frame *last = &walk->frames[walk->count - 1];
	bool dead_end = walk->stop == USP_STOP_UNMAPPED || walk->stop == USP_STOP_BAD_FRAME;
	for (const struct usp_frame *frame = walk->frames; frame <= last; frame++) {
		// A real call that ends the function before has the same pc, but is on the stack.
		bool has_no_caller = frame == last ? dead_end
						   : frame[1].pc == frame->function &&
							     !is_at_start(start, frame + 1);
		if (has_no_caller && !frame->interrupted && usp_ruby_in_interpreter(ruby, frame) &&
		    is_at_start(start, frame)) {
			add_root(ruby, frame->pc);
			return frame == last;
		}
	}
	return false;
}

bool usp_ruby_is_root(const struct usp_ruby *ruby, const struct usp_frame *frame)
{
	return !frame->interrupted && frame->pc && find_root(ruby, frame->pc) < USP_RUBY_MAX_ROOTS;
}

bool usp_ruby_check_root(struct usp_ruby *ruby, const struct usp_walk *walk,
			 const struct usp_ruby_stack_start *start)
{
	const struct usp_frame *last = &walk->frames[walk->count - 1];
	if (walk->stop != USP_STOP_ROOT || !start->is_read || !usp_ruby_is_root(ruby, last) ||
	    is_at_start(start, last))
		return true;
	for (size_t i = 0; i < USP_RUBY_MAX_ROOTS; i++)
		if (ruby->roots[i] == last->pc)
			ruby->roots[i] = 0;
	return false;
}
