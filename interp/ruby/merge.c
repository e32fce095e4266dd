// Puts Ruby frames among the native ones. Each call of rb_vm_exec runs one stretch of control
// frames, the outermost of which is marked FINISH, so the two are paired by counting.
#include "capture.h"
#include "jit.h"
#include "lines.h"

enum {
	// Ruby 3.1 enters compiled code through a helper of the loop.
	MAX_HELPERS_BEFORE_COMPILED_CODE = 1,
	// Once its last frame is popped, a call does no more than return or pass on an exception.
	MAX_HELPERS_WHEN_LEAVING = 2,
};

struct pairing {
	struct usp_ruby *ruby;
	struct usp_merge *merge;
	const struct usp_ruby_capture *capture;
	size_t frame_count;
	bool rooted; // The native walk is whole, though it did not end as such.
	struct usp_interp_frame *placed; // One for each frame from `first` on.
	size_t first; // The innermost frame that is shown.
};

// Native frames from `inner` up to but not including `outer`.
struct span {
	size_t inner, outer;
};

static const struct usp_frame *native(const struct pairing *pairing, size_t index)
{
	return &pairing->merge->walk->frames[index];
}

static size_t next_exec(const struct pairing *pairing, size_t index)
{
	while (index < pairing->merge->walk->count &&
	       !usp_ruby_frame_in(pairing->ruby, native(pairing, index),
				  &pairing->ruby->facts->binary.exec))
		index++;
	return index;
}

static bool is_finish(const struct pairing *pairing, size_t index)
{
	return pairing->capture->frames[index].control.flags & USP_RUBY_FLAG_FINISH;
}

// The frames by which the call of rb_vm_exec at `span.outer` runs Ruby code.
struct dispatch {
	size_t innermost;
	bool compiled;
};

static struct dispatch hide_dispatch(const struct pairing *pairing, struct span span)
{
	struct dispatch dispatch = { .innermost = span.outer };
	if (span.outer == pairing->merge->walk->count)
		return dispatch;
	const struct usp_ruby *ruby = pairing->ruby;
	bool *hidden = pairing->merge->hidden;
	hidden[span.outer] = true;
	for (size_t i = span.outer;
	     i-- > span.inner && dispatch.innermost - i <= MAX_HELPERS_BEFORE_COMPILED_CODE + 1;) {
		bool compiled = usp_ruby_is_compiled(pairing->ruby, pairing->merge->walk, i);
		if (compiled ||
		    usp_ruby_frame_in(ruby, native(pairing, i), &ruby->facts->binary.loop)) {
			dispatch = (struct dispatch){ i, compiled };
			hidden[i] = !compiled || ruby->perf_map != USP_RUBY_PERF_MAP_PRESENT;
		}
	}
	return dispatch;
}

// The stacks differ for a few instructions: a FINISH frame is pushed before rb_vm_exec is called,
// and popped before it returns. Gives the number of FINISH frames less the number of calls.
static bool count_surplus(const struct pairing *pairing, long *ret)
{
	const struct usp_walk *walk = pairing->merge->walk;
	*ret = 0;
	for (size_t i = 0; i < pairing->frame_count; i++)
		*ret += is_finish(pairing, i);
	for (size_t i = next_exec(pairing, 0); i < walk->count; i = next_exec(pairing, i + 1))
		--*ret;
	bool native_whole = walk->stop == USP_STOP_ROOT || pairing->rooted;
	bool ruby_whole = !pairing->capture->truncated;
	if ((native_whole && *ret > 1) || (ruby_whole && *ret < -1))
		return false;
	if (native_whole && ruby_whole)
		return true;

	// With an end missing, only the innermost frames can tell.
	size_t exec = next_exec(pairing, 0);
	if (exec == walk->count) {
		*ret = 0;
		return true;
	}
	bool dispatching = hide_dispatch(pairing, (struct span){ 0, exec }).innermost == 0;
	if (pairing->capture->in_c || !pairing->frame_count) {
		*ret = 0;
		return !dispatching;
	}
	const struct usp_ruby_frame *top = &pairing->capture->frames[0];
	*ret = !dispatching && is_finish(pairing, 0) && top->control.pc == top->function.addr;
	return true;
}

static bool is_method_caller(const struct pairing *pairing, size_t index)
{
	const struct usp_frame *frame = native(pairing, index);
	uint64_t unused;
	return usp_ruby_is_compiled(pairing->ruby, pairing->merge->walk, index) ||
	       usp_memo_get(&pairing->ruby->facts->method_callers,
			    frame->function - pairing->ruby->attachment.bias, &unused);
}

static void note_method_caller(const struct pairing *pairing, size_t index)
{
	const struct usp_frame *frame = native(pairing, index);
	struct usp_ruby *ruby = pairing->ruby;
	if (!is_method_caller(pairing, index) && frame->function &&
	    usp_ruby_in_interpreter(ruby, frame))
		usp_memo_put(&ruby->facts->method_callers, frame->function - ruby->attachment.bias,
			     &(uint64_t){ 1 });
}

// The outermost frame of the span that runs this function, or the span's `outer`.
static size_t find_function(const struct pairing *pairing, struct span span, uint64_t function)
{
	for (size_t i = span.outer; function && i-- > span.inner;)
		if (native(pairing, i)->function == function)
			return i;
	return span.outer;
}

// A C method stands just outside its function. That has no frame if it made a tail call or is not
// yet entered: the method then stands inside the next function that is known to call methods.
// Returns the native index, and takes the frames that it has passed out of the span.
static size_t place_c_method(const struct pairing *pairing, size_t index, struct span *span)
{
	const struct usp_ruby_frame *frames = pairing->capture->frames;
	size_t own = find_function(pairing, *span, frames[index].function.addr);
	if (own < span->outer) {
		if (own + 1 < pairing->merge->walk->count)
			note_method_caller(pairing, own + 1);
		span->outer = own;
		return own + 1;
	}
	size_t limit = span->inner;
	if (index > pairing->first && !frames[index - 1].control.iseq &&
	    !is_finish(pairing, index - 1)) {
		size_t next = find_function(pairing, *span, frames[index - 1].function.addr);
		if (next < span->outer)
			limit = next + 2;
	}
	for (size_t i = span->outer; i-- > limit;)
		if (is_method_caller(pairing, i))
			return span->outer = i;
	return span->outer;
}

// Of the innermost frame, when compiled code runs it. What can allocate or run Ruby needs the pc.
static bool has_stored_pc(const struct pairing *pairing)
{
	const struct usp_ruby_capture *capture = pairing->capture;
	return capture->in_c || capture->collecting || capture->call_stored_pc;
}

static bool find_line(const struct pairing *pairing, size_t index, bool maybe_compiled,
		      uint32_t *ret)
{
	const struct usp_ruby_frame *frame = &pairing->capture->frames[index];
	enum usp_ruby_running running =
		index == 0 ? usp_ruby_boundary_judge(pairing->ruby, &pairing->capture->boundary)
			   : USP_RUBY_RUNNING_BEFORE_PC;
	*ret = 0;
	if (running == USP_RUBY_RUNNING_UNKNOWN ||
	    (index == 0 && maybe_compiled && !has_stored_pc(pairing)))
		return true;
	if (!usp_ruby_pc_is_inside(frame))
		return maybe_compiled;
	uint32_t position = usp_ruby_position(frame);
	if (running == USP_RUBY_RUNNING_BEFORE_PC && position)
		position--;
	*ret = usp_ruby_line_at(frame->function.code, position);
	return true;
}

// Places the frames from `first` up to `end`, which the call at `span.outer` runs.
static bool place_stretch(const struct pairing *pairing, size_t first, size_t end, struct span span)
{
	struct dispatch dispatch = hide_dispatch(pairing, span);
	bool maybe_compiled = dispatch.compiled;
	if (span.outer == pairing->merge->walk->count)
		maybe_compiled = pairing->ruby->perf_map != USP_RUBY_PERF_MAP_UNASKED;
	size_t native_index = span.outer;
	for (size_t i = end; i-- > first;) {
		const struct usp_ruby_frame *frame = &pairing->capture->frames[i];
		struct usp_interp_frame *placed = &pairing->placed[i - pairing->first];
		*placed = (struct usp_interp_frame){ .code = frame->function.code };
		if (!frame->control.iseq)
			native_index = place_c_method(pairing, i, &span);
		else if (!find_line(pairing, i, maybe_compiled, &placed->line))
			return false;
		placed->native_index = native_index;
	}
	return true;
}

static bool place_frames(const struct pairing *pairing, bool innermost_call_is_over)
{
	size_t native_count = pairing->merge->walk->count;
	struct span span = { 0, next_exec(pairing, 0) };
	if (innermost_call_is_over) {
		size_t helpers = hide_dispatch(pairing, span).innermost;
		if (helpers > (helpers == span.outer ? MAX_HELPERS_WHEN_LEAVING : 0))
			return false;
		span.inner = span.outer + 1;
	}
	for (size_t first = pairing->first, end; first < pairing->frame_count; first = end) {
		for (end = first + 1; end < pairing->frame_count && !is_finish(pairing, end - 1);)
			end++;
		span.outer = next_exec(pairing, span.inner);
		if (!place_stretch(pairing, first, end, span))
			return false;
		span.inner = USP_MIN(span.outer + 1, native_count);
	}
	return true;
}

bool usp_ruby_decode(void *state, const void *capture, size_t size, struct usp_merge *merge)
{
	struct pairing pairing = { .ruby = state, .merge = merge, .capture = capture };
	pairing.frame_count =
		(size - sizeof(*pairing.capture)) / sizeof(pairing.capture->frames[0]);
	if (!usp_ruby_check_root(pairing.ruby, merge->walk, &pairing.capture->stack_start))
		return false;
	pairing.rooted =
		usp_ruby_learn_root(pairing.ruby, merge->walk, &pairing.capture->stack_start);
	long surplus;
	if (!count_surplus(&pairing, &surplus) ||
	    (surplus > 0 && (pairing.capture->in_c || !is_finish(&pairing, 0))))
		return false;
	pairing.first = surplus > 0;

	size_t count = pairing.frame_count - pairing.first;
	bool collecting = pairing.capture->collecting && pairing.ruby->collector && count;
	usp_vector_reserve(&merge->frames, merge->frames.count + collecting + count + 1);
	struct usp_interp_frame *added = merge->frames.items + merge->frames.count;
	pairing.placed = added + collecting;
	if (!place_frames(&pairing, surplus < 0))
		return false;
	if (collecting)
		added[0] = (struct usp_interp_frame){ .code = pairing.ruby->collector,
						      .native_index = added[1].native_index };
	merge->frames.count += collecting + count;
	merge->rooted |= pairing.rooted;
	merge->truncated |= pairing.capture->truncated;
	if (pairing.capture->thread_name)
		merge->thread_name = pairing.capture->thread_name;
	return true;
}
