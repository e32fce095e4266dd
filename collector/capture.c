#include "capture.h"

#include "base/clock.h"

#include <sys/eventfd.h>

// Generated code that was running this recently is taken to be there still.
#define CODE_LASTS_NS (10 * USP_MS)

enum {
	// In system calls and pages: about a hundredth of a second at the very worst.
	READ_BUDGET = 16384,
	WINDOW_SIZE = 128 << 10,
	MIN_STACK_CHECK = 256,
	MAX_STACK_CHECK = 4096,
	// A worker may unwind again with other mappings, and then reads a little past the old root.
	ROOT_MARGIN = 1024,
	STILL_SLICE_SIZE = 4096,
	MAX_STACK_IN_USE = 8 << 20,
	MAX_SEARCH_ROUNDS = 8,
	TRAIL_COUNT = 31,
};

struct usp_capturer {
	struct usp_stack_settings settings;
	struct usp_tracker *tracker;
	int wake_fd;
	struct usp_unwinder *unwinder;
	struct usp_plan *plan; // The last one used, which is nearly always the next one too.
	pid_t jit_pid; // The last process in which a hold met generated code of no known runtime.
	struct usp_frame *frames;
	struct usp_saved_regs *saved;
	struct usp_buffer captures[USP_MAX_INTERPS], scratch, stack;
	struct usp_live_trail trails[TRAIL_COUNT]; // By thread id.
	struct usp_live live;
};

struct usp_capturer *usp_capturer_create(const struct usp_stack_settings *settings,
					 struct usp_tracker *tracker, int wake_fd)
{
	struct usp_capturer *capturer = usp_zalloc(1, sizeof(*capturer));
	capturer->settings = *settings;
	capturer->tracker = tracker;
	capturer->wake_fd = wake_fd;
	capturer->unwinder = usp_unwinder_create();
	capturer->frames = usp_resize(NULL, settings->max_depth, sizeof(*capturer->frames));
	capturer->saved = usp_resize(NULL, settings->max_depth, sizeof(*capturer->saved));
	return capturer;
}

void usp_capturer_destroy(struct usp_capturer *capturer)
{
	if (!capturer)
		return;
	usp_plan_unref(capturer->plan);
	usp_unwinder_destroy(capturer->unwinder);
	free(capturer->frames);
	free(capturer->saved);
	for (size_t i = 0; i < USP_MAX_INTERPS; i++)
		usp_buffer_deinit(&capturer->captures[i]);
	usp_buffer_deinit(&capturer->scratch);
	usp_buffer_deinit(&capturer->stack);
	free(capturer);
}

void usp_capturer_trim(struct usp_capturer *capturer)
{
	if (!capturer->plan || !capturer->plan->superseded)
		return;
	usp_plan_unref(capturer->plan);
	capturer->plan = NULL;
}

static struct usp_plan *plan_for(struct usp_capturer *capturer, pid_t pid)
{
	struct usp_plan *plan = capturer->plan;
	if (plan && plan->image->remote.pid == pid && !plan->superseded)
		return plan;
	usp_plan_unref(plan);
	return capturer->plan = usp_tracker_latest(capturer->tracker, pid);
}

static uint64_t stack_pointer(const struct usp_sample *draft)
{
	return draft->regs.value[draft->arch->sp_reg];
}

static void use_slice(struct usp_capturer *capturer, const struct usp_sample *draft)
{
	capturer->live.memory.slice_addr = stack_pointer(draft);
	capturer->live.memory.slice = draft->slice.next;
	capturer->live.memory.slice_size = usp_cursor_left(&draft->slice);
}

// Readies the draft's walk too. The request borrows `hook`.
static struct usp_unwind_request start_walk(struct usp_capturer *capturer, struct usp_sample *draft,
					    struct usp_step_hook *hook)
{
	const struct usp_plan *plan = draft->capture_plan;
	*hook = usp_interps_hook(&plan->interps);
	draft->walk.frames = capturer->frames;
	draft->walk.saved = plan->interps.count ? capturer->saved : NULL;
	draft->walk.capacity = capturer->settings.max_depth;
	draft->walk.count = 0;
	return (struct usp_unwind_request){
		.arch = draft->arch,
		.space = plan->space,
		.memory = &capturer->live.memory,
		.method = capturer->settings.method,
		.hook = plan->interps.count ? hook : NULL,
		.in_hold = true,
	};
}

static void unwind(struct usp_capturer *capturer, struct usp_sample *draft, bool in_hold)
{
	struct usp_step_hook hook;
	struct usp_unwind_request request = start_walk(capturer, draft, &hook);
	request.in_hold = in_hold;
	usp_unwind(capturer->unwinder, &request, &draft->regs, &draft->walk);
}

// Returns whether a runtime asked to be prepared.
static bool capture_runtimes(struct usp_capturer *capturer, struct usp_sample *draft)
{
	struct usp_plan *plan = draft->capture_plan;
	bool asked = false, newly_asked = false;
	for (size_t i = 0; i < plan->interps.count; i++) {
		struct usp_interp *interp = plan->interps.items[i];
		draft->captures[i] = (struct usp_interp_capture){ .result = USP_CAPTURE_NONE };
		if (!usp_interp_may_run(interp, &draft->walk))
			continue;
		struct usp_hold hold = {
			.arch = draft->arch,
			.space = plan->space,
			.regs = &draft->regs,
			.walk = &draft->walk,
			.was_searched = draft->was_searched,
			.memory = &capturer->live.memory,
			.tid = draft->tid,
			.max_depth = capturer->settings.max_depth,
			.capture = &capturer->captures[i],
			.scratch = &capturer->scratch,
		};
		hold.capture->size = hold.scratch->size = 0;
		draft->captures[i].result = interp->runtime->capture(interp->state, &hold);
		if (plan->image->remote.refusal)
			draft->captures[i].result = USP_CAPTURE_DOUBT;
		if (draft->captures[i].result == USP_CAPTURE_FRAMES)
			draft->captures[i].bytes =
				usp_cursor_of(hold.capture->data, hold.capture->size);
		uint64_t stack_size = hold.stack_end - stack_pointer(draft);
		if (hold.stack_end && stack_size < usp_cursor_left(&draft->slice))
			draft->slice.end = draft->slice.next + stack_size;
		asked |= hold.wants_prepare;
		newly_asked |= hold.wants_prepare && !atomic_exchange(&interp->wants_prepare, true);
	}
	if (newly_asked) {
		usp_tracker_request_prepare(capturer->tracker, plan, draft->tid);
		if (capturer->wake_fd >= 0)
			eventfd_write(capturer->wake_fd, 1);
	}
	return asked;
}

static struct usp_cursor copy_stack(struct usp_capturer *capturer, uint64_t addr, size_t size)
{
	struct usp_memory *memory = &capturer->live.memory;
	capturer->stack.size = 0;
	void *bytes = usp_buffer_extend(&capturer->stack, size);
	return usp_cursor_of(bytes, memory->read(memory, addr, bytes, size));
}

// A read ends where the mapping does, which for a thread's stack may be megabytes past its root.
static size_t window_size(const struct usp_sample *draft)
{
	const struct usp_plan *plan = draft->capture_plan;
	uint64_t depth =
		plan ? usp_stack_hints_depth(plan->image, draft->tid, draft->window_addr) : 0;
	return USP_MAX(depth + ROOT_MARGIN, WINDOW_SIZE);
}

// Copies the stack that a worker will need to finish the walk.
static void copy_window(struct usp_capturer *capturer, struct usp_sample *draft)
{
	uint64_t sp = draft->walk.count ? draft->walk.frames[draft->walk.count - 1].sp
					: stack_pointer(draft);
	bool in_slice = usp_memory_in_slice(&capturer->live.memory, sp, 1);
	draft->window_addr = in_slice ? stack_pointer(draft) + usp_cursor_left(&draft->slice) : sp;
	draft->window = copy_stack(capturer, draft->window_addr, window_size(draft));
}

static uint64_t stack_in_use(const struct usp_sample *draft)
{
	const struct usp_walk *walk = &draft->walk;
	return walk->count ? walk->frames[walk->count - 1].sp - stack_pointer(draft) : 0;
}

// Past the outermost frame may lie the stack of another fiber, which is free to change.
static size_t stack_check_size(const struct usp_sample *draft)
{
	size_t size = USP_MIN(USP_MAX(stack_in_use(draft), MIN_STACK_CHECK), MAX_STACK_CHECK);
	return USP_MIN(size, usp_cursor_left(&draft->slice));
}

// A thread that has run even briefly has nearly always changed its stack.
static bool stack_is_unchanged(struct usp_capturer *capturer, const struct usp_sample *draft)
{
	uint8_t live[MAX_STACK_CHECK];
	const struct usp_piece top = { stack_pointer(draft), live, stack_check_size(draft) };
	capturer->live.memory.slice_size = 0;
	return !top.size || (usp_memory_read_pieces(&capturer->live.memory, &top, 1) &&
			     memcmp(live, draft->slice.next, top.size) == 0);
}

static void trim_slice(struct usp_sample *draft)
{
	uint64_t used = stack_in_use(draft);
	if (used < usp_cursor_left(&draft->slice) &&
	    used + ROOT_MARGIN < usp_cursor_left(&draft->slice))
		draft->slice.end = draft->slice.next + used + ROOT_MARGIN;
}

static bool has_generated_code(const struct usp_walk *walk)
{
	for (size_t i = 0; i < walk->count; i++) {
		if (walk->frames[i].mapping && !walk->frames[i].mapping->module)
			return true;
	}
	return false;
}

// A worker comes too late to read generated code, without which it may not get past a frame.
static void unwind_slice_by_live_code(struct usp_capturer *capturer, struct usp_sample *draft)
{
	struct usp_plan *plan = plan_for(capturer, draft->pid);
	if (!plan || plan->interps.count)
		return;
	draft->capture_plan = plan;
	usp_live_init(&capturer->live, &plan->image->remote, draft->tid, READ_BUDGET);
	use_slice(capturer, draft);
	unwind(capturer, draft, true);
	if (capturer->live.memory.late_reads)
		draft->walk.count = 0;
}

void usp_capture_preempted(struct usp_capturer *capturer, struct usp_sample *draft,
			   bool compare_stack)
{
	if (!draft->arch || draft->is_32_bit)
		return;
	// Without a hold there is no other hurry: a worker unwinds the slice.
	if (!draft->held) {
		if (draft->pid == capturer->jit_pid &&
		    usp_now_ns() < draft->time_ns + CODE_LASTS_NS)
			unwind_slice_by_live_code(capturer, draft);
		return;
	}
	struct usp_plan *plan = draft->capture_plan = plan_for(capturer, draft->pid);
	struct usp_remote stranger;
	if (!plan)
		usp_remote_init(&stranger, draft->pid);
	usp_live_init(&capturer->live, plan ? &plan->image->remote : &stranger, draft->tid,
		      READ_BUDGET);
	use_slice(capturer, draft);
	if (plan) {
		unwind(capturer, draft, true);
		usp_unwind_note_calls(capturer->unwinder, &draft->walk);
		if (!usp_cursor_left(&draft->kernel_chain))
			usp_stack_hints_note(plan->image, draft->tid, &draft->walk);
		usp_live_follow_trail(&capturer->live, &capturer->trails[draft->tid % TRAIL_COUNT]);
		if (compare_stack)
			usp_live_expect(&capturer->live, stack_pointer(draft),
					stack_check_size(draft));
		capture_runtimes(capturer, draft);
		usp_live_leave_trail(&capturer->live);
		if (!plan->interps.count && has_generated_code(&draft->walk))
			capturer->jit_pid = draft->pid;
	}
	if (!plan || draft->walk.stop == USP_STOP_DEFERRED || draft->walk.stop == USP_STOP_UNMAPPED)
		copy_window(capturer, draft);
	if (capturer->live.memory.late_reads) {
		draft->held = !compare_stack || stack_is_unchanged(capturer, draft);
		draft->read_end_ns = usp_now_ns();
	}
	if (!plan)
		usp_remote_deinit(&stranger);
	else if (draft->walk.stop == USP_STOP_ROOT)
		trim_slice(draft);
}

// The fault may have ended a moment ago, and then its registers lead nowhere.
static bool unwind_from_fault(struct usp_capturer *capturer, struct usp_sample *draft,
			      bool may_be_stale)
{
	draft->slice = copy_stack(capturer, stack_pointer(draft), STILL_SLICE_SIZE);
	use_slice(capturer, draft);
	struct usp_step_hook hook;
	const struct usp_unwind_request request = start_walk(capturer, draft, &hook);
	usp_unwind(capturer->unwinder, &request, &draft->regs, &draft->walk);
	if (may_be_stale &&
	    (draft->walk.stop == USP_STOP_UNMAPPED || draft->walk.stop == USP_STOP_BAD_FRAME ||
	     !usp_unwind_calls_agree(capturer->unwinder, &request, &draft->walk)))
		return false;
	usp_stack_hints_note(draft->capture_plan->image, draft->tid, &draft->walk);
	return true;
}

static void take_searched_regs(struct usp_sample *draft)
{
	draft->regs = (struct usp_regs){ .pc = draft->walk.frames[0].pc };
	usp_regs_set(&draft->regs, draft->arch->sp_reg, draft->walk.frames[0].sp);
}

static bool search_stack(struct usp_capturer *capturer, struct usp_sample *draft)
{
	struct usp_step_hook hook;
	const struct usp_unwind_request request = start_walk(capturer, draft, &hook);
	draft->slice = usp_cursor_of(NULL, 0);
	draft->was_searched = true;
	if (!usp_stack_search(capturer->unwinder, &request, &capturer->stack, draft))
		return false;
	take_searched_regs(draft);
	return true;
}

bool usp_capture_in_kernel(struct usp_capturer *capturer, struct usp_sample *draft,
			   enum usp_kernel_entry entry)
{
	struct usp_plan *plan = draft->capture_plan = plan_for(capturer, draft->pid);
	if (!plan)
		return false;
	usp_live_init(&capturer->live, &plan->image->remote, draft->tid, READ_BUDGET);
	draft->arch = usp_arch_host();
	bool is_fault = (entry == USP_ENTRY_FAULT || entry == USP_ENTRY_AFTER_FAULT) &&
			unwind_from_fault(capturer, draft, entry == USP_ENTRY_AFTER_FAULT);
	if (is_fault || search_stack(capturer, draft)) {
		// A search would take the remains of the last system call for a page fault's stack.
		if (entry == USP_ENTRY_UNKNOWN)
			draft->search.first_proved = draft->walk.count;
		capture_runtimes(capturer, draft);
	}
	if (is_fault &&
	    (draft->walk.stop == USP_STOP_DEFERRED || draft->walk.stop == USP_STOP_UNMAPPED)) {
		// The window takes the slice's room.
		draft->slice = usp_cursor_of(NULL, 0);
		draft->window_addr = stack_pointer(draft);
		draft->window = copy_stack(capturer, draft->window_addr, window_size(draft));
	}
	draft->read_end_ns = usp_now_ns();
	return is_fault ||
	       (draft->search.shows_system_call && draft->search.first_proved < draft->walk.count);
}

void usp_capture_search(struct usp_capturer *capturer, struct usp_sample *draft,
			struct usp_stack_bounds bounds, const struct usp_fragile_sites *sites)
{
	struct usp_plan *plan = draft->capture_plan = plan_for(capturer, draft->pid);
	draft->arch = usp_arch_host();
	draft->was_searched = true;
	draft->search.risk = USP_RISK_UNKNOWN;
	for (int round = 0; plan && round < MAX_SEARCH_ROUNDS; round++) {
		struct usp_step_hook hook;
		usp_live_init(&capturer->live, &plan->image->remote, draft->tid, READ_BUDGET);
		const struct usp_unwind_request request = start_walk(capturer, draft, &hook);
		if (bounds.high)
			usp_stack_search_all(capturer->unwinder, &request, &capturer->stack, draft,
					     bounds, sites);
		else
			usp_stack_search(capturer->unwinder, &request, &capturer->stack, draft);
		if (!draft->search.is_unfinished)
			return;
		// The thread only waits for its CPU meanwhile.
		for (size_t i = 0; i < USP_SEARCH_WANTED_MAX && draft->search.wanted[i]; i++)
			usp_unwind_learn(capturer->unwinder, plan->space, draft->search.wanted[i]);
	}
}

void usp_capture_searched(struct usp_capturer *capturer, struct usp_sample *draft)
{
	if (!draft->walk.count)
		return;
	take_searched_regs(draft);
	capture_runtimes(capturer, draft);
}

void usp_capture_stopped(struct usp_capturer *capturer, struct usp_sample *draft)
{
	struct usp_plan *plan = draft->capture_plan = plan_for(capturer, draft->pid);
	if (!plan || draft->is_32_bit)
		return;
	usp_live_init(&capturer->live, &plan->image->remote, draft->tid, READ_BUDGET);
	size_t depth = usp_stack_hints_depth(plan->image, draft->tid, stack_pointer(draft));
	draft->slice = copy_stack(capturer, stack_pointer(draft),
				  USP_MAX(depth + ROOT_MARGIN, STILL_SLICE_SIZE));
	use_slice(capturer, draft);
	unwind(capturer, draft, true);
	usp_unwind_note_calls(capturer->unwinder, &draft->walk);
	usp_stack_hints_note(plan->image, draft->tid, &draft->walk);
	usp_live_follow_trail(&capturer->live, &capturer->trails[draft->tid % TRAIL_COUNT]);
	capture_runtimes(capturer, draft);
	usp_live_leave_trail(&capturer->live);
	// The slice's room is needed, and nothing will unwind a whole stack again.
	capturer->live.memory.slice_size = 0;
	if (draft->walk.stop == USP_STOP_ROOT || draft->walk.stop == USP_STOP_MAX_DEPTH)
		draft->slice = usp_cursor_of(NULL, 0);
	else
		draft->slice = copy_stack(capturer, stack_pointer(draft),
					  (stack_in_use(draft) < MAX_STACK_IN_USE
						   ? USP_MAX(stack_in_use(draft), depth)
						   : 0) +
						  WINDOW_SIZE);
}

// A process that runs on, but for the stack of a thread that it had stopped.
struct after_stop {
	struct usp_memory memory;
	struct usp_memory *live;
};

static size_t read_off_stack(struct usp_memory *memory, uint64_t addr, void *buffer, size_t size)
{
	struct usp_memory *live = USP_CONTAINER_OF(memory, struct after_stop, memory)->live;
	return addr - memory->slice_addr < MAX_STACK_IN_USE ? 0
							    : live->read(live, addr, buffer, size);
}

static bool stays_in_slice(const struct usp_sample *sample)
{
	for (size_t i = 0; i < sample->walk.count; i++)
		if (sample->walk.frames[i].sp - stack_pointer(sample) >
		    usp_cursor_left(&sample->slice))
			return false;
	return true;
}

struct usp_sample *usp_capture_finish(struct usp_capturer *capturer, const struct usp_sample *draft,
				      const struct usp_step_hook *last_resort)
{
	struct usp_sample *sample = usp_sample_create(draft);
	if (!usp_cursor_left(&draft->slice) || draft->walk.stop == USP_STOP_UNMAPPED)
		return sample;
	struct usp_sample again = *draft;
	struct after_stop process = {
		.memory = { .read = read_off_stack,
			    .slice_addr = stack_pointer(draft),
			    .slice = draft->slice.next,
			    .slice_size = usp_cursor_left(&draft->slice) },
		.live = &capturer->live.memory,
	};
	struct usp_step_hook hook;
	struct usp_unwind_request request = start_walk(capturer, &again, &hook);
	request.memory = &process.memory;
	request.in_hold = false;
	request.last_resort = capturer->settings.method == USP_UNWIND_FP ? NULL : last_resort;
	usp_unwind(capturer->unwinder, &request, &again.regs, &again.walk);
	// A runtime's frames go with the walk that it saw, but the next stop has the rules.
	if (draft->capture_plan->interps.count || again.walk.count < sample->walk.count ||
	    !stays_in_slice(&again))
		return sample;
	usp_sample_destroy(sample);
	again.slice = usp_cursor_of(NULL, 0);
	return usp_sample_create(&again);
}

// A wait that must not be stopped shows no frame pointer, but the stack above may.
static void find_frame_pointer(struct usp_capturer *capturer, struct usp_sample *draft)
{
	const struct usp_frame last = draft->walk.frames[draft->walk.count - 1];
	struct usp_step_hook hook;
	draft->slice = copy_stack(capturer, stack_pointer(draft), 2 * WINDOW_SIZE);
	use_slice(capturer, draft);
	struct usp_unwind_request request = start_walk(capturer, draft, &hook);
	request.in_hold = false;
	uint64_t fp =
		usp_unwind_find_frame_pointer(capturer->unwinder, &request, last, &draft->walk);
	if (fp)
		usp_regs_set(&draft->regs, draft->arch->fp_reg, fp);
	unwind(capturer, draft, false);
}

void usp_capture_blocked(struct usp_capturer *capturer, struct usp_sample *draft, bool may_search)
{
	struct usp_plan *plan = draft->capture_plan = plan_for(capturer, draft->pid);
	if (!plan)
		return;
	for (int round = 0; round < 2; round++) {
		usp_live_init(&capturer->live, &plan->image->remote, draft->tid, READ_BUDGET);
		draft->slice = copy_stack(capturer, stack_pointer(draft), STILL_SLICE_SIZE);
		use_slice(capturer, draft);
		unwind(capturer, draft, false);
		if (may_search && !round &&
		    (draft->walk.stop == USP_STOP_BAD_FRAME ||
		     draft->walk.stop == USP_STOP_NO_RULE))
			find_frame_pointer(capturer, draft);
		if (!capture_runtimes(capturer, draft) || round)
			break;
		usp_tracker_prepare(capturer->tracker, capturer->wake_fd < 0);
	}
	draft->read_end_ns = usp_now_ns();
}

bool usp_capture_in_doubt(const struct usp_sample *sample)
{
	for (size_t i = 0; i < USP_MAX_INTERPS; i++)
		if (sample->captures[i].result == USP_CAPTURE_DOUBT)
			return true;
	return false;
}
