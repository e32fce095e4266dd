#include "resolve.h"

struct usp_resolver {
	struct usp_stack_settings settings;
	bool offline;
	struct usp_unwinder *unwinder;
	struct usp_walk walk;
	struct usp_saved_regs *saved;
	struct usp_merge merge;
	size_t run_ends[USP_MAX_INTERPS]; // Where each runtime's frames end in the merge.
};

struct usp_resolver *usp_resolver_create(const struct usp_stack_settings *settings, bool offline)
{
	struct usp_resolver *resolver = usp_zalloc(1, sizeof(*resolver));
	resolver->settings = *settings;
	resolver->offline = offline;
	resolver->unwinder = usp_unwinder_create();
	resolver->walk.frames = usp_resize(NULL, settings->max_depth, sizeof(struct usp_frame));
	resolver->walk.capacity = settings->max_depth;
	resolver->saved = usp_resize(NULL, settings->max_depth, sizeof(*resolver->saved));
	resolver->merge.hidden = usp_alloc(settings->max_depth + 1);
	return resolver;
}

void usp_resolver_destroy(struct usp_resolver *resolver)
{
	if (!resolver)
		return;
	usp_unwinder_destroy(resolver->unwinder);
	free(resolver->walk.frames);
	free(resolver->saved);
	free(resolver->merge.frames.items);
	free(resolver->merge.hidden);
	free(resolver);
}

// The slice, and the window that may continue it.
struct copied_stack {
	struct usp_memory memory;
	uint64_t window_addr;
	struct usp_cursor window;
};

static size_t copy_from(uint64_t start, struct usp_cursor bytes, uint64_t addr, uint8_t *buffer,
			size_t size)
{
	if (!usp_cursor_skip(&bytes, addr - start))
		return 0;
	size = USP_MIN(size, usp_cursor_left(&bytes));
	usp_cursor_copy(&bytes, buffer, size);
	return size;
}

static size_t read_copied(struct usp_memory *memory, uint64_t addr, void *buffer, size_t size)
{
	const struct copied_stack *stack = USP_CONTAINER_OF(memory, struct copied_stack, memory);
	size_t done =
		copy_from(memory->slice_addr, usp_cursor_of(memory->slice, memory->slice_size),
			  addr, buffer, size);
	return done + copy_from(stack->window_addr, stack->window, addr + done,
				(uint8_t *)buffer + done, size - done);
}

// Takes over the frames that the capture found. False if its reads may have been too late, or its
// mappings were stale in a way that matters.
static bool take_frames(struct usp_walk *walk, const struct usp_sample *sample)
{
	const struct usp_plan *plan = sample->plan;
	if ((!sample->held && sample->read_end_ns) || !sample->walk.count ||
	    sample->capture_plan->image != plan->image)
		return false;
	walk->stop = sample->walk.stop;
	walk->last_regs = sample->walk.last_regs;
	for (walk->count = 0; walk->count < sample->walk.count; walk->count++) {
		struct usp_frame frame = sample->walk.frames[walk->count];
		// A search's stand-in has no address.
		if (sample->capture_plan->space != plan->space && frame.pc) {
			const struct usp_mapping *was = frame.mapping;
			frame.mapping = usp_space_find(plan->space, usp_frame_address(&frame));
			if (!was || !frame.mapping || was->module != frame.mapping->module ||
			    (was->module && was->bias != frame.mapping->bias))
				return false;
		}
		walk->frames[walk->count] = frame;
	}
	return true;
}

static void finish_walk(struct usp_resolver *resolver, const struct usp_sample *sample)
{
	const struct usp_plan *plan = sample->plan;
	struct usp_walk *walk = &resolver->walk;
	struct copied_stack stack = {
		.memory = { .read = read_copied,
			    .slice_addr = sample->regs.value[sample->arch->sp_reg],
			    .slice = sample->slice.next,
			    .slice_size = usp_cursor_left(&sample->slice) },
		.window_addr = sample->window_addr,
		.window = sample->held ? sample->window : usp_cursor_of(NULL, 0),
	};
	const struct usp_step_hook hook = usp_interps_hook(&plan->interps);
	const struct usp_unwind_request request = {
		.arch = sample->arch,
		.space = plan->space,
		.memory = &stack.memory,
		.method = resolver->settings.method,
		.hook = plan->interps.count ? &hook : NULL,
	};
	if (!take_frames(walk, sample)) {
		walk->count = 0;
		walk->saved = plan->interps.count ? resolver->saved : NULL;
		usp_unwind(resolver->unwinder, &request, &sample->regs, walk);
	} else if (walk->stop == USP_STOP_DEFERRED ||
		   (walk->stop == USP_STOP_UNMAPPED &&
		    sample->capture_plan->space != plan->space)) {
		usp_unwind_resume(resolver->unwinder, &request, walk);
	}
	walk->saved = NULL;
}

static enum usp_stop why_no_frames(const struct usp_sample *sample)
{
	return sample->in_kernel ? USP_STOP_IN_KERNEL : USP_STOP_NO_REGISTERS;
}

// A tick in the kernel has no frames but those that its hold found.
static void finish_kernel_walk(struct usp_resolver *resolver, const struct usp_sample *sample)
{
	for (size_t i = 0; i < USP_SEARCH_WANTED_MAX && sample->search.wanted[i]; i++)
		usp_unwind_learn(resolver->unwinder, sample->capture_plan->space,
				 sample->search.wanted[i]);
	if (sample->held && sample->arch && !sample->was_searched) {
		finish_walk(resolver, sample);
	} else if (!sample->held || !take_frames(&resolver->walk, sample)) {
		resolver->walk.count = 0;
		resolver->walk.stop = why_no_frames(sample);
	}
}

static void add_frame(struct usp_walk *walk, const struct usp_space *space, uint64_t pc)
{
	struct usp_frame *frame = &walk->frames[walk->count];
	*frame = (struct usp_frame){ .pc = pc, .interrupted = !walk->count };
	frame->mapping = usp_space_find(space, usp_frame_address(frame));
	walk->count++;
}

// For a sample that brings no stack to unwind.
static void take_chain(struct usp_walk *walk, const struct usp_sample *sample)
{
	struct usp_cursor chain = sample->user_chain;
	walk->count = 0;
	walk->stop = sample->user_chain_whole ? USP_STOP_ROOT : USP_STOP_NO_RULE;
	if (!sample->arch && sample->activity != USP_ACTIVITY_RUNNING)
		walk->stop = USP_STOP_UNREAD;
	if (sample->is_32_bit) {
		usp_notice("%s is a 32-bit program, which unspool cannot unwind: its stacks have "
			   "only the running function",
			   sample->plan->comm);
		add_frame(walk, sample->plan->space, sample->regs.pc);
		return;
	}
	// A kernel thread's stack is whole without a user part.
	if (!usp_cursor_left(&chain) && usp_cursor_left(&sample->kernel_chain) &&
	    !sample->plan->space->count)
		walk->stop = USP_STOP_ROOT;
	for (uint64_t pc; usp_cursor_u64(&chain, &pc);) {
		if (walk->count == walk->capacity) {
			walk->stop = USP_STOP_MAX_DEPTH;
			return;
		}
		// Past the first address that is no code, a frame-pointer chain is noise.
		if (walk->count && !usp_space_find(sample->plan->space, pc - 1)) {
			walk->stop = USP_STOP_UNMAPPED;
			return;
		}
		add_frame(walk, sample->plan->space, pc);
	}
}

// The runtime may have had another code table then, so `interp` becomes the one that captured.
static const struct usp_interp_capture *capture_of(const struct usp_sample *sample,
						   const struct usp_interp **interp)
{
	const struct usp_plan *plan = sample->capture_plan;
	if (!plan || !sample->held || plan->image != sample->plan->image)
		return NULL;
	for (size_t i = 0; i < plan->interps.count; i++) {
		if (usp_interp_is_same(plan->interps.items[i], *interp)) {
			*interp = plan->interps.items[i];
			return &sample->captures[i];
		}
	}
	return NULL;
}

static void reset_merge(struct usp_resolver *resolver)
{
	struct usp_merge *merge = &resolver->merge;
	*merge = (struct usp_merge){ .walk = &resolver->walk,
				     .frames = { merge->frames.items, 0, merge->frames.capacity },
				     .hidden = merge->hidden };
	memset(merge->hidden, 0, resolver->walk.count + 1);
	memset(resolver->run_ends, 0, sizeof(resolver->run_ends));
}

static enum usp_doubt why_unheld(const struct usp_sample *sample)
{
	return sample->doubt ? sample->doubt : USP_DOUBT_RAN_ON;
}

static enum usp_doubt why_uncaptured(const struct usp_sample *sample,
				     const struct usp_interp_capture *capture)
{
	if (sample->plan->image->remote.refusal)
		return USP_DOUBT_REFUSED;
	if (!sample->held)
		return why_unheld(sample);
	if (sample->was_searched)
		return sample->in_kernel ? USP_DOUBT_KERNEL_STACK : USP_DOUBT_NO_REGISTERS;
	return !capture || sample->walk.stop == USP_STOP_DEFERRED ? USP_DOUBT_NOT_READY
								  : USP_DOUBT_INCONSISTENT;
}

// Gives a doubt if the thread may have interpreted frames that cannot be told.
static enum usp_doubt decode_runtimes(struct usp_resolver *resolver,
				      const struct usp_sample *sample,
				      struct usp_resolved *resolved)
{
	const struct usp_interps *interps = &sample->plan->interps;
	struct usp_merge *merge = &resolver->merge;
	for (size_t i = 0; i < interps->count; i++) {
		const struct usp_interp *interp = interps->items[i];
		const struct usp_interp_capture *capture = capture_of(sample, &interp);
		size_t before = merge->frames.count;
		if (!resolved->interpreter)
			resolved->interpreter = interp->runtime->describe(interp->facts);
		// "None" holds only for the native frames that the capture saw.
		if (!capture || !resolver->walk.count || capture->result == USP_CAPTURE_DOUBT ||
		    (interp->runtime->needs_registers && sample->was_searched &&
		     !sample->in_kernel) ||
		    (capture->result == USP_CAPTURE_NONE &&
		     sample->walk.count != resolver->walk.count)) {
			if ((sample->arch || sample->in_kernel) &&
			    usp_interp_may_run(interp, &resolver->walk))
				return why_uncaptured(sample, capture);
		} else if (capture->result == USP_CAPTURE_FRAMES &&
			   !interp->runtime->decode(interp->state, capture->bytes.next,
						    usp_cursor_left(&capture->bytes), merge)) {
			return USP_DOUBT_INCONSISTENT;
		}
		if (!before && merge->frames.count)
			resolved->interpreter = interp->runtime->describe(interp->facts);
		resolver->run_ends[i] = merge->frames.count;
	}
	return USP_DOUBT_NONE;
}

// A runtime that finds its frames in a walk proves the walk from there outwards. Returns how many
// native frames it has hidden.
static size_t hide_unproved(struct usp_resolver *resolver, const struct usp_sample *sample)
{
	struct usp_merge *merge = &resolver->merge;
	size_t count = resolver->walk.count, first = USP_MIN(sample->search.first_proved, count);
	usp_vector_each (frame, &merge->frames)
		first = USP_MIN(first, frame->native_index);
	// Frames that have no place in the walk show that it is not the thread's.
	if (merge->frames.count &&
	    merge->frames.items[merge->frames.count - 1].native_index >= count &&
	    resolver->walk.stop == USP_STOP_ROOT && !merge->rooted)
		first = count;
	// The stand-in.
	first += !first && count && !resolver->walk.frames[0].pc;
	memset(merge->hidden, true, first);
	return first;
}

static void add_native(struct usp_places *places, const struct usp_frame *frame)
{
	*usp_vector_add(places) = (struct usp_place){
		.kind = !frame->mapping		 ? USP_PLACE_UNMAPPED
			: frame->mapping->module ? USP_PLACE_NATIVE
						 : USP_PLACE_GENERATED,
		.target_addr = usp_frame_address(frame),
		.mapping = frame->mapping,
	};
}

static void add_kernel(struct usp_places *places, struct usp_cursor chain)
{
	uint64_t pc;
	for (bool leaf = true; usp_cursor_u64(&chain, &pc); leaf = false)
		*usp_vector_add(places) =
			(struct usp_place){ .kind = USP_PLACE_KERNEL, .target_addr = pc - !leaf };
}

static void interleave(const struct usp_resolver *resolver, size_t run_count,
		       struct usp_places *places)
{
	const struct usp_walk *walk = &resolver->walk;
	const struct usp_interp_frame *frames = resolver->merge.frames.items;
	size_t next[USP_MAX_INTERPS] = { 0 };
	for (size_t run = 1; run < run_count; run++)
		next[run] = resolver->run_ends[run - 1];
	for (size_t index = 0; index <= walk->count; index++) {
		for (size_t run = 0; run < run_count; run++) {
			for (; next[run] < resolver->run_ends[run] &&
			       USP_MIN(frames[next[run]].native_index, walk->count) <= index;
			     next[run]++)
				*usp_vector_add(places) = (struct usp_place){
					.kind = USP_PLACE_INTERPRETED,
					.line = frames[next[run]].line,
					.code = frames[next[run]].code,
				};
		}
		if (index < walk->count && !resolver->merge.hidden[index])
			add_native(places, &walk->frames[index]);
	}
}

// A runtime may end a walk in its generated code. The root is then among its own frames.
static bool ends_in_generated_code(const struct usp_walk *walk)
{
	const struct usp_mapping *mapping =
		walk->count ? walk->frames[walk->count - 1].mapping : NULL;
	return walk->stop == USP_STOP_ROOT && mapping && !mapping->module;
}

struct usp_resolved usp_resolve(struct usp_resolver *resolver, const struct usp_sample *sample,
				struct usp_places *places)
{
	struct usp_resolved resolved = { .first_place = places->count };
	const struct usp_merge *merge = &resolver->merge;
	if (sample->gap) {
		*usp_vector_add(places) = (struct usp_place){ .kind = USP_PLACE_UNSAMPLED };
		resolved.depth = 1;
		return resolved;
	}
	if (sample->in_kernel || sample->was_searched)
		finish_kernel_walk(resolver, sample);
	else if (sample->arch && !sample->is_32_bit)
		finish_walk(resolver, sample);
	else
		take_chain(&resolver->walk, sample);
	reset_merge(resolver);
	resolved.doubt = decode_runtimes(resolver, sample, &resolved);
	if (resolved.doubt)
		reset_merge(resolver);
	else if (!sample->held && !resolver->offline && resolver->walk.stop == USP_STOP_NO_MEMORY)
		resolved.doubt = why_uncaptured(sample, NULL);
	size_t unproved = sample->was_searched ? hide_unproved(resolver, sample) : 0;
	if (sample->was_searched && unproved == resolver->walk.count) {
		resolver->walk.stop = why_no_frames(sample);
		// The thread may be anywhere, and so in interpreted code.
		if (!resolved.doubt && !merge->frames.count && sample->plan->interps.count)
			resolved.doubt = why_uncaptured(sample, NULL);
	}
	if (sample->plan->image->remote.refusal)
		usp_notice("cannot read the memory of %s, so interpreted frames and the far end of "
			   "deep stacks are missing; 'unspool doctor -p PID' tells why",
			   sample->plan->comm);

	if (sample->in_kernel)
		*usp_vector_add(places) = (struct usp_place){ .kind = USP_PLACE_IN_KERNEL };
	// Or the last function that is proved would seem to have made the system call.
	if (unproved && unproved < resolver->walk.count && !merge->frames.count && !resolved.doubt)
		*usp_vector_add(places) = (struct usp_place){ .kind = USP_PLACE_UNMAPPED };
	add_kernel(places, sample->kernel_chain);
	interleave(resolver, sample->plan->interps.count, places);
	resolved.depth = places->count - resolved.first_place;
	resolved.stop = merge->rooted ? USP_STOP_ROOT : resolver->walk.stop;
	if (resolved.doubt && ends_in_generated_code(&resolver->walk))
		resolved.stop = USP_STOP_NO_RULE;
	size_t max_depth = resolver->settings.max_depth;
	if (resolved.depth + merge->truncated > max_depth)
		resolved.stop = USP_STOP_MAX_DEPTH;
	else if (merge->truncated && resolved.stop == USP_STOP_ROOT)
		resolved.stop = USP_STOP_BAD_FRAME;
	resolved.depth = USP_MIN(resolved.depth, max_depth);
	resolved.thread_name = merge->thread_name;
	resolved.label_key = merge->label_key;
	resolved.label_value = merge->label_value;
	return resolved;
}
