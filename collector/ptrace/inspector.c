#include "inspector.h"

#include "base/clock.h"
#include "base/hash.h"
#include "interrupt.h"

#include <errno.h>

#define SLOW_MAPS_NS (300 * USP_US)
enum { MAPS_REST_FACTOR = 4, SEARCH_REST_FACTOR = 20, MAX_STOPPED_STACKS = 16384 };

struct map_reading {
	uint64_t faults, end_ns, cost_ns;
};

struct woken_thread {
	struct usp_regs regs;
	uint64_t runs;
};

struct usp_error *usp_inspector_init(struct usp_inspector *inspector,
				     const struct usp_stack_settings *settings,
				     struct usp_tracker *tracker, int wake_fd, pid_t child)
{
	*inspector = (struct usp_inspector){
		.tracker = tracker,
		.capturer = usp_capturer_create(settings, tracker, wake_fd),
		.may_stop = true,
		// Without a later chance there is no rest.
		.search_rest = wake_fd < 0 ? 0 : SEARCH_REST_FACTOR,
	};
	usp_task_files_init(&inspector->files, USP_MAX_OPEN_TASKS);
	return usp_tracer_init(&inspector->tracer, settings, tracker, wake_fd, child);
}

void usp_inspector_deinit(struct usp_inspector *inspector)
{
	usp_tracer_deinit(&inspector->tracer);

	usp_capturer_destroy(inspector->capturer);
	usp_task_files_deinit(&inspector->files);
	usp_map_deinit(&inspector->frame_pointers);
	usp_map_deinit(&inspector->stopped_stacks);
	usp_map_deinit(&inspector->wanted_frames);
	usp_map_each (entry, &inspector->woken)
		free(entry->pointer);
	usp_map_deinit(&inspector->woken);
	usp_map_each (entry, &inspector->map_readings)
		free(entry->pointer);
	usp_map_deinit(&inspector->map_readings);
}

static void forget_registers(struct usp_inspector *inspector, pid_t tid)
{
	free(usp_map_pointer(&inspector->woken, tid));
	usp_map_remove(&inspector->woken, tid);
}

void usp_inspector_forget_mappings(struct usp_inspector *inspector, pid_t pid)
{
	free(usp_map_pointer(&inspector->map_readings, pid));
	usp_map_remove(&inspector->map_readings, pid);
}

void usp_inspector_forget(struct usp_inspector *inspector, pid_t tid)
{
	forget_registers(inspector, tid);
	usp_map_remove(&inspector->wanted_frames, tid);
	usp_inspector_forget_mappings(inspector, tid);
}

bool usp_inspector_refresh_mappings(struct usp_inspector *inspector, pid_t pid, pid_t tid)
{
	struct usp_proc_stat stat;
	if (!inspector->reads_mappings)
		return true;
	if (!usp_proc_stat(pid, 0, &stat))
		return false;
	struct usp_map_entry *entry = usp_map_put(&inspector->map_readings, pid);
	if (!entry->pointer)
		entry->pointer = usp_zalloc(1, sizeof(struct map_reading));
	struct map_reading *last = entry->pointer;
	if (last->end_ns && last->faults == stat.faults)
		return true;
	uint64_t cpu_ns = usp_clock_ns(CLOCK_THREAD_CPUTIME_ID);
	bool found = usp_tracker_scan_mappings(inspector->tracker, pid, tid, usp_now_ns());
	*last = (struct map_reading){ stat.faults, usp_now_ns(),
				      usp_clock_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_ns };
	return found;
}

static struct usp_sample *capture(struct usp_inspector *inspector, struct usp_sample draft,
				  bool may_search)
{
	draft.arch = usp_arch_host();
	draft.time_ns = usp_now_ns();
	draft.held = true;
	usp_capture_blocked(inspector->capturer, &draft, may_search);
	if (!draft.capture_plan)
		return NULL;
	// Nothing will unwind it again, and a waiting stack may be kept for long.
	if (draft.walk.count && draft.walk.stop == USP_STOP_ROOT)
		draft.slice.end = draft.slice.next;
	struct usp_sample *sample = usp_sample_create(&draft);
	usp_tracker_attribute_now(inspector->tracker, sample);
	return sample;
}

static bool read_blocked_call(struct usp_inspector *inspector, pid_t pid, pid_t tid,
			      struct usp_blocked_call *ret)
{
	char text[USP_TASK_TEXT_SIZE];
	errno = 0;
	if (usp_inspector_awaits(inspector, tid))
		return false;
	if (!usp_task_files_read(&inspector->files, pid, tid, USP_TASK_SYSCALL, text)) {
		if (errno == EPERM || errno == EACCES)
			usp_notice("not allowed to see where the target's threads wait; "
				   "'unspool doctor -p PID' tells why");
		return false;
	}
	// Outside a system call, it may stand in a stop of our own.
	struct usp_proc_stat stat;
	return usp_blocked_call_parse(text, ret) &&
	       (ret->number >= 0 || !inspector->has_other_errands ||
		(usp_proc_stat(pid, tid, &stat) && stat.state != 't' && stat.state != 'R'));
}

bool usp_inspector_is_blocked(struct usp_inspector *inspector, pid_t pid, pid_t tid)
{
	struct usp_blocked_call call;
	return read_blocked_call(inspector, pid, tid, &call);
}

// A thread that went from our stop straight back to the same wait still has the registers that we
// saw. Without this, each stop would make a new wait that calls for another.
static bool recall_registers(struct usp_inspector *inspector, pid_t tid, uint64_t runs,
			     struct usp_regs *regs)
{
	const struct usp_arch *arch = usp_arch_host();
	const struct woken_thread *woken = usp_map_pointer(&inspector->woken, tid);
	const uint64_t instruction_size = 4; // arm64 shows the pc of the call, not the one after.
	if (!woken || runs != woken->runs + 1 || regs->pc - woken->regs.pc > instruction_size ||
	    regs->value[arch->sp_reg] != woken->regs.value[arch->sp_reg])
		return false;
	uint64_t pc = regs->pc;
	*regs = woken->regs;
	regs->pc = pc;
	return true;
}

static bool lacks_registers(const struct usp_sample *sample)
{
	return usp_capture_in_doubt(sample) || sample->walk.stop == USP_STOP_BAD_FRAME ||
	       sample->walk.stop == USP_STOP_NO_RULE;
}

// Tells apart the places where a thread waits, by its first `count` frames. The first one's pc is
// left out, because a stop shows another on arm64.
static uint64_t place_of(const struct usp_sample *sample, size_t count)
{
	uint64_t hash = usp_hash_mix(sample->tid, (uintptr_t)sample->plan->image);
	for (size_t i = 0; i < count; i++) {
		const struct usp_frame *frame = &sample->walk.frames[i];
		hash = usp_hash_mix(usp_hash_mix(hash, frame->sp), i ? frame->pc : frame->function);
	}
	return hash;
}

static void remember_frame_pointer(struct usp_inspector *inspector, const struct usp_sample *whole,
				   uint64_t place, uint64_t fp)
{
	if (inspector->stopped_stacks.count >= MAX_STOPPED_STACKS) {
		usp_map_deinit(&inspector->frame_pointers);
		usp_map_deinit(&inspector->stopped_stacks);
	}
	usp_map_put(&inspector->stopped_stacks, place_of(whole, whole->walk.count));
	usp_map_put(&inspector->frame_pointers, place)->number = fp;
}

// A thread that waits through the same calls, at the same depth of the stack, has the same frame
// pointer as when a stop showed it. So one stop serves all the waits with one stack.
static void learn_frame_pointer(struct usp_inspector *inspector, const struct usp_sample *sample)
{
	const struct usp_map_entry *wanted = usp_map_find(&inspector->wanted_frames, sample->tid);
	uint64_t fp;
	if (!wanted || wanted->number >= sample->walk.count ||
	    !usp_regs_get(&sample->regs, sample->arch->fp_reg, &fp))
		return;
	remember_frame_pointer(inspector, sample, place_of(sample, wanted->number), fp);
}

// Takes over a sample that lacks registers, and returns a whole one in its place if it can.
static struct usp_sample *retry_with_frame_pointer(struct usp_inspector *inspector,
						   struct usp_sample draft, struct usp_sample *part)
{
	const struct usp_map_entry *known =
		usp_map_find(&inspector->frame_pointers, place_of(part, part->walk.count));
	if (!known)
		return part;
	usp_regs_set(&draft.regs, part->arch->fp_reg, known->number);
	struct usp_sample *whole = capture(inspector, draft, false);
	// After alloca, other callers may come to the same depth, and the old pointer then leads to
	// dead frames. But their call has overwritten a return address of the stack that was seen.
	bool is_better =
		whole && !lacks_registers(whole) &&
		usp_map_find(&inspector->stopped_stacks, place_of(whole, whole->walk.count));
	usp_sample_destroy(is_better ? part : whole);
	return is_better ? whole : part;
}

// The same, for a wait that no stop may interrupt. What it finds serves later waits too.
static struct usp_sample *search_for_frame_pointer(struct usp_inspector *inspector,
						   struct usp_sample draft, struct usp_sample *part)
{
	const uint64_t place = place_of(part, part->walk.count);
	if (usp_now_ns() < inspector->next_search_ns)
		return part;
	const uint64_t start_ns = usp_now_ns();
	struct usp_sample *whole = capture(inspector, draft, true);
	uint64_t fp;
	if (!whole || lacks_registers(whole) ||
	    !usp_regs_get(&whole->regs, whole->arch->fp_reg, &fp)) {
		inspector->next_search_ns =
			usp_now_ns() + (usp_now_ns() - start_ns) * inspector->search_rest;
		usp_sample_destroy(whole);
		return part;
	}
	remember_frame_pointer(inspector, whole, place, fp);
	usp_sample_destroy(part);
	return whole;
}

static bool may_stop(const struct usp_inspector *inspector, pid_t pid, pid_t tid,
		     const struct usp_blocked_call *call)
{
	return inspector->may_stop && usp_wait_survives_stop(pid, tid, call);
}

struct usp_sample *usp_inspect_blocked(struct usp_inspector *inspector, pid_t pid, pid_t tid,
				       bool *wants_stop_ret)
{
	struct usp_sample draft = { .pid = pid, .tid = tid, .activity = USP_ACTIVITY_WAITING };
	struct usp_proc_times before, after;
	struct usp_blocked_call call;
	*wants_stop_ret = false;
	if (!usp_task_files_times(&inspector->files, pid, tid, &before) ||
	    !read_blocked_call(inspector, pid, tid, &call) ||
	    !usp_inspector_refresh_mappings(inspector, pid, tid))
		return NULL;
	draft.regs.pc = call.pc;
	usp_regs_set(&draft.regs, usp_arch_host()->sp_reg, call.sp);
	bool recalled = recall_registers(inspector, tid, before.runs, &draft.regs);
	struct usp_sample *sample = capture(inspector, draft, false);
	if (sample && !recalled && lacks_registers(sample))
		sample = retry_with_frame_pointer(inspector, draft, sample);
	if (sample && !recalled && lacks_registers(sample) && !may_stop(inspector, pid, tid, &call))
		sample = search_for_frame_pointer(inspector, draft, sample);
	if (!usp_task_files_times(&inspector->files, pid, tid, &after) ||
	    after.runs != before.runs) {
		usp_sample_destroy(sample);
		return NULL;
	}
	*wants_stop_ret = sample && !recalled && lacks_registers(sample);
	if (*wants_stop_ret)
		usp_map_put(&inspector->wanted_frames, tid)->number = sample->walk.count;
	return sample;
}

// Whether the plan has the same files at the sample's frames.
static bool agrees(const struct usp_plan *plan, const struct usp_sample *sample)
{
	for (size_t i = 0; i < sample->walk.count; i++) {
		const struct usp_frame *frame = &sample->walk.frames[i];
		const struct usp_mapping *now =
			usp_space_find(plan->space, usp_frame_address(frame));
		if (frame->pc && frame->mapping && (!now || now->module != frame->mapping->module))
			return false;
	}
	return true;
}

bool usp_inspector_attribute(struct usp_inspector *inspector, struct usp_sample *sample)
{
	usp_tracker_attribute_now(inspector->tracker, sample);
	struct usp_plan *latest = usp_tracker_latest(inspector->tracker, sample->pid);
	if (!latest || latest->image != sample->plan->image) {
		// The process has called exec: before the sample, unless its walk says otherwise.
		usp_plan_unref(latest);
		return sample->walk.stop != USP_STOP_UNMAPPED;
	}
	usp_plan_unref(sample->plan);
	sample->plan = latest;
	return latest == sample->capture_plan || agrees(latest, sample);
}

static void explain_refusal(const struct usp_inspector *inspector, const struct usp_report *report)
{
	struct usp_proc_stat stat;
	// The kernel also refuses a thread that is ending, or that another errand has seized.
	if (report->refusal && report->refusal != ESRCH && !inspector->has_other_errands &&
	    usp_proc_stat(report->id, report->id, &stat) && !usp_proc_is_dead(&stat) &&
	    stat.stack_addr != 0)
		usp_notice("cannot stop a thread with ptrace, which is refused or in use by a "
			   "debugger; some stacks are missing or marked ('unspool doctor -p PID')");
}

const struct usp_sample *usp_inspector_take_stop(struct usp_inspector *inspector,
						 const struct usp_report *report)
{
	struct usp_sample *sample = report->sample;
	explain_refusal(inspector, report);
	forget_registers(inspector, report->id);
	if (sample && !(usp_inspector_refresh_mappings(inspector, sample->pid, sample->tid) &&
			usp_inspector_attribute(inspector, sample)))
		sample = NULL;
	if (sample) {
		struct woken_thread *woken = usp_alloc(sizeof(*woken));
		*woken = (struct woken_thread){ sample->regs, report->runs };
		usp_map_put(&inspector->woken, report->id)->pointer = woken;
	}
	if (sample && report->thread.in_system_call)
		learn_frame_pointer(inspector, sample);
	usp_map_remove(&inspector->wanted_frames, report->id);
	return sample;
}

bool usp_inspector_stop_in_wait(struct usp_inspector *inspector, pid_t pid, pid_t tid)
{
	struct usp_blocked_call call;
	return read_blocked_call(inspector, pid, tid, &call) &&
	       may_stop(inspector, pid, tid, &call) &&
	       usp_interrupt_start(&inspector->tracer, pid, tid, &call);
}

bool usp_inspector_needs_rest(const struct usp_inspector *inspector, pid_t pid)
{
	const struct map_reading *last = usp_map_pointer(&inspector->map_readings, pid);
	return last && last->cost_ns > SLOW_MAPS_NS &&
	       usp_now_ns() < last->end_ns + last->cost_ns * MAPS_REST_FACTOR;
}
