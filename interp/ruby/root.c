#include "root.h"

enum {
	MAX_ROOT_FRAME_SIZE = 512
};

// One of these words is machine.stack_start.
struct stack_start {
	uint64_t words[2 * USP_RUBY_DRIFT_WORDS + 1];
};

static bool is_at_start(const struct stack_start *start, const struct usp_frame *frame)
{
	for (size_t i = 0; i < USP_COUNT(start->words); i++)
		if (start->words[i] - frame->sp - 1 < MAX_ROOT_FRAME_SIZE)
			return true;
	return false;
}

// A real call that ends the function before looks the same, but there the frame pointer is set.
static bool returns_to_itself(const struct usp_hold *hold, const struct usp_frame *frame)
{
	uint64_t fp;
	return hold->arch->machine == EM_AARCH64 && frame[1].pc == frame->function &&
	       usp_walk_reg(hold->arch, hold->walk, frame + 1 - hold->walk->frames, USP_ARM64_FP,
			    &fp) &&
	       !fp;
}

bool usp_ruby_learn_root(struct usp_ruby *ruby, const struct usp_hold *hold, uint64_t context)
{
	const struct usp_walk *walk = hold->walk;
	struct stack_start start;
	uint64_t addr = context + ruby->facts->layout->ec_stack_start - USP_RUBY_DRIFT_WORDS * 8;
	if (walk->stop == USP_STOP_ROOT || walk->stop == USP_STOP_MAX_DEPTH ||
	    !usp_memory_read(hold->memory, addr, &start, sizeof(start)))
		return false;
	const struct usp_frame *last = &walk->frames[walk->count - 1];
	bool dead_end = walk->stop == USP_STOP_UNMAPPED || walk->stop == USP_STOP_BAD_FRAME;
	for (const struct usp_frame *frame = walk->frames; frame <= last; frame++) {
		bool has_no_caller = frame == last ? dead_end : returns_to_itself(hold, frame);
		if (has_no_caller && !frame->interrupted && usp_ruby_in_interpreter(ruby, frame) &&
		    is_at_start(&start, frame)) {
			usp_memo_put(&ruby->facts->roots, frame->pc - ruby->attachment.bias,
				     &(uint64_t){ 1 });
			return frame == last;
		}
	}
	return false;
}

bool usp_ruby_is_root(const struct usp_ruby *ruby, const struct usp_frame *frame)
{
	uint64_t unused;
	return !frame->interrupted &&
	       usp_memo_get(&ruby->facts->roots, frame->pc - ruby->attachment.bias, &unused);
}
