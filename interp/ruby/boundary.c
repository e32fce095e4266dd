#include "boundary.h"

#include "capture.h"
#include "lines.h"

enum {
	MAX_INSTRUCTION_WORDS = 4,
	MAX_INSTRUCTION_BYTES = MAX_INSTRUCTION_WORDS * 8,
	MAX_JUMP_WORDS = 3, // opt_case_dispatch.
	NEAR_WORDS = 256,
};

// The instructions around a pc.
struct listing {
	size_t count, at_pc;
	uint64_t words[2 * NEAR_WORDS];
};

static bool read_listing(struct usp_memory *memory, const struct usp_ruby_frame *frame,
			 struct listing *ret)
{
	uint32_t position = usp_ruby_position(frame);
	ret->at_pc = USP_MIN(position, NEAR_WORDS);
	ret->count = ret->at_pc + USP_MIN(frame->function.position_count - position, NEAR_WORDS);
	return usp_memory_read(memory, frame->control.pc - ret->at_pc * 8, ret->words,
			       ret->count * 8);
}

// The handler of the instruction at `index`, unless that proves nothing: it may be a jump, and
// another of its kind leads to its end.
static uint64_t telling_handler(const struct listing *listing, size_t index, uint64_t bias)
{
	if (index == listing->count)
		return 0;
	// A jump is its handler and a distance.
	for (size_t i = 0; i + 1 < listing->count; i++)
		if (i != index && listing->words[i] == listing->words[index] &&
		    i + listing->words[i + 1] == index)
			return 0;
	return listing->words[index] - bias;
}

// The loop keeps a copy of the pc in a register. A thread that goes round a tight loop after its
// sample leaves no other sign of that.
static bool was_sampled_in(const struct usp_hold *hold, const struct usp_frame *loop,
			   uint64_t instruction_addr)
{
	size_t index = loop - hold->walk->frames;
	uint64_t value;
	for (unsigned reg = 0; reg < USP_REG_COUNT; reg++)
		if ((index ? usp_walk_reg(hold->arch, hold->walk, index, reg, &value)
			   : usp_regs_get(hold->regs, reg, &value)) &&
		    value - instruction_addr <= MAX_INSTRUCTION_BYTES)
			return true;
	return false;
}

// Whether the line changes between the word before the pc and the one so far after the pc.
static bool is_near_boundary(const struct usp_ruby_frame *frame, uint32_t words_after)
{
	uint32_t position = usp_ruby_position(frame);
	uint32_t line = usp_ruby_line_at(frame->function.code, position - 1);
	for (uint32_t i = 0; i <= words_after; i++)
		if (usp_ruby_line_at(frame->function.code, position + i) != line)
			return true;
	return false;
}

struct usp_ruby_boundary usp_ruby_boundary_read(const struct usp_ruby *ruby,
						const struct usp_hold *hold,
						const struct usp_frame *loop,
						const struct usp_ruby_frame *top)
{
	bool moves_pc_last = usp_ruby_before(ruby->facts->layout, 3, 3);
	if (!usp_ruby_position(top) || !usp_ruby_pc_is_inside(top) ||
	    !is_near_boundary(top, moves_pc_last && loop->interrupted ? MAX_JUMP_WORDS : 0))
		return (struct usp_ruby_boundary){ 0 };
	uint64_t bias = ruby->attachment.bias, pc = top->control.pc;
	bool one_line = !is_near_boundary(top, 0), may_run_at_pc = was_sampled_in(hold, loop, pc);
	bool may_run_before = was_sampled_in(hold, loop, pc - MAX_INSTRUCTION_BYTES) &&
			      (one_line || !was_sampled_in(hold, loop, pc + 1));
	if (may_run_before && !moves_pc_last && !loop->interrupted)
		return (struct usp_ruby_boundary){ 0 };

	struct usp_ruby_boundary boundary = { .native_addr = usp_frame_address(loop) - bias };
	struct listing listing = { 0 };
	if (!read_listing(hold->memory, top, &listing))
		return boundary;
	size_t before = listing.at_pc - 1;
	while (before && listing.at_pc - before < MAX_INSTRUCTION_WORDS &&
	       !usp_routine_has(&ruby->facts->binary.loop, listing.words[before] - bias))
		before--;
	bool alike = listing.at_pc < listing.count &&
		     listing.words[before] == listing.words[listing.at_pc];
	if (may_run_before && (one_line || !alike))
		boundary.before = telling_handler(&listing, before, bias);
	if (may_run_at_pc && !alike)
		boundary.at_pc = telling_handler(&listing, listing.at_pc, bias);
	return boundary;
}

enum usp_ruby_running usp_ruby_boundary_judge(const struct usp_ruby *ruby,
					      const struct usp_ruby_boundary *boundary)
{
	if (!boundary->native_addr)
		return USP_RUBY_RUNNING_BEFORE_PC;
	const struct usp_ruby_handlers *handlers = &ruby->facts->handlers;
	bool before = usp_ruby_handler_owns(handlers, boundary->before, boundary->native_addr);
	bool at_pc = usp_ruby_handler_owns(handlers, boundary->at_pc, boundary->native_addr);
	return before == at_pc ? USP_RUBY_RUNNING_UNKNOWN
	       : before	       ? USP_RUBY_RUNNING_BEFORE_PC
			       : USP_RUBY_RUNNING_AT_PC;
}
