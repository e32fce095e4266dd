#include "capture.h"

#include "base/clock.h"
#include "base/cursor.h"
#include "jit.h"
#include "stack.h"

enum {
	// Before any success, this many failures are no longer bad luck.
	MAX_EARLY_FAILURES = 100,
};

// What the native frames say about a thread.
struct signs {
	bool in_interpreter, in_ruby_code;
	// The innermost frames of each kind, inside the innermost rb_vm_exec. Or NULL.
	const struct usp_frame *compiled, *loop;
};

static struct signs read_signs(struct usp_ruby *ruby, const struct usp_walk *walk)
{
	struct signs signs = { 0 };
	for (size_t i = 0; i < walk->count && !signs.in_ruby_code; i++) {
		const struct usp_frame *frame = &walk->frames[i];
		if (!signs.compiled && usp_ruby_is_compiled(ruby, walk, i))
			signs.compiled = frame;
		if (!signs.loop && usp_ruby_frame_in(ruby, frame, &ruby->facts->binary.loop))
			signs.loop = frame;
		signs.in_interpreter |= usp_ruby_in_interpreter(ruby, frame);
		signs.in_ruby_code = usp_ruby_frame_in(ruby, frame, &ruby->facts->binary.exec);
	}
	return signs;
}

enum control_kind {
	CONTROL_SHOWN,
	CONTROL_SILENT,
	CONTROL_INVALID,
};

static enum control_kind classify(struct usp_ruby_control *control)
{
	switch (control->flags & USP_RUBY_KIND_MASK) {
	case USP_RUBY_KIND_CFUNC:
		control->iseq = 0;
		control->flags &= ~USP_RUBY_FLAG_FINISH;
		return CONTROL_SHOWN;
	case USP_RUBY_KIND_IFUNC:
	case USP_RUBY_KIND_DUMMY:
		return CONTROL_SILENT;
	case USP_RUBY_KIND_TOP:
		// rb_vm_call_cfunc pushes one that never runs, around an extension's Init function.
		return !control->pc    ? CONTROL_SILENT
		       : control->iseq ? CONTROL_SHOWN
				       : CONTROL_INVALID;
	case USP_RUBY_KIND_METHOD:
	case USP_RUBY_KIND_BLOCK:
	case USP_RUBY_KIND_CLASS:
	case USP_RUBY_KIND_EVAL:
	case USP_RUBY_KIND_RESCUE:
		return control->iseq ? CONTROL_SHOWN : CONTROL_INVALID;
	default:
		return CONTROL_INVALID;
	}
}

static bool read_control(struct usp_memory *memory, struct usp_cursor frame,
			 struct usp_ruby_control *ret)
{
	return usp_cursor_u64_at(frame, USP_RUBY_FRAME_PC, &ret->pc) &&
	       usp_cursor_u64_at(frame, USP_RUBY_FRAME_ISEQ, &ret->iseq) &&
	       usp_cursor_u64_at(frame, USP_RUBY_FRAME_ENV, &ret->env) &&
	       usp_memory_u32(memory, ret->env, &ret->flags);
}

// Fills the capture's frames from the bytes of the control frames.
static bool list_frames(struct usp_hold *hold, struct usp_memory *memory, struct usp_cursor bytes,
			size_t frame_size, size_t *count_ret)
{
	struct usp_ruby_capture *capture = (struct usp_ruby_capture *)hold->capture->data;
	struct usp_ruby_control control = { 0 };
	struct usp_cursor frame;
	*count_ret = 0;
	for (bool innermost = true; usp_cursor_split(&bytes, frame_size, &frame);
	     innermost = false) {
		if (!read_control(memory, frame, &control))
			return false;
		enum control_kind kind = classify(&control);
		if (kind == CONTROL_INVALID)
			return false;
		if (innermost)
			capture->in_c = kind == CONTROL_SILENT || !control.iseq;
		if (kind == CONTROL_SILENT)
			continue;
		if (*count_ret == hold->max_depth) {
			capture->truncated = true;
			break;
		}
		capture->frames[(*count_ret)++].control = control;
	}
	return capture->truncated || (control.flags & USP_RUBY_KIND_MASK) == USP_RUBY_KIND_DUMMY;
}

static bool copy_frames(struct usp_ruby *ruby, struct usp_hold *hold,
			const struct usp_ruby_thread *thread, const struct signs *signs)
{
	size_t frame_size = ruby->facts->layout->frame_size;
	size_t depth = (thread->frames_end - thread->top_frame) / frame_size;
	// Blocks written in C have frames that are not shown, and the outermost is a dummy.
	size_t count = USP_MIN(depth, 2 * hold->max_depth + 1), shown;
	struct usp_ruby_capture *capture = usp_buffer_extend(
		hold->capture, sizeof(*capture) + count * sizeof(capture->frames[0]));
	*capture = (struct usp_ruby_capture){
		.thread_name = thread->name,
		.collecting = thread->collecting,
		.truncated = count < depth,
	};
	// A search may end in the remains of a frame, and a false root would spoil all later walks.
	if (hold->walk->stop == USP_STOP_ROOT
		    ? usp_ruby_is_root(ruby, &hold->walk->frames[hold->walk->count - 1])
		    : !hold->was_searched)
		capture->stack_start =
			usp_ruby_read_stack_start(ruby, hold->memory, thread->context);
	uint8_t *bytes = usp_buffer_extend(hold->scratch, count * frame_size);
	struct usp_ruby_stack stack;
	if (!usp_ruby_stack_read(&stack, hold->memory, thread, frame_size, count, bytes) ||
	    !list_frames(hold, &stack.memory, usp_cursor_of(bytes, count * frame_size), frame_size,
			 &shown))
		return false;
	usp_ruby_note_yjit(ruby, hold->space, usp_cursor_of(bytes, count * frame_size));
	hold->capture->size = sizeof(*capture) + shown * sizeof(capture->frames[0]);
	capture->call_stored_pc =
		signs->compiled && !capture->in_c &&
		usp_ruby_call_stores_pc(hold->arch, signs->compiled, hold->memory);
	struct usp_hold with_copies = *hold;
	with_copies.memory = &stack.memory;
	if (!usp_ruby_identify(ruby, &with_copies, thread->epochs, capture->frames, shown))
		return false;
	if (signs->loop && !signs->compiled && !capture->in_c && shown)
		capture->boundary =
			usp_ruby_boundary_read(ruby, hold, signs->loop, &capture->frames[0]);
	return true;
}

// Frames that pass every check of their types are the second proof of the layout.
static void judge_layout(struct usp_ruby *ruby, bool success)
{
	if (ruby->proven)
		return;
	if (success)
		ruby->proven = true;
	else if (++ruby->failures == MAX_EARLY_FAILURES)
		usp_ruby_refuse(ruby, "no valid frames");
}

// A check may fail by bad luck, such as a heap that is being compacted, so it is tried again.
static bool is_refused(struct usp_ruby *ruby)
{
	uint64_t since_ns = ruby->refused_ns;
	if (!since_ns || ruby->proven)
		return false;
	uint64_t now_ns = usp_now_ns();
	return now_ns - since_ns < USP_SECOND ||
	       !atomic_compare_exchange_strong(&ruby->refused_ns, &since_ns, now_ns);
}

enum usp_capture usp_ruby_capture(void *state, struct usp_hold *hold)
{
	struct usp_ruby *ruby = state;
	struct signs signs = read_signs(ruby, hold->walk);
	if (is_refused(ruby) || (!signs.in_interpreter && hold->walk->stop == USP_STOP_ROOT))
		return USP_CAPTURE_NONE;
	// A worker may yet find Ruby code in the rest of a deferred walk.
	bool expected = signs.in_ruby_code || hold->walk->stop == USP_STOP_DEFERRED;
	enum usp_capture failure = expected ? USP_CAPTURE_DOUBT : USP_CAPTURE_NONE;
	if (!ruby->prepared) {
		hold->wants_prepare = true;
		return failure;
	}
	// YJIT writes its perf map before it runs any code.
	enum usp_ruby_perf_map unasked = USP_RUBY_PERF_MAP_UNASKED;
	if (signs.compiled && signs.in_ruby_code && ruby->perf_map == unasked &&
	    atomic_compare_exchange_strong(&ruby->perf_map, &unasked, USP_RUBY_PERF_MAP_ABSENT))
		hold->wants_prepare = true;

	struct usp_ruby_thread thread;
	bool found = usp_ruby_find_thread(ruby, hold, expected, &thread);
	bool copied = found && copy_frames(ruby, hold, &thread, &signs);
	if (signs.in_ruby_code)
		judge_layout(ruby, copied);
	return copied ? USP_CAPTURE_FRAMES : found ? USP_CAPTURE_DOUBT : failure;
}
