#include "wall.h"

// With --wall, all threads are watched this often at any rate. Until an idle one is found to have
// woken, its time goes to the wait that it has left.
#define MAX_ROUND_GAP_NS (10 * USP_MS)
// From the reading of a wait to the second look at it.
#define SECOND_LOOK_NS (15 * USP_US)
// For this long after one of its few threads has ended, every tick looks for a process's new ones.
#define TURNOVER_NS (200 * USP_MS)

enum { MAX_FEW_THREADS = 64 };

static void end_active_thread(struct ptrace_source *sampler, struct process *process, size_t index)
{
	usp_sampler_end_thread(sampler, process, process->active.items[index]);
	process->active.items[index] = process->active.items[--process->active.count];
}

static bool is_among(const struct usp_ids *ids, pid_t id)
{
	usp_vector_each (each, ids)
		if (*each == id)
			return true;
	return false;
}

// A thread that lives briefly is over before a sample's tick would find it. Its end must be seen
// as promptly as its birth, or its life would seem longer than it was.
static void follow_turnover(struct ptrace_source *sampler, struct process *process)
{
	USP_CLEANUP(usp_ids_deinit) struct usp_ids tids = { 0 };
	usp_proc_threads(process->pid, &tids);
	for (size_t i = process->active.count; i--;)
		if (!is_among(&tids, process->active.items[i]))
			end_active_thread(sampler, process, i);
	usp_vector_each (tid, &tids) {
		struct usp_proc_stat stat;
		if (usp_map_find(&process->threads, *tid) ||
		    !usp_proc_stat(process->pid, *tid, &stat) || usp_proc_is_dead(&stat))
			continue;
		usp_sampler_add_thread(sampler, process, *tid);
		struct thread *thread = usp_map_pointer(&process->threads, *tid);
		if (!thread)
			continue;
		usp_tracker_note_thread(sampler->context->tracker, process->pid, *tid, stat.comm,
					thread->looked_ns);
		usp_sampler_activate(process, thread);
		bool has_run;
		usp_sampler_book_and_read(sampler, process, thread, &has_run);
	}
}

static void look_for_wait(struct ptrace_source *sampler, struct process *process, size_t index)
{
	pid_t tid = process->active.items[index];
	bool has_run;
	if (usp_inspector_needs_rest(&sampler->inspector, process->pid))
		return;
	if (!usp_sampler_book_and_read(sampler, process, usp_map_pointer(&process->threads, tid),
				       &has_run))
		end_active_thread(sampler, process, index);
	if (usp_now_ns() < process->ended_ns + TURNOVER_NS &&
	    process->threads.count < MAX_FEW_THREADS)
		follow_turnover(sampler, process);
}

// Looks at one active thread, each in turn: a look at a second would come late.
static void tick_for_waits(struct ptrace_source *sampler)
{
	size_t count = 0;
	usp_map_each (entry, &sampler->processes)
		count += ((struct process *)entry->pointer)->active.count;
	size_t index = count ? sampler->turn++ % count : 0;
	usp_map_each (entry, &sampler->processes) {
		struct process *process = entry->pointer;
		if (index < process->active.count) {
			look_for_wait(sampler, process, index);
			return;
		}
		index -= process->active.count;
	}
}

static void look_again(struct ptrace_source *sampler)
{
	struct usp_ids *ids = &sampler->just_read;
	const struct timespec pause = usp_timespec(SECOND_LOOK_NS);
	// A sleep, because its timer ends the sleeps on this CPU that are in their slack, as the
	// tick's did.
	if (ids->count)
		nanosleep(&pause, NULL);
	for (size_t i = 0; i < ids->count; i += 2) {
		struct thread *thread =
			usp_sampler_find_thread(sampler, ids->items[i], ids->items[i + 1]);
		if (thread)
			usp_polled_waits_look_again(&thread->waits, thread->times.runs,
						    &sampler->inspector);
	}
	ids->count = 0;
}

void usp_sampler_tick_for_wall(struct ptrace_source *sampler, uint64_t now_ns)
{
	sampler->tick = usp_ticker_take(&sampler->ticker, now_ns);
	if (now_ns < sampler->next_round_ns) {
		tick_for_waits(sampler);
	} else {
		usp_sampler_tick(sampler);
		sampler->next_round_ns =
			now_ns +
			USP_MIN(USP_MAX(tick_ns_of(sampler), MIN_ROUND_GAP_NS), MAX_ROUND_GAP_NS);
	}
	uint64_t end_ns = usp_now_ns();
	look_again(sampler);
	usp_ticker_advance(&sampler->ticker, now_ns, end_ns);
}
