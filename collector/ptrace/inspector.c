#include "inspector.h"

#include "base/clock.h"
#include "base/hash.h"

#include <errno.h>
#include <poll.h>

#define SLOW_MAPS_NS (300 * USP_US)
// How long a reading that was made just before a stop still serves for it.
#define FRESH_MAPS_NS (2 * USP_MS)
enum { MAPS_REST_FACTOR = 4, MAX_STOPPED_STACKS = 16384 };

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
		.tracker = tracker, .capturer = usp_capturer_create(settings, tracker, wake_fd)
	};
	usp_task_files_init(&inspector->files);
	return usp_tracer_init(&inspector->tracer, child);
}

void usp_inspector_deinit(struct usp_inspector *inspector)
{
	usp_tracer_deinit(&inspector->tracer);
	usp_second_opinion_deinit(&inspector->opinion);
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

void usp_inspector_forget(struct usp_inspector *inspector, pid_t tid)
{
	forget_registers(inspector, tid);
	usp_map_remove(&inspector->wanted_frames, tid);
	free(usp_map_pointer(&inspector->map_readings, tid));
	usp_map_remove(&inspector->map_readings, tid);
}

static bool refresh_mappings(struct usp_inspector *inspector, pid_t pid, pid_t tid)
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

// The last reading of maps that are too long to read while a thread is stopped, or NULL.
static const struct map_reading *slow_reading(const struct usp_inspector *inspector, pid_t pid)
{
	const struct map_reading *last = usp_map_pointer(&inspector->map_readings, pid);
	return last && last->cost_ns > SLOW_MAPS_NS ? last : NULL;
}

static struct usp_sample *capture(struct usp_inspector *inspector, struct usp_sample draft,
				  const struct usp_step_hook *last_resort)
{
	draft.arch = usp_arch_host();
	draft.time_ns = usp_now_ns();
	draft.held = true;
	usp_capture_still(inspector->capturer, &draft, last_resort);
	if (!draft.capture_plan)
		return NULL;
	// Nothing will unwind it again, and a waiting stack may be kept for long.
	if (draft.walk.count && draft.walk.stop == USP_STOP_ROOT)
		draft.slice.end = draft.slice.next;
	struct usp_sample *sample = usp_sample_create(&draft);
	usp_tracker_attribute_now(inspector->tracker, sample);
	return sample;
}

// The file has "running", or the call's number, its arguments if it is not -1, then sp and pc.
static bool read_blocked_regs(struct usp_inspector *inspector, pid_t pid, pid_t tid,
			      struct usp_regs *ret)
{
	char text[USP_TASK_TEXT_SIZE];
	errno = 0;
	if (!usp_task_files_read(&inspector->files, pid, tid, USP_TASK_SYSCALL, text)) {
		if (errno == EPERM || errno == EACCES)
			usp_notice("not allowed to see where the target's threads wait; "
				   "'unspool doctor -p PID' tells why");
		return false;
	}
	uint64_t sp = 0, pc = 0;
	for (char *next = strchr(text, ' '); next && *next == ' ';) {
		sp = pc;
		pc = strtoull(next, &next, 16);
		if (!next[0] || !next[1])
			break;
	}
	*ret = (struct usp_regs){ .pc = pc };
	usp_regs_set(ret, usp_arch_host()->sp_reg, sp);
	return sp && pc;
}

bool usp_inspector_is_blocked(struct usp_inspector *inspector, pid_t pid, pid_t tid)
{
	struct usp_regs regs;
	return !usp_tracer_awaits(&inspector->tracer, tid) &&
	       read_blocked_regs(inspector, pid, tid, &regs);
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

// A thread that waits through the same calls, at the same depth of the stack, has the same frame
// pointer as when a stop showed it. So one stop serves all the waits with one stack.
static void learn_frame_pointer(struct usp_inspector *inspector, const struct usp_sample *sample)
{
	const struct usp_map_entry *wanted = usp_map_find(&inspector->wanted_frames, sample->tid);
	uint64_t fp;
	if (!wanted || wanted->number >= sample->walk.count ||
	    !usp_regs_get(&sample->regs, sample->arch->fp_reg, &fp))
		return;
	if (inspector->stopped_stacks.count >= MAX_STOPPED_STACKS) {
		usp_map_deinit(&inspector->frame_pointers);
		usp_map_deinit(&inspector->stopped_stacks);
	}
	usp_map_put(&inspector->stopped_stacks, place_of(sample, sample->walk.count));
	usp_map_put(&inspector->frame_pointers, place_of(sample, wanted->number))->number = fp;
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
	struct usp_sample *whole = capture(inspector, draft, NULL);
	// After alloca, other callers may come to the same depth, and the old pointer then leads to
	// dead frames. But their call has overwritten a return address of the stack that was seen.
	bool is_better =
		whole && !lacks_registers(whole) &&
		usp_map_find(&inspector->stopped_stacks, place_of(whole, whole->walk.count));
	usp_sample_destroy(is_better ? part : whole);
	return is_better ? whole : part;
}

struct usp_sample *usp_inspect_blocked(struct usp_inspector *inspector, pid_t pid, pid_t tid,
				       bool *wants_stop_ret)
{
	struct usp_sample draft = { .pid = pid, .tid = tid, .activity = USP_ACTIVITY_WAITING };
	struct usp_proc_times before, after;
	*wants_stop_ret = false;
	if (usp_tracer_awaits(&inspector->tracer, tid) ||
	    !usp_task_files_times(&inspector->files, pid, tid, &before) ||
	    !read_blocked_regs(inspector, pid, tid, &draft.regs) ||
	    !refresh_mappings(inspector, pid, tid))
		return NULL;
	bool recalled = recall_registers(inspector, tid, before.runs, &draft.regs);
	struct usp_sample *sample = capture(inspector, draft, NULL);
	if (sample && !recalled && lacks_registers(sample))
		sample = retry_with_frame_pointer(inspector, draft, sample);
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

static struct usp_sample *capture_stopped(struct usp_inspector *inspector,
					  const struct usp_stopped_thread *thread)
{
	struct usp_proc_times times;
	forget_registers(inspector, thread->tid);
	if (thread->ended)
		return NULL;
	if (usp_proc_times(thread->pid, thread->tid, &times)) {
		struct woken_thread *woken = usp_alloc(sizeof(*woken));
		*woken = (struct woken_thread){ thread->regs, times.runs };
		usp_map_put(&inspector->woken, thread->tid)->pointer = woken;
	}
	struct usp_sample draft = {
		.pid = thread->pid,
		.tid = thread->tid,
		.activity = thread->was_waiting ? USP_ACTIVITY_WAITING : USP_ACTIVITY_RUNNING,
		.regs = thread->regs,
		.is_32_bit = thread->is_32_bit,
	};
	const struct usp_step_hook libunwind =
		usp_second_opinion_hook(&inspector->opinion, thread->tid);
	const struct map_reading *reading = slow_reading(inspector, thread->pid);
	if (reading && usp_now_ns() < reading->end_ns + FRESH_MAPS_NS) {
		struct usp_sample *sample = capture(inspector, draft, &libunwind);
		if (!sample || sample->walk.stop != USP_STOP_UNMAPPED)
			return sample;
		usp_sample_destroy(sample);
	}
	if (!refresh_mappings(inspector, thread->pid, thread->tid))
		return NULL;
	return capture(inspector, draft, &libunwind);
}

struct usp_sample *usp_inspect_stopped(struct usp_inspector *inspector,
				       const struct usp_stopped_thread *thread)
{
	struct usp_sample *sample = capture_stopped(inspector, thread);
	if (sample && thread->in_system_call)
		learn_frame_pointer(inspector, sample);
	usp_map_remove(&inspector->wanted_frames, thread->tid);
	return sample;
}

bool usp_inspector_interrupt(struct usp_inspector *inspector, pid_t pid, pid_t tid)
{
	struct usp_proc_stat stat;
	if (slow_reading(inspector, pid) && !usp_tracer_awaits(&inspector->tracer, tid))
		refresh_mappings(inspector, pid, tid);
	int code = usp_tracer_interrupt(&inspector->tracer, pid, tid);
	// The kernel also refuses a thread that is ending.
	if (code && code != ESRCH && usp_proc_stat(pid, tid, &stat) && !usp_proc_is_dead(&stat) &&
	    stat.stack_addr != 0)
		usp_notice("cannot stop a thread with ptrace, which is refused or in use by a "
			   "debugger; some stacks are missing or marked ('unspool doctor -p PID')");
	return !code;
}

bool usp_inspector_needs_rest(const struct usp_inspector *inspector, pid_t pid)
{
	const struct map_reading *reading = slow_reading(inspector, pid);
	return reading && usp_now_ns() < reading->end_ns + reading->cost_ns * MAPS_REST_FACTOR;
}

void usp_inspector_await(struct usp_inspector *inspector, uint64_t span_ns,
			 void (*visit)(void *context, const struct usp_stopped_thread *thread),
			 void *context)
{
	struct usp_tracer *tracer = &inspector->tracer;
	uint64_t deadline_ns = usp_now_ns() + span_ns, now_ns;
	while (tracer->pending.count && (now_ns = usp_now_ns()) < deadline_ns) {
		const struct timespec timeout = usp_timespec(deadline_ns - now_ns);
		ppoll(&(struct pollfd){ .fd = tracer->signal_fd, .events = POLLIN }, 1, &timeout,
		      NULL);
		usp_tracer_poll(tracer, visit, context);
	}
}
