// Goes from a thread's native frames to its coroutines, and from each to its Lua frames. The C
// frames name their coroutine, so no list of Lua states is needed, and any number of them work.
#include "describe.h"
#include "inlined.h"
#include "top.h"

enum {
	FRAMES_MAX = 1 << 16,
	SEARCH_SIZE = 16 * 1024, // How far C code without unwind tables may hide a C frame.
};

// One capture's state, in the hold's scratch space.
struct capturer {
	struct usp_luajit *vm;
	const struct usp_luajit_abi *abi;
	struct usp_hold *hold;
	struct usp_memory *memory; // That of `prefetch`.
	size_t frames_max;
	struct usp_luajit_found found;
	struct usp_luajit_name *names; // Room for one for each frame.
	struct usp_luajit_cframe chain[USP_LUAJIT_CFRAMES_MAX]; // Of the coroutine at hand.
	size_t chain_count;
	struct usp_luajit_inlined inlined;
	struct usp_luajit_prefetch prefetch;
};

// The coroutine at hand.
struct coroutine {
	struct usp_luajit_thread thread;
	struct usp_luajit_activity activity;
	struct usp_luajit_stack stack;
	const struct usp_luajit_cframe *top; // Its innermost C frame that runs Lua code.
	const struct usp_frame *native; // The frame that holds `top`, or NULL.
	bool interrupted; // Its last instruction was the interpreter's or a trace's.
	bool innermost;
};

static void add_cframe(struct usp_luajit_found *found, uint64_t addr, size_t first, size_t end)
{
	if (found->cframe_count == USP_LUAJIT_CFRAMES_MAX)
		found->truncated = true;
	else
		found->cframes[found->cframe_count++] =
			(struct usp_luajit_captured_cframe){ addr, first, end - first };
}

static bool read_chain(struct capturer *capturer, struct coroutine *coroutine)
{
	uint64_t addr = coroutine->thread.cframe_addr;
	for (capturer->chain_count = 0; addr && capturer->chain_count < USP_LUAJIT_CFRAMES_MAX;) {
		struct usp_luajit_cframe *cframe = &capturer->chain[capturer->chain_count++];
		if (!usp_luajit_cframe_read(capturer->abi, capturer->memory, addr, cframe) ||
		    cframe->thread_addr != coroutine->thread.addr || cframe->previous_addr == addr)
			return false;
		if (!coroutine->top && cframe->runs_lua)
			coroutine->top = cframe;
		addr = cframe->previous_addr;
	}
	return true;
}

static const struct usp_frame *find_native(const struct capturer *capturer, size_t first,
					   uint64_t cframe_addr)
{
	const struct usp_walk *walk = capturer->hold->walk;
	for (size_t i = first; i < walk->count; i++) {
		if (walk->frames[i].cfa == cframe_addr + capturer->abi->cframe_size &&
		    usp_luajit_may_hold_cframe(capturer->vm, &walk->frames[i]))
			return &walk->frames[i];
	}
	return NULL;
}

// The interpreter's own leaf routines leave its registers alone.
static bool has_sampled_regs(const struct capturer *capturer, const struct usp_frame *native)
{
	const struct usp_frame *leaf = capturer->hold->walk->frames;
	const struct usp_luajit_span *span =
		native == leaf + 1 ? usp_luajit_span_of(capturer->vm, leaf) : NULL;
	return native == leaf || (span && span->is_routine);
}

static struct usp_regs native_regs(const struct capturer *capturer, const struct usp_frame *native)
{
	const struct usp_hold *hold = capturer->hold;
	if (has_sampled_regs(capturer, native))
		return *hold->regs;
	struct usp_regs regs = { 0 };
	const unsigned wanted[] = { capturer->abi->pc_reg, capturer->abi->kept_base_reg };
	for (size_t i = 0; i < USP_COUNT(wanted); i++) {
		uint64_t value;
		if (usp_walk_reg(hold->arch, hold->walk, native - hold->walk->frames, wanted[i],
				 &value))
			usp_regs_set(&regs, wanted[i], value);
	}
	return regs;
}

static bool find_inlined(struct capturer *capturer, const struct coroutine *coroutine)
{
	const struct usp_frame *native = coroutine->native;
	struct usp_luajit_trace trace;
	if (!native || !usp_luajit_in_anonymous_code(native) ||
	    !usp_luajit_trace_find(capturer->vm, capturer->memory, coroutine->thread.global_addr,
				   coroutine->activity.vmstate, native, &trace))
		return false;
	struct usp_luajit_callee callee = { .is_collector =
						    coroutine->activity.vmstate == LJ_STATE_GC };
	if (!native->interrupted) {
		callee.function_addr = native[-1].function;
		callee.is_routine =
			native[-1].mapping && native[-1].mapping->module == capturer->vm->module;
	}
	return usp_luajit_inlined_find(capturer->vm->layout, &coroutine->stack, &trace,
				       usp_frame_address(native) - trace.code_addr,
				       native->interrupted ? NULL : &callee, &capturer->inlined);
}

// Adds the frames that exist only in the trace, and gives the first that is on the Lua stack.
static struct usp_luajit_place enter_trace(struct capturer *capturer, struct coroutine *coroutine)
{
	struct usp_luajit_stack *stack = &coroutine->stack;
	struct usp_luajit_inlined *inlined = &capturer->inlined;
	stack->jit_base = coroutine->activity.jit_base;
	usp_luajit_stack_prefetch(stack, stack->jit_base);
	if (!find_inlined(capturer, coroutine))
		return (struct usp_luajit_place){ stack->jit_base, 0 };
	struct usp_luajit_found *found = &capturer->found;
	memcpy(found->frames + found->frame_count, inlined->frames,
	       inlined->count * sizeof(*inlined->frames));
	found->frame_count += inlined->count;
	return inlined->rest;
}

static bool find_top(struct capturer *capturer, struct coroutine *coroutine,
		     struct usp_luajit_place *ret)
{
	const struct usp_frame *native = coroutine->native;
	bool interprets = native && usp_luajit_in_interpreter(capturer->vm, native);
	const struct usp_luajit_span *span =
		interprets ? usp_luajit_span_of(capturer->vm, native) : NULL;
	interprets &= !(span && span->leaves_trace);
	if (!interprets && coroutine->activity.jit_base) {
		*ret = enter_trace(capturer, coroutine);
		// A search that shows no call from the trace cannot tell where in it the thread is.
		return !capturer->hold->was_searched ||
		       (native && usp_luajit_in_anonymous_code(native));
	}
	// Whatever enters the interpreter again has stored the base.
	bool stored = !coroutine->innermost || coroutine->top != capturer->chain ||
		      (native && !interprets);
	if (interprets && !stored) {
		struct usp_regs regs = native_regs(capturer, native);
		if (usp_luajit_top_find(capturer->abi, &coroutine->stack, &regs,
					coroutine->interrupted, coroutine->activity.vmstate, ret))
			return true;
	}
	*ret = (struct usp_luajit_place){ coroutine->thread.base, 0 };
	return stored ||
	       (!coroutine->interrupted && coroutine->activity.vmstate != LJ_STATE_INTERPRETER);
}

static bool walk_frames(struct capturer *capturer, struct coroutine *coroutine,
			struct usp_luajit_place place)
{
	struct usp_luajit_found *found = &capturer->found;
	const struct usp_luajit_frame *last = NULL;
	while (place.base != coroutine->thread.bottom) {
		// The last frame is not shown, but it names the one that it calls.
		if (found->frame_count > capturer->frames_max) {
			found->truncated = true;
			break;
		}
		usp_luajit_stack_prefetch(&coroutine->stack, place.base);
		struct usp_luajit_frame *frame = &found->frames[found->frame_count++];
		if (!(last && usp_luajit_stack_repeat(&coroutine->stack, &place, last, frame)) &&
		    !usp_luajit_stack_next(&coroutine->stack, &place, frame))
			return false;
		last = frame;
	}
	return true;
}

// A Lua function that has called no function, but C code, left its pc in its C frame.
static void take_saved_pc(struct usp_luajit_frame *frame, const struct usp_luajit_cframe *cframe)
{
	if (frame->id == LJ_ID_LUA && !frame->position)
		usp_luajit_proto_position(&frame->proto, cframe->pc, &frame->position);
}

// Each C frame that runs Lua code has the frames up to one that was called from C. Their counts
// must agree, except that the innermost may have yet to push its first frame, or have popped its
// last.
static bool assign_frames(struct capturer *capturer, const struct coroutine *coroutine, size_t next)
{
	struct usp_luajit_found *found = &capturer->found;
	size_t end = USP_MIN(found->frame_count, capturer->frames_max), runners = 0, entries = 0;
	for (size_t i = 0; i < capturer->chain_count; i++)
		runners += capturer->chain[i].runs_lua;
	for (size_t i = next; i < end; i++)
		entries += found->frames[i].caller == USP_LUAJIT_CALLER_C;
	bool is_cut = end < found->frame_count || capturer->chain_count == USP_LUAJIT_CFRAMES_MAX;
	bool top_is_empty = !is_cut && coroutine->innermost && entries + 1 == runners;
	if (!is_cut && entries + top_is_empty != runners)
		return false;
	bool top_pc_is_saved = !coroutine->interrupted && !coroutine->activity.jit_base &&
			       coroutine->activity.vmstate != LJ_STATE_TRACE_EXIT;
	for (size_t i = 0; i < capturer->chain_count; i++) {
		const struct usp_luajit_cframe *cframe = &capturer->chain[i];
		size_t first = next;
		bool is_top = cframe == coroutine->top;
		if (cframe->runs_lua && !(is_top && top_is_empty) && next < end) {
			if (!is_top || top_pc_is_saved)
				take_saved_pc(&found->frames[next], cframe);
			while (next < end && found->frames[next++].caller != USP_LUAJIT_CALLER_C)
				continue;
		}
		add_cframe(found, cframe->addr, first, next);
	}
	found->truncated |= is_cut;
	return is_cut || next == end;
}

static const char *marker_of(const struct capturer *capturer, const struct coroutine *coroutine)
{
	int32_t vmstate = coroutine->activity.vmstate;
	if (vmstate == LJ_STATE_GC && !coroutine->interrupted)
		return "[gc]";
	// The state stays while the interpreter runs the instruction that was recorded.
	return vmstate <= LJ_STATE_RECORD && coroutine->top != capturer->chain ? "[jit compiler]"
									       : NULL;
}

// Takes all frames of a coroutine, whose innermost C frame is at `native_index` or beyond.
static bool capture_coroutine(struct capturer *capturer, const struct usp_luajit_thread *thread,
			      size_t native_index, bool innermost)
{
	struct usp_luajit_found *found = &capturer->found;
	struct coroutine coroutine = { .thread = *thread, .innermost = innermost };
	coroutine.stack = (struct usp_luajit_stack){
		.prefetch = &capturer->prefetch,
		.memory = capturer->memory,
		.thread = &coroutine.thread,
		.prefetched_addr = UINT64_MAX,
	};
	if (!read_chain(capturer, &coroutine) ||
	    !usp_luajit_activity_read(capturer->vm->layout, capturer->memory, thread,
				      &coroutine.activity))
		return false;
	// A coroutine that is in no call leaves a search nothing to find its C frame by.
	if (innermost && capturer->hold->was_searched &&
	    usp_luajit_thread_has_resumed(capturer->vm->layout, capturer->memory, thread))
		return false;
	size_t first = found->frame_count;
	if (coroutine.top) {
		const struct usp_frame *native =
			find_native(capturer, native_index, coroutine.top->addr);
		coroutine.native = native;
		coroutine.interrupted =
			native && (native->interrupted || has_sampled_regs(capturer, native));
		struct usp_luajit_place place;
		if (!find_top(capturer, &coroutine, &place) ||
		    !walk_frames(capturer, &coroutine, place))
			return false;
		if (innermost)
			found->marker = marker_of(capturer, &coroutine);
	}
	return assign_frames(capturer, &coroutine, first);
}

static bool capture_walked(struct capturer *capturer, bool *any_ret)
{
	const struct usp_walk *walk = capturer->hold->walk;
	struct usp_memory *memory = capturer->memory;
	bool innermost = true;
	for (size_t i = 0; i < walk->count && !capturer->found.truncated; i++) {
		const struct usp_frame *frame = &walk->frames[i];
		if (!usp_luajit_may_hold_cframe(capturer->vm, frame))
			continue;
		uint64_t addr = frame->cfa - capturer->abi->cframe_size;
		struct usp_luajit_cframe cframe;
		struct usp_luajit_thread thread;
		uint64_t head =
			usp_luajit_cframe_read(capturer->abi, memory, addr, &cframe) &&
					usp_luajit_thread_read(memory, cframe.thread_addr, &thread)
				? thread.cframe_addr
				: 0;
		if (head == addr) {
			if (!capture_coroutine(capturer, &thread, i, innermost))
				return false;
			innermost = false;
		} else if (innermost && head && head < addr) {
			return false; // The native walk has missed a C frame.
		} else if (innermost && usp_luajit_in_interpreter(capturer->vm, frame)) {
			// It is not on its coroutine's chain yet, or no longer.
			add_cframe(&capturer->found, addr, 0, 0);
		}
	}
	*any_ret = !innermost;
	return true;
}

// Beyond the native walk's end, C frames can still be told by their coroutines' pointing back.
static bool capture_searched(struct capturer *capturer, bool innermost)
{
	const struct usp_walk *walk = capturer->hold->walk;
	const struct usp_frame *last = &walk->frames[walk->count - 1];
	struct usp_luajit_cframe cframe;
	struct usp_luajit_thread thread;
	uint64_t start = last->cfa ? last->cfa : last->sp;
	for (size_t i = 0; i < USP_LUAJIT_CFRAMES_MAX && !capturer->found.truncated &&
			   usp_luajit_cframe_search(capturer->abi, capturer->memory, start,
						    start + SEARCH_SIZE, &cframe, &thread);
	     i++) {
		start = cframe.addr + capturer->abi->cframe_size;
		if (thread.cframe_addr != cframe.addr)
			continue;
		if (!capture_coroutine(capturer, &thread, walk->count, innermost))
			return false;
		innermost = false;
	}
	return true;
}

static struct capturer *start_capturer(struct usp_luajit *vm, struct usp_hold *hold)
{
	// A trace's frames come all at once, and one more than is shown is read.
	size_t frames_max = USP_MIN(hold->max_depth, FRAMES_MAX);
	size_t room = frames_max + USP_LUAJIT_INLINED_MAX + 1;
	struct capturer *capturer = usp_buffer_extend(
		hold->scratch, sizeof(*capturer) + room * (sizeof(struct usp_luajit_frame) +
							   sizeof(struct usp_luajit_name)));
	struct usp_luajit_found *found = &capturer->found;
	capturer->vm = vm;
	capturer->abi = vm->layout->abi;
	capturer->hold = hold;
	capturer->frames_max = frames_max;
	found->frames = (struct usp_luajit_frame *)(capturer + 1);
	capturer->names = (struct usp_luajit_name *)(found->frames + room);
	found->cframe_count = found->frame_count = 0;
	found->truncated = false;
	found->marker = NULL;
	capturer->memory = &capturer->prefetch.memory;
	return capturer;
}

static enum usp_capture capture(struct capturer *capturer)
{
	struct usp_hold *hold = capturer->hold;
	struct usp_luajit_found *found = &capturer->found;

	bool any, whole = hold->walk->stop == USP_STOP_ROOT;
	if (!capture_walked(capturer, &any) || (!whole && !capture_searched(capturer, !any)))
		return USP_CAPTURE_DOUBT;
	// A walk that a worker finishes may yet reach the interpreter, which `decode` must see.
	if (!found->cframe_count && hold->walk->stop != USP_STOP_DEFERRED)
		return USP_CAPTURE_NONE;
	return usp_luajit_describe(capturer->vm->layout, &capturer->prefetch, found,
				   capturer->names, hold->capture)
		       ? USP_CAPTURE_FRAMES
		       : USP_CAPTURE_DOUBT;
}

enum usp_capture usp_luajit_capture(struct usp_luajit *vm, struct usp_hold *hold)
{
	struct capturer *capturer = start_capturer(vm, hold);
	// Each read leads to the next, but a thread's samples go much the same way. So fetch at
	// once what the last one came to need.
	uint64_t key = (uint64_t)hold->tid + 1;
	struct usp_luajit_needs last;
	usp_luajit_prefetch_init(&capturer->prefetch, hold->memory,
				 usp_memo_get(&vm->needs, key, last.addrs) ? &last : NULL);
	enum usp_capture result = capture(capturer);
	if (capturer->prefetch.fetched_count)
		usp_memo_put(&vm->needs, key, capturer->prefetch.needs.addrs);
	return result;
}
