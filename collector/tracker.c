#include "target/cgroup.h"
#include "tracker_private.h"

#define UNKNOWN_NAME "[unknown]"

enum { MIN_MAPPINGS_TO_BATCH = 256, MAX_BACKLOG = 2048 };

struct usp_tracker *usp_tracker_create(const struct usp_module_search *search)
{
	struct usp_tracker *tracker = usp_zalloc(1, sizeof(*tracker));
	tracker->offline = search->offline;
	tracker->modules = usp_module_cache_create(search);
	usp_roster_init(&tracker->roster);
	return tracker;
}

void usp_tracker_destroy(struct usp_tracker *tracker)
{
	if (!tracker)
		return;
	usp_vector_each (request, &tracker->requests)
		usp_plan_unref(request->plan);
	free(tracker->requests.items);
	usp_space_unref(tracker->growth.space);
	free(tracker->growth.added.items);
	usp_roster_deinit(&tracker->roster);
	usp_module_cache_destroy(tracker->modules);
	free(tracker);
}

struct usp_process *usp_tracker_start_image(struct usp_tracker *tracker, pid_t pid,
					    const char *comm, uint64_t time_ns)
{
	const struct usp_process *old = usp_tracker_process(tracker, pid);
	USP_CLEANUP(usp_freep) char *cgroup = tracker->offline ? NULL : usp_cgroup_of(pid);
	// A short process may be gone already; it most likely stayed where it was born.
	struct usp_plan *plan =
		usp_plan_create(pid, comm, cgroup || !old ? cgroup : old->latest->image->cgroup);
	usp_roster_end_threads(&tracker->roster, pid, NULL, time_ns);
	return usp_roster_publish(&tracker->roster, plan, time_ns);
}

// For a process whose start was not seen.
static struct usp_process *need_process(struct usp_tracker *tracker, pid_t pid, uint64_t time_ns)
{
	struct usp_process *process = usp_tracker_process(tracker, pid);
	if (process || (!tracker->offline && usp_tracker_scan(tracker, pid, time_ns)))
		return usp_tracker_process(tracker, pid);
	process = usp_tracker_start_image(tracker, pid, UNKNOWN_NAME, time_ns);
	usp_roster_name_thread(&tracker->roster, pid, pid, UNKNOWN_NAME, time_ns);
	if (!tracker->offline)
		usp_roster_end_thread(&tracker->roster, pid, time_ns);
	return process;
}

void usp_tracker_expect(struct usp_tracker *tracker, pid_t pid)
{
	usp_tracker_start_image(tracker, pid, UNKNOWN_NAME, 0);
	usp_roster_name_thread(&tracker->roster, pid, pid, UNKNOWN_NAME, 0);
}

void usp_tracker_adopt(struct usp_tracker *tracker, struct usp_plan *plan,
		       const struct usp_mapping *mapping)
{
	usp_plan_adopt(plan, mapping, tracker->offline);
	if (!tracker->offline && mapping->module)
		usp_unwind_load_ahead(mapping->module);
}

void usp_tracker_settle(struct usp_tracker *tracker)
{
	struct usp_growth *growth = &tracker->growth;
	if (!growth->space)
		return;
	const struct usp_process *process = usp_tracker_process(tracker, growth->pid);
	if (process && growth->added.count) {
		struct usp_plan *plan =
			usp_plan_successor(process->latest, usp_space_ref(growth->space));
		usp_vector_each (mapping, &growth->added)
			usp_tracker_adopt(tracker, plan, mapping);
		usp_roster_extend(&tracker->roster, plan, growth->time_ns);
	}
	usp_space_unref(growth->space);
	growth->space = NULL;
	growth->added.count = 0;
}

// False if the mapping needs a plan of its own.
static bool grow(struct usp_growth *growth, const struct usp_plan *plan,
		 const struct usp_mapping *mapping, uint64_t time_ns)
{
	if (plan->space->count < MIN_MAPPINGS_TO_BATCH ||
	    !usp_space_has_room(growth->space ? growth->space : plan->space, mapping))
		return false;
	if (!growth->space) {
		growth->space = usp_space_ref(plan->space);
		growth->pid = plan->image->remote.pid;
		growth->time_ns = time_ns;
	}
	if (usp_space_put(&growth->space, mapping))
		*usp_vector_add(&growth->added) = *mapping;
	return true;
}

static void apply_mmap(struct usp_tracker *tracker, const struct usp_record *record)
{
	if (record->pid != tracker->growth.pid || !usp_tracker_process(tracker, record->pid))
		usp_tracker_settle(tracker);
	const struct usp_process *process = need_process(tracker, record->pid, record->time_ns);
	struct usp_mapping_report report = record->mmap.report;
	report.time_ns = tracker->offline ? 0 : record->time_ns;
	struct usp_mapping mapping = usp_module_cache_resolve(tracker->modules, &report);
	if (grow(&tracker->growth, process->latest, &mapping, record->time_ns))
		return;
	usp_tracker_settle(tracker);
	struct usp_space *space = usp_space_ref(process->latest->space);
	if (!usp_space_put(&space, &mapping)) {
		usp_space_unref(space);
		return;
	}
	struct usp_plan *plan = usp_plan_successor(process->latest, space);
	usp_tracker_adopt(tracker, plan, &mapping);
	usp_roster_publish(&tracker->roster, plan, record->time_ns);
}

void usp_tracker_note_thread(struct usp_tracker *tracker, pid_t pid, pid_t tid, const char *name,
			     uint64_t time_ns)
{
	const struct usp_plan *plan = need_process(tracker, pid, time_ns)->latest;
	usp_roster_name_thread(&tracker->roster, pid, tid, name, time_ns);
	if (tid != pid || strncmp(plan->comm, name, USP_COMM_SIZE - 1) == 0)
		return;
	struct usp_plan *renamed = usp_plan_successor(plan, usp_space_ref(plan->space));
	snprintf(renamed->comm, sizeof(renamed->comm), "%s", name);
	usp_roster_publish(&tracker->roster, renamed, time_ns);
}

void usp_tracker_note_exit(struct usp_tracker *tracker, pid_t tid, uint64_t time_ns)
{
	usp_roster_end_thread(&tracker->roster, tid, time_ns);
}

static void apply_exec(struct usp_tracker *tracker, const struct usp_record *record)
{
	bool was_known = usp_tracker_process(tracker, record->pid);
	struct usp_process *process =
		usp_tracker_start_image(tracker, record->pid, record->comm, record->time_ns);
	// Its earlier samples are of a program that can no longer be read.
	if (!was_known)
		process->unknown_until_ns = record->time_ns;
}

static void apply_fork(struct usp_tracker *tracker, const struct usp_record *record)
{
	struct usp_roster *roster = &tracker->roster;
	const struct usp_plan *parent =
		need_process(tracker, record->parent.pid, record->time_ns)->latest;
	const struct usp_thread *creator = usp_map_pointer(&roster->threads, record->parent.tid);
	char name[USP_COMM_SIZE];
	memcpy(name, creator ? creator->latest_name : parent->comm, sizeof(name));
	if (record->pid != record->parent.pid) {
		usp_roster_end_threads(roster, record->pid, NULL, record->time_ns);
		struct usp_plan *plan = usp_plan_fork(parent, record->pid, name, tracker->offline);
		plan->image->was_forked_by_thread = parent->image->was_forked_by_thread ||
						    record->parent.tid != record->parent.pid;
		usp_roster_publish(roster, plan, record->time_ns);
	}
	usp_roster_name_thread(roster, record->pid, record->tid, name, record->time_ns);
}

// The kernel takes a process's events away when an exec raises its privilege or hides its file.
static void explain_false_exit(const struct usp_tracker *tracker, const struct usp_record *record)
{
	struct usp_proc_stat stat;
	if (!tracker->offline && record->pid == record->tid &&
	    usp_proc_stat(record->pid, record->pid, &stat) && !usp_proc_is_dead(&stat) &&
	    !stat.stack_addr)
		usp_notice(
			"a process has started a program that is setuid or unreadable; the kernel "
			"allows no samples of that, or of its children");
}

void usp_tracker_apply(struct usp_tracker *tracker, const struct usp_record *record)
{
	if (record->type != PERF_RECORD_MMAP && record->type != PERF_RECORD_MMAP2)
		usp_tracker_settle(tracker);
	switch (record->type) {
	case PERF_RECORD_MMAP:
	case PERF_RECORD_MMAP2:
		if (record->mmap.executable)
			apply_mmap(tracker, record);
		break;
	case PERF_RECORD_COMM:
		if (record->misc & PERF_RECORD_MISC_COMM_EXEC)
			apply_exec(tracker, record);
		usp_tracker_note_thread(tracker, record->pid, record->tid, record->comm,
					record->time_ns);
		break;
	case PERF_RECORD_FORK:
		apply_fork(tracker, record);
		break;
	case PERF_RECORD_EXIT:
		explain_false_exit(tracker, record);
		usp_tracker_note_exit(tracker, record->tid, record->time_ns);
		break;
	default:
		break;
	}
}

void usp_tracker_list(const struct usp_tracker *tracker, struct usp_ids *pids)
{
	usp_map_each (entry, &tracker->roster.processes)
		if (((const struct usp_process *)entry->pointer)->thread_count)
			*usp_vector_add(pids) = (pid_t)entry->key;
}

void usp_tracker_list_threads(const struct usp_tracker *tracker, struct usp_ids *tids)
{
	usp_map_each (entry, &tracker->roster.threads)
		if (((const struct usp_thread *)entry->pointer)->alive)
			*usp_vector_add(tids) = (pid_t)entry->key;
}

void usp_tracker_advance(struct usp_tracker *tracker, uint64_t time_ns)
{
	usp_roster_advance(&tracker->roster, time_ns);
}

void usp_tracker_attribute(struct usp_tracker *tracker, struct usp_sample *sample)
{
	usp_tracker_settle(tracker);
	usp_tracker_advance(tracker, sample->time_ns);
	const struct usp_process *process = need_process(tracker, sample->pid, sample->time_ns);
	struct usp_plan *plan = process->trailing ? process->trailing : process->latest;
	if (sample->time_ns > process->unknown_from_ns &&
	    sample->time_ns < process->unknown_until_ns)
		sample->plan = usp_plan_successor(plan, usp_space_create());
	else
		sample->plan = usp_plan_ref(plan);
	const struct usp_thread *thread = usp_map_pointer(&tracker->roster.threads, sample->tid);
	memcpy(sample->thread_name, thread ? thread->trailing_name : plan->comm, USP_COMM_SIZE);
}

void usp_tracker_attribute_now(const struct usp_tracker *tracker, struct usp_sample *sample)
{
	const struct usp_thread *thread = usp_map_pointer(&tracker->roster.threads, sample->tid);
	sample->plan = usp_plan_ref(sample->capture_plan);
	memcpy(sample->thread_name, thread ? thread->latest_name : sample->plan->comm,
	       USP_COMM_SIZE);
}

struct usp_sample *usp_tracker_blank_sample(struct usp_tracker *tracker, pid_t pid, pid_t tid)
{
	const struct usp_process *process = usp_tracker_process(tracker, pid);
	if (!process)
		return NULL;
	struct usp_sample *sample = usp_sample_create(
		&(struct usp_sample){ .pid = pid, .tid = tid, .capture_plan = process->latest });
	usp_tracker_attribute_now(tracker, sample);
	return sample;
}

struct usp_plan *usp_tracker_latest(struct usp_tracker *tracker, pid_t pid)
{
	pthread_mutex_lock(&tracker->roster.lock);
	const struct usp_process *process = usp_tracker_process(tracker, pid);
	struct usp_plan *plan = process ? usp_plan_ref(process->latest) : NULL;
	pthread_mutex_unlock(&tracker->roster.lock);
	return plan;
}

bool usp_tracker_has_backlog(const struct usp_tracker *tracker)
{
	const struct usp_roster_queue *updates = &tracker->roster.updates;
	return updates->changes.count - updates->done > MAX_BACKLOG;
}
