// Puts each activation's frames in the place of the native frame that runs them.
#include "cpython.h"

#include "base/hash.h"

enum {
	// A line table longer than this costs more to decode than to look up.
	SHORT_TABLE_SIZE = 128
};

struct placer {
	struct usp_py_process *process;
	struct usp_merge *merge;
	const struct usp_walk *walk;
	size_t collector; // The next native frame of the garbage collector.
};

static uint32_t line_of(struct usp_py_process *process, const struct usp_py_frame *frame)
{
	uint64_t line, key = usp_hash_mix(usp_hash_u64(frame->code->id), frame->position);
	bool is_long = frame->code->extra_size > SHORT_TABLE_SIZE;
	if (is_long && usp_memo_get(&process->lines, key, &line))
		return line;
	line = usp_py_line(process->facts->minor, frame->code, frame->position);
	if (is_long)
		usp_memo_put(&process->lines, key, &line);
	return line;
}

static size_t next_eval(const struct placer *placer, size_t first)
{
	return usp_py_next_call(placer->process, &placer->process->facts->eval, placer->walk,
				first);
}

static void add_frame(const struct placer *placer, const struct usp_code *code, uint32_t line,
		      size_t native_index)
{
	*usp_vector_add(&placer->merge->frames) =
		(struct usp_interp_frame){ code, line, native_index };
}

// Adds [gc] above each frame of the collector that lies before `end`.
static void mark_collections(struct placer *placer, size_t end)
{
	const struct usp_py_function *collector = &placer->process->facts->collector;
	while (placer->collector < end) {
		const struct usp_code wanted = { .language = USP_LANGUAGE_PYTHON, .name = "[gc]" };
		const struct usp_code *code =
			usp_code_intern(placer->process->attachment.codes, &wanted);
		if (code)
			add_frame(placer, code, 0, placer->collector + 1);
		placer->collector = usp_py_next_call(placer->process, collector, placer->walk,
						     placer->collector + 1);
	}
}

static bool is_generated(const struct usp_frame *frame)
{
	return frame->mapping && !frame->mapping->module;
}

// Hides the dispatch loop, with the code that stands in for it and the trampoline that calls it.
static void hide_dispatch(const struct placer *placer, size_t index)
{
	const struct usp_py_facts *facts = placer->process->facts;
	const struct usp_frame *frames = placer->walk->frames;
	bool *hidden = placer->merge->hidden;
	hidden[index] = true;
	if (facts->minor >= 12 && index + 1 < placer->walk->count &&
	    is_generated(&frames[index + 1]))
		hidden[index + 1] = true;
	if (facts->tail_calls && index && usp_py_in_module(placer->process, &frames[index - 1]))
		hidden[--index] = true;
	if (index && usp_py_in_function(placer->process, &facts->jit_entry, frames[index - 1].pc))
		hidden[--index] = true;
	while (facts->has_jit && index && is_generated(&frames[index - 1]))
		hidden[--index] = true;
}

// 3.9 has one native frame for each Python frame, but the innermost may be starting or ending.
static size_t first_unanchored(const struct placer *placer, const struct usp_py_capture *capture,
			       size_t count)
{
	size_t first = next_eval(placer, 0);
	size_t evals = usp_py_count_evals(placer->process, placer->walk, 0, placer->walk->count);
	bool counts_tell =
		placer->walk->stop == USP_STOP_ROOT && !capture->cut && evals <= count + 1;
	return first <= 1 && (counts_tell ? evals > count : capture->entering) ? first + 1 : 0;
}

// False if the native frames before the innermost activation's should have had Python frames.
static bool place_innermost(const struct placer *placer, size_t owner)
{
	size_t eval = next_eval(placer, 0);
	if (eval >= owner)
		return true;
	hide_dispatch(placer, eval);
	return eval <= 1 && next_eval(placer, eval + 1) >= owner;
}

static bool is_greenlet(const struct usp_frame *frame)
{
	const struct usp_module *module = frame->mapping ? frame->mapping->module : NULL;
	return module && usp_starts_with(usp_basename(module->path), "_greenlet.");
}

// Looks at the native frames from `first` on, which lie beyond the outermost Python frame.
static void judge_root(const struct placer *placer, size_t first)
{
	size_t count = placer->walk->count, eval = next_eval(placer, first), start = first;
	while (start < eval && !is_greenlet(&placer->walk->frames[start]))
		start++;
	if (start >= eval) {
		placer->merge->truncated |= eval < count;
		return;
	}
	// Greenlets share one C stack, so what lies above a greenlet's start may be anyone's.
	placer->merge->rooted = true;
	for (size_t i = start + 1; i < count; i++)
		placer->merge->hidden[i] = true;
}

bool usp_py_decode(void *state, const void *bytes, size_t size, struct usp_merge *merge)
{
	struct usp_py_process *process = state;
	const struct usp_py_capture *capture = bytes;
	const struct usp_walk *walk = merge->walk;
	struct placer placer = { process, merge, walk,
				 usp_py_next_call(process, &process->facts->collector, walk, 0) };
	size_t count = usp_py_frame_count(size), owner = 0;
	bool anchored = process->facts->minor > 9;
	size_t first = anchored ? 0 : first_unanchored(&placer, capture, count);
	for (size_t i = 0; i < count; i++) {
		const struct usp_py_frame *frame = &capture->frames[i];
		if (!i || frame[-1].closes) {
			owner = anchored && frame->anchor
					? usp_walk_owner(walk, first, frame->anchor)
					: next_eval(&placer, first);
			if (!i && !place_innermost(&placer, owner))
				return false;
			if (owner == walk->count)
				merge->truncated = true;
			else if (usp_py_in_module(process, &walk->frames[owner]))
				hide_dispatch(&placer, owner);
			else
				return false;
			first = owner + 1;
			mark_collections(&placer, owner);
		}
		if (frame->code)
			add_frame(&placer, frame->code, line_of(process, frame), owner);
	}
	if (capture->cut)
		merge->truncated = true;
	else if (count)
		judge_root(&placer, first);
	if (!merge->rooted)
		mark_collections(&placer, walk->count);
	if (capture->thread_name)
		merge->thread_name = capture->thread_name;
	return true;
}
