// Follows one thread state's chain of frames, and divides it into activations.
//
//   3.9    one frame each, and nothing to anchor it to a native frame
//   3.10   one frame each; the n-th `cframe` is the n-th frame's anchor
//   3.11   from a `cframe`'s current frame up to that of the `cframe` before it
//   3.12+  up to an entry frame, which is on the C stack and so is the anchor
#include "cpython.h"
#include "objects.h"

#include "interp/gather.h"

enum {
	CHUNK_SIZE = 16384, // DATA_STACK_CHUNK_SIZE in Python/pystate.c.
	CODE_TAG_BITS = 3,
	CHAIN_SLOTS = 64,
	CHAIN_HINTS = 48,
	NATIVE_FRAME_WORDS = 128,
	PROLOGUE_SIZE_MAX = 2048,
	PROLOGUE_SIZE_USUAL = 512,
};

struct walker {
	struct usp_py_process *process;
	const struct usp_py_layout *layout;
	struct usp_hold *hold;
	const struct usp_py_state *state;
	bool only_on_stack;
	size_t frame_size;
	size_t first, unanchored; // The chain's first frame, and the first of the open activation.
	bool on_stack;
	uint64_t loop_mark; // Brent's method: the address last seen at a power of two.
	size_t steps;
	// Frames that were fetched ahead: the newest chunk of the data stack, or the last chain.
	uint64_t chunk;
	struct usp_piece window;
	struct usp_gather hinted;
	size_t next_hint;
	uint8_t copy[USP_PY_STRUCT_MAX];
};

void usp_py_frames_init(struct usp_py_process *process)
{
	usp_memo_init(&process->chains, CHAIN_SLOTS, CHAIN_HINTS);
}

static size_t frame_count(const struct walker *walker)
{
	return usp_py_frame_count(walker->hold->capture->size);
}

static struct usp_py_frame *frame_at(const struct walker *walker, size_t index)
{
	return &usp_py_capture_of(walker->hold)->frames[index];
}

static struct usp_py_frame *add_frame(struct walker *walker)
{
	struct usp_py_frame *frame = usp_buffer_extend(walker->hold->capture, sizeof(*frame));
	return memset(frame, 0, sizeof(*frame));
}

// The frames of a chunk lie below the innermost, so one read gets them all.
static void fetch_chunk(struct walker *walker, uint64_t innermost)
{
	struct usp_buffer *room = walker->hold->scratch;
	size_t size = innermost - walker->chunk + walker->frame_size;
	room->size = 0;
	struct usp_piece window = { walker->chunk, usp_buffer_extend(room, size), size };
	if (usp_memory_read_pieces(walker->hold->memory, &window, 1))
		walker->window = window;
	walker->chunk = 0;
}

static const uint8_t *fetched_frame(struct walker *walker, uint64_t addr)
{
	if (walker->chunk && addr - walker->chunk < CHUNK_SIZE)
		fetch_chunk(walker, addr);
	const struct usp_piece *window = &walker->window;
	if (window->size && addr - window->addr <= window->size - walker->frame_size)
		return (const uint8_t *)window->buffer + (addr - window->addr);
	// The hints are of the innermost frames. To search them for each deeper one is in vain.
	size_t count = walker->steps <= CHAIN_HINTS ? walker->hinted.count : 0;
	for (size_t i = 0, hint = walker->next_hint; i < count; i++, hint++) {
		if (hint == count)
			hint = 0;
		if (walker->hinted.pieces[hint].addr == addr) {
			walker->next_hint = hint + 1;
			return walker->hinted.pieces[hint].buffer;
		}
	}
	return NULL;
}

// NULL if it is unreadable, or closes a loop.
static const uint8_t *read_frame(struct walker *walker, uint64_t addr)
{
	if (!addr || addr % sizeof(uint64_t) || addr == walker->loop_mark)
		return NULL;
	walker->steps++;
	if ((walker->steps & (walker->steps - 1)) == 0)
		walker->loop_mark = addr;
	const uint8_t *frame = fetched_frame(walker, addr);
	if (frame)
		return frame;
	bool read = usp_memory_read(walker->hold->memory, addr, walker->copy, walker->frame_size);
	return read ? walker->copy : NULL;
}

static bool keep_frame(struct walker *walker, const uint8_t *bytes)
{
	const struct usp_py_layout *layout = walker->layout;
	unsigned minor = walker->process->facts->minor;
	struct usp_py_frame *frame = add_frame(walker);
	frame->code_addr = usp_py_u64(bytes, layout->frame_code) & ~(uint64_t)CODE_TAG_BITS;
	if (minor >= 11)
		frame->position = usp_py_u64(bytes, layout->frame_position);
	else // 3.9 counts bytes, and 3.10 instructions.
		frame->position = (int64_t)(int32_t)usp_py_u32(bytes, layout->frame_position) *
				  (minor == 10 ? 2 : 1);
	if (layout->frame_tlbc_index)
		frame->tlbc_index = usp_py_u32(bytes, layout->frame_tlbc_index);
	return frame->code_addr;
}

static bool is_full(struct walker *walker)
{
	if (frame_count(walker) - walker->first < walker->hold->max_depth)
		return false;
	usp_py_capture_of(walker->hold)->cut = true;
	return true;
}

static bool is_on_stack(const struct walker *walker, uint64_t anchor)
{
	const struct usp_walk *walk = walker->hold->walk;
	size_t owner = usp_walk_owner(walk, 0, anchor);
	if (owner < walk->count)
		return usp_py_in_module(walker->process, &walk->frames[owner]);
	return walk->stop != USP_STOP_ROOT && usp_memory_in_slice(walker->hold->memory, anchor, 1);
}

// Takes the innermost anchor as proof. False if the walk is not worth going on with.
static bool prove(struct walker *walker, uint64_t anchor)
{
	walker->on_stack = is_on_stack(walker, anchor);
	return walker->on_stack || !walker->only_on_stack;
}

static void close_activation(struct walker *walker, uint64_t anchor)
{
	if (walker->unanchored == frame_count(walker))
		add_frame(walker);
	for (; walker->unanchored < frame_count(walker); walker->unanchored++)
		frame_at(walker, walker->unanchored)->anchor = anchor;
	frame_at(walker, walker->unanchored - 1)->closes = true;
}

static bool walk_to_entry_frames(struct walker *walker, uint64_t addr)
{
	const struct usp_py_layout *layout = walker->layout;
	uint64_t base = layout->thread_base_frame
				? usp_py_u64(walker->state->bytes, layout->thread_base_frame)
				: 0;
	while (addr && addr != base) {
		const uint8_t *frame = read_frame(walker, addr);
		if (!frame)
			return false;
		if (frame[layout->frame_owner] >= layout->first_entry_owner) {
			if (walker->unanchored == walker->first && !prove(walker, addr))
				return false;
			close_activation(walker, addr);
		} else if (is_full(walker)) {
			if (walker->unanchored < frame_count(walker))
				close_activation(walker, 0);
			return true;
		} else if (!keep_frame(walker, frame)) {
			return false;
		}
		addr = usp_py_u64(frame, layout->frame_previous);
		if (frame_count(walker) - walker->first > 2 * walker->hold->max_depth)
			return false; // Entry frames without end.
	}
	return walker->unanchored == frame_count(walker);
}

struct cframe {
	uint64_t addr, previous, frame;
};

static bool read_cframe(const struct walker *walker, uint64_t addr, struct cframe *ret)
{
	struct usp_memory *memory = walker->hold->memory;
	*ret = (struct cframe){ .addr = addr };
	// The last one is part of the thread state, and empty.
	if (addr == walker->state->addr + walker->layout->thread_root_cframe)
		return true;
	return usp_memory_u64(memory, addr + walker->layout->cframe_previous, &ret->previous) &&
	       usp_memory_u64(memory, addr + walker->layout->cframe_frame, &ret->frame);
}

static bool walk_cframes(struct walker *walker, struct cframe cframe)
{
	const struct usp_py_layout *layout = walker->layout;
	while (cframe.frame) {
		struct cframe outer;
		if (!read_cframe(walker, cframe.previous, &outer))
			return false;
		// `is_entry` alone will not do: throw() links in generators that still have it set.
		bool is_entry = false;
		uint64_t addr = cframe.frame;
		while (addr != outer.frame && !is_full(walker)) {
			const uint8_t *frame = read_frame(walker, addr);
			if (!frame || !keep_frame(walker, frame))
				return false;
			is_entry = frame[layout->frame_is_entry];
			addr = usp_py_u64(frame, layout->frame_previous);
		}
		close_activation(walker, cframe.addr);
		if (addr != outer.frame)
			return true;
		if (!is_entry)
			return false;
		cframe = outer;
	}
	return true;
}

// Frame objects are scattered over the heap, but a function keeps its own from call to call.
static void fetch_last_chain(struct walker *walker)
{
	uint64_t hints[CHAIN_HINTS];
	if (!usp_memo_get(&walker->process->chains, walker->state->addr, hints))
		return;
	for (size_t i = 0; i < CHAIN_HINTS && hints[i]; i++)
		usp_gather_add(&walker->hinted, hints[i], walker->frame_size);
	if (!usp_gather_read(&walker->hinted, walker->hold->memory, walker->hold->scratch))
		walker->hinted.count = 0;
}

static bool is_at_rest(const struct walker *walker, const uint8_t *frame)
{
	const struct usp_py_layout *layout = walker->layout;
	if (!usp_py_u64(frame, layout->frame_generator))
		return false;
	if (walker->process->facts->minor == 9)
		return usp_py_u64(frame, layout->frame_saved_stack);
	return (int32_t)usp_py_u32(frame, layout->frame_saved_stack) >= 0;
}

static bool walk_frame_objects(struct walker *walker, uint64_t addr)
{
	uint64_t hints[CHAIN_HINTS] = { 0 };
	fetch_last_chain(walker);
	for (size_t i = 0; addr && !is_full(walker); i++) {
		const uint8_t *frame = read_frame(walker, addr);
		if (!frame || !keep_frame(walker, frame))
			break;
		close_activation(walker, 0);
		frame_at(walker, frame_count(walker) - 1)->at_rest = is_at_rest(walker, frame);
		if (i < CHAIN_HINTS)
			hints[i] = addr;
		addr = usp_py_u64(frame, walker->layout->frame_previous);
	}
	usp_memo_put(&walker->process->chains, walker->state->addr, hints);
	return !addr || usp_py_capture_of(walker->hold)->cut;
}

// Counts to at most `most`. The last, which is in the thread state, is no activation's, and nor is
// the one that greenlet puts at the start of its own stacks.
static size_t count_cframes(const struct walker *walker, struct cframe cframe, size_t most)
{
	const struct usp_walk *walk = walker->hold->walk;
	size_t count = 0;
	uint64_t last = 0;
	while (cframe.previous && count < most) {
		count++;
		last = cframe.addr;
		if (!read_cframe(walker, cframe.previous, &cframe))
			return most;
	}
	size_t owner = usp_walk_owner(walk, 0, last);
	return count -
	       (owner < walk->count && !usp_py_in_module(walker->process, &walk->frames[owner]));
}

// 3.10 has frames without a `cframe`: generators that throw() passes through. And it links a
// call's `cframe` and its frame a few instructions apart, so the innermost of either may be alone.
static bool anchor_frame_objects(struct walker *walker, struct cframe cframe)
{
	const struct usp_walk *walk = walker->hold->walk;
	size_t index = walker->first, count = frame_count(walker) - index, resting = 0;
	for (size_t i = index; i < frame_count(walker); i++)
		resting += frame_at(walker, i)->at_rest;
	bool in_eval =
		usp_py_next_call(walker->process, &walker->process->facts->eval, walk, 0) == 0;
	size_t cframe_count = (resting || in_eval) && !usp_py_capture_of(walker->hold)->cut
				      ? count_cframes(walker, cframe, count + 2)
				      : count;
	bool leaf_is_linked = usp_walk_owner(walk, 0, cframe.addr) == 0, throwing = false;
	if (in_eval && !leaf_is_linked && cframe_count + 1 == count)
		index++;
	else if (cframe_count + resting == count)
		throwing = true;
	else if (cframe_count != count && (cframe_count != count + 1 || !leaf_is_linked ||
					   !read_cframe(walker, cframe.previous, &cframe)))
		return false;
	for (; index < frame_count(walker); index++) {
		struct usp_py_frame *frame = frame_at(walker, index);
		frame->anchor = cframe.addr;
		frame->closes = !(throwing && frame->at_rest);
		if (frame->closes &&
		    (!cframe.previous || !read_cframe(walker, cframe.previous, &cframe)))
			return false;
	}
	return true;
}

static bool native_frame_holds(const struct usp_hold *hold, size_t index, uint64_t value)
{
	const struct usp_frame *frame = &hold->walk->frames[index];
	uint64_t words[NATIVE_FRAME_WORDS], word;
	for (unsigned reg = 0; reg < USP_REG_COUNT; reg++) {
		if (usp_walk_reg(hold->arch, hold->walk, index, reg, &word) && word == value)
			return true;
	}
	size_t size = frame->cfa > frame->sp ? USP_MIN(frame->cfa - frame->sp, sizeof(words)) : 0;
	size = usp_memory_read_some(hold->memory, frame->sp, words, size);
	for (size_t i = 0; i < size / sizeof(word); i++) {
		if (words[i] == value)
			return true;
	}
	return false;
}

// A call of the dispatch loop keeps its arguments in its own native frame or in its caller's.
static bool call_holds(const struct usp_hold *hold, size_t index, uint64_t value)
{
	size_t count = hold->walk->count;
	return (index < count && native_frame_holds(hold, index, value)) ||
	       (index + 1 < count && native_frame_holds(hold, index + 1, value));
}

// What 3.9 has for an anchor: the call that holds both the state and its innermost frame.
static uint64_t find_call(struct walker *walker, uint64_t frame)
{
	const struct usp_hold *hold = walker->hold;
	const struct usp_walk *walk = hold->walk;
	const struct usp_py_function *eval = &walker->process->facts->eval;
	size_t index = usp_py_next_call(walker->process, eval, walk, 0);
	// At its start and end, a call also has its caller's values in registers.
	size_t outer = usp_py_next_call(walker->process, eval, walk, index + 1);
	if (index <= 1 && outer + 1 < walk->count && native_frame_holds(hold, outer + 1, frame)) {
		usp_py_capture_of(hold)->entering = true;
		index = outer;
	}
	for (; index < walk->count;
	     index = usp_py_next_call(walker->process, eval, walk, index + 1)) {
		if (call_holds(hold, index, frame) && call_holds(hold, index, walker->state->addr))
			return walk->frames[index].sp;
	}
	return 0;
}

static bool walk_unanchored(struct walker *walker, uint64_t frame)
{
	if (!frame)
		return true;
	uint64_t call = find_call(walker, frame);
	walker->on_stack = call;
	if ((!call && walker->only_on_stack) || !walk_frame_objects(walker, frame))
		return false;
	// throw() links in the generator that it passes through, but not to its caller.
	if (frame_at(walker, frame_count(walker) - 1)->at_rest &&
	    !usp_py_capture_of(walker->hold)->cut) {
		if (frame_count(walker) == walker->first + 1)
			return false;
		walker->hold->capture->size -= sizeof(struct usp_py_frame);
		usp_py_capture_of(walker->hold)->cut = true;
	}
	// Only to put several states in order.
	for (size_t i = walker->first; i < frame_count(walker); i++)
		frame_at(walker, i)->anchor = call;
	return true;
}

static bool is_starting(const struct walker *walker, uint64_t cframe_addr, size_t prologue_size)
{
	const struct usp_walk *walk = walker->hold->walk;
	uint64_t eval = walker->process->facts->eval.routine.parts[0].start +
			walker->process->attachment.bias;
	return walk->frames[0].pc - eval < prologue_size &&
	       usp_walk_owner(walk, 0, cframe_addr) == 0;
}

// What an earlier call left in a `cframe` can make a chain that looks whole. One that is filled
// has the frame that the call was given, and leads to the next call.
static bool may_be_left_over(const struct walker *walker, struct cframe cframe)
{
	const struct usp_hold *hold = walker->hold;
	if (!is_starting(walker, cframe.addr, PROLOGUE_SIZE_USUAL))
		return false;
	size_t outer =
		usp_py_next_call(walker->process, &walker->process->facts->eval, hold->walk, 1);
	if (outer < hold->walk->count && usp_walk_owner(hold->walk, 0, cframe.previous) != outer)
		return true;
	uint64_t value;
	for (unsigned reg = 0; reg < USP_REG_COUNT; reg++) {
		if (usp_regs_get(hold->regs, reg, &value) && value == cframe.frame)
			return false;
	}
	return true;
}

static bool walk_from_cframe(struct walker *walker, struct cframe cframe)
{
	if (!cframe.frame)
		return !is_starting(walker, cframe.addr, PROLOGUE_SIZE_MAX);
	if (walker->process->facts->minor == 11)
		return walk_cframes(walker, cframe);
	if (!walk_to_entry_frames(walker, cframe.frame))
		return false;
	// The `cframe` and the first entry frame are variables of one call.
	const struct usp_walk *walk = walker->hold->walk;
	uint64_t anchor =
		frame_count(walker) > walker->first ? frame_at(walker, walker->first)->anchor : 0;
	return !anchor || usp_walk_owner(walk, 0, cframe.addr) != 0 ||
	       usp_walk_owner(walk, 0, anchor) == 0;
}

static void restart(struct walker *walker)
{
	walker->hold->capture->size -=
		(frame_count(walker) - walker->first) * sizeof(struct usp_py_frame);
	walker->unanchored = walker->first;
	walker->loop_mark = walker->steps = 0;
}

static bool walk_by_version(struct walker *walker)
{
	const struct usp_py_layout *layout = walker->layout;
	const uint8_t *state = walker->state->bytes;
	unsigned minor = walker->process->facts->minor;
	uint64_t frame = usp_py_u64(state, layout->thread_frame);
	if (minor == 9)
		return walk_unanchored(walker, frame);
	if (minor >= 13)
		return walk_to_entry_frames(walker, frame);

	struct cframe cframe;
	uint64_t cframe_addr = usp_py_u64(state, layout->thread_cframe);
	if (!prove(walker, cframe_addr) || !read_cframe(walker, cframe_addr, &cframe))
		return false;
	if (minor == 10)
		return walk_frame_objects(walker, frame) && anchor_frame_objects(walker, cframe);
	if (walk_from_cframe(walker, cframe))
		return !may_be_left_over(walker, cframe);
	// A call links its `cframe` in before it fills it, and has no frame until then.
	if (!is_starting(walker, cframe.addr, PROLOGUE_SIZE_MAX) ||
	    !read_cframe(walker, cframe.previous, &cframe))
		return false;
	restart(walker);
	return walk_from_cframe(walker, cframe);
}

enum usp_py_chain usp_py_walk_chain(struct usp_py_process *process, struct usp_hold *hold,
				    const struct usp_py_state *state, bool only_on_stack)
{
	const struct usp_py_layout *layout = &process->facts->layout;
	struct walker walker; // Its buffers are too large to clear for each sample.
	memset(&walker, 0, offsetof(struct walker, hinted));
	walker.hinted.count = walker.next_hint = 0;
	walker.process = process;
	walker.layout = layout;
	walker.hold = hold;
	walker.state = state;
	walker.only_on_stack = only_on_stack;
	walker.frame_size = usp_py_frame_size(layout);
	walker.first = walker.unanchored = frame_count(&walker);
	walker.chunk = layout->thread_chunk ? usp_py_u64(state->bytes, layout->thread_chunk) : 0;
	if (!walk_by_version(&walker))
		return USP_PY_CHAIN_BROKEN;
	if (frame_count(&walker) == walker.first)
		return USP_PY_CHAIN_EMPTY;
	return walker.on_stack ? USP_PY_CHAIN_ON_STACK : USP_PY_CHAIN_UNPROVEN;
}
