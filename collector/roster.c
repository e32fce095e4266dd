#include "roster.h"

#include "base/clock.h"

// A task runs on in the kernel after its exit record, and a system-wide event samples it there.
#define LINGER_NS (500 * USP_MS)

enum { MAX_LOOK_BACK = 256 };

void usp_roster_init(struct usp_roster *roster)
{
	*roster = (struct usp_roster){ 0 };
	pthread_mutex_init(&roster->lock, NULL);
}

static void process_destroy(struct usp_process *process)
{
	usp_plan_unref(process->latest);
	usp_plan_unref(process->trailing);
	free(process);
}

void usp_roster_deinit(struct usp_roster *roster)
{
	usp_roster_advance(roster, UINT64_MAX);
	usp_map_each (entry, &roster->processes)
		process_destroy(entry->pointer);
	usp_map_each (entry, &roster->threads)
		free(entry->pointer);
	usp_map_deinit(&roster->processes);
	usp_map_deinit(&roster->threads);
	free(roster->updates.changes.items);
	free(roster->ends.changes.items);
	pthread_mutex_destroy(&roster->lock);
}

static void end_image(const struct usp_plan *plan)
{
	if (plan->jit_names)
		usp_perf_map_finish(plan->jit_names->map);
}

struct usp_process *usp_roster_publish(struct usp_roster *roster, struct usp_plan *plan,
				       uint64_t time_ns)
{
	pid_t pid = plan->image->remote.pid;
	pthread_mutex_lock(&roster->lock);
	struct usp_map_entry *entry = usp_map_put(&roster->processes, pid);
	if (!entry->pointer)
		entry->pointer = usp_zalloc(1, sizeof(struct usp_process));
	struct usp_process *process = entry->pointer;
	struct usp_plan *old = process->latest;
	process->latest = plan;
	pthread_mutex_unlock(&roster->lock);

	if (old && old->image != plan->image) {
		end_image(old);
		process->start_ticks = process->stack_addr = process->pruned_count = 0;
	}
	if (old)
		old->superseded = true;
	usp_plan_unref(old);
	process->mappings_hash = 0;
	*usp_vector_add(&roster->updates.changes) = (struct usp_roster_change){
		.time_ns = time_ns, .pid = pid, .plan = usp_plan_ref(plan)
	};
	return process;
}

void usp_roster_extend(struct usp_roster *roster, struct usp_plan *plan, uint64_t time_ns)
{
	struct usp_roster_queue *updates = &roster->updates;
	pid_t pid = plan->image->remote.pid;
	usp_roster_publish(roster, plan, time_ns);
	size_t last = updates->changes.count - 1;
	for (size_t i = last; i-- > updates->done && last - i <= MAX_LOOK_BACK;) {
		struct usp_roster_change *change = &updates->changes.items[i];
		if (change->pid != pid || !change->plan)
			continue;
		usp_plan_unref(change->plan);
		change->plan = updates->changes.items[--updates->changes.count].plan;
		return;
	}
}

void usp_roster_name_thread(struct usp_roster *roster, pid_t pid, pid_t tid, const char *name,
			    uint64_t time_ns)
{
	struct usp_roster_change change = { .time_ns = time_ns, .pid = pid, .tid = tid };
	snprintf(change.name, sizeof(change.name), "%s", name);
	struct usp_thread *thread = usp_map_pointer(&roster->threads, tid);
	if (!thread) {
		thread = usp_zalloc(1, sizeof(*thread));
		memcpy(thread->trailing_name, change.name, USP_COMM_SIZE);
		usp_map_put(&roster->threads, tid)->pointer = thread;
	}
	if (thread->pid != pid)
		usp_roster_end_thread(roster, tid, time_ns);
	if (thread->alive && strcmp(thread->latest_name, change.name) == 0)
		return;
	struct usp_process *process = usp_map_pointer(&roster->processes, pid);
	process->thread_count += !thread->alive;
	thread->alive = true;
	thread->pid = pid;
	memcpy(thread->latest_name, change.name, USP_COMM_SIZE);
	*usp_vector_add(&roster->updates.changes) = change;
}

void usp_roster_end_thread(struct usp_roster *roster, pid_t tid, uint64_t time_ns)
{
	struct usp_thread *thread = usp_map_pointer(&roster->threads, tid);
	if (!thread || !thread->alive)
		return;
	thread->alive = false;
	struct usp_process *process = usp_map_pointer(&roster->processes, thread->pid);
	process->thread_count--;
	*usp_vector_add(&roster->ends.changes) = (struct usp_roster_change){
		.time_ns = time_ns + USP_MIN(LINGER_NS, UINT64_MAX - time_ns),
		.pid = thread->pid,
		.tid = tid,
		.plan = process->thread_count ? NULL : usp_plan_ref(process->latest),
	};
}

void usp_roster_end_threads(struct usp_roster *roster, pid_t pid, const struct usp_map *spared,
			    uint64_t time_ns)
{
	const struct usp_process *process = usp_map_pointer(&roster->processes, pid);
	if (!process)
		return;
	// The usual cases, an exec and a rescan that finds nothing new, need no search.
	if (!spared)
		usp_roster_end_thread(roster, pid, time_ns);
	if (process->thread_count == (spared ? spared->count : 0))
		return;
	usp_map_each (entry, &roster->threads) {
		const struct usp_thread *thread = entry->pointer;
		if (thread->pid == pid && !(spared && usp_map_find(spared, entry->key)))
			usp_roster_end_thread(roster, (pid_t)entry->key, time_ns);
	}
}

static const struct usp_roster_change *next_due(struct usp_roster_queue *queue, uint64_t time_ns)
{
	size_t left = queue->changes.count - queue->done;
	if (left && queue->changes.items[queue->done].time_ns <= time_ns)
		return &queue->changes.items[queue->done++];
	if (queue->done > left) {
		memmove(queue->changes.items, queue->changes.items + queue->done,
			left * sizeof(*queue->changes.items));
		queue->changes.count = left;
		queue->done = 0;
	}
	return NULL;
}

static void apply_update(struct usp_roster *roster, const struct usp_roster_change *change)
{
	struct usp_process *process = usp_map_pointer(&roster->processes, change->pid);
	struct usp_thread *thread = usp_map_pointer(&roster->threads, change->tid);
	if (change->plan && process) {
		usp_plan_unref(process->trailing);
		process->trailing = usp_plan_ref(change->plan);
	} else if (!change->plan && thread) {
		memcpy(thread->trailing_name, change->name, USP_COMM_SIZE);
	}
}

// The ids may have been taken by others since.
static void apply_end(struct usp_roster *roster, const struct usp_roster_change *change)
{
	struct usp_thread *thread = usp_map_pointer(&roster->threads, change->tid);
	if (thread && !thread->alive) {
		usp_map_remove(&roster->threads, change->tid);
		free(thread);
	}
	struct usp_process *process = usp_map_pointer(&roster->processes, change->pid);
	if (!process || process->thread_count || !change->plan ||
	    process->latest->image != change->plan->image)
		return;
	pthread_mutex_lock(&roster->lock);
	usp_map_remove(&roster->processes, change->pid);
	pthread_mutex_unlock(&roster->lock);
	process->latest->superseded = true;
	end_image(process->latest);
	process_destroy(process);
}

void usp_roster_advance(struct usp_roster *roster, uint64_t time_ns)
{
	const struct usp_roster_change *change;
	while ((change = next_due(&roster->updates, time_ns))) {
		apply_update(roster, change);
		usp_plan_unref(change->plan);
	}
	while ((change = next_due(&roster->ends, time_ns))) {
		apply_end(roster, change);
		usp_plan_unref(change->plan);
	}
}
