#include "tracker.h"

#include "base/clock.h"
#include "base/hash.h"
#include "roster.h"

#include <errno.h>

#define UNKNOWN_NAME "[unknown]"
#define MIN_PREPARE_REST_NS (2 * USP_MS)

enum {
	// Unwind tables are loaded as soon as their file is mapped, so that the very first hold can
	// use them, until they add up to this. Later ones wait for a worker to need them.
	EAGER_TABLE_BYTES = 12 << 20,
	PREPARE_BUDGET = 1 << 16,
	PREPARE_REST_FACTOR = 10,
};

struct prepare_request {
	struct usp_plan *plan;
	pid_t tid;
};

struct usp_tracker {
	bool offline;
	struct usp_module_cache *modules;
	struct usp_roster roster;
	uint64_t eager_table_bytes;
	USP_VECTOR(struct prepare_request) requests; // Under the roster's lock.
	struct usp_live live;
};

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
	usp_roster_deinit(&tracker->roster);
	usp_module_cache_destroy(tracker->modules);
	free(tracker);
}

static struct usp_process *find_process(const struct usp_tracker *tracker, pid_t pid)
{
	return usp_map_pointer(&tracker->roster.processes, pid);
}

static struct usp_process *start_image(struct usp_tracker *tracker, pid_t pid, const char *comm,
				       uint64_t time_ns)
{
	const struct usp_process *old = find_process(tracker, pid);
	USP_CLEANUP(usp_freep) char *cgroup = tracker->offline ? NULL : usp_proc_cgroup(pid);
	// A short process may be gone already; it most likely stayed where it was born.
	struct usp_plan *plan =
		usp_plan_create(pid, comm, cgroup || !old ? cgroup : old->latest->image->cgroup);
	usp_roster_end_threads(&tracker->roster, pid, NULL, time_ns);
	return usp_roster_publish(&tracker->roster, plan, time_ns);
}

// For a process whose start was not seen.
static struct usp_process *need_process(struct usp_tracker *tracker, pid_t pid, uint64_t time_ns)
{
	struct usp_process *process = find_process(tracker, pid);
	if (process || (!tracker->offline && usp_tracker_scan(tracker, pid, time_ns)))
		return find_process(tracker, pid);
	process = start_image(tracker, pid, UNKNOWN_NAME, time_ns);
	usp_roster_name_thread(&tracker->roster, pid, pid, UNKNOWN_NAME, time_ns);
	if (!tracker->offline)
		usp_roster_end_thread(&tracker->roster, pid, time_ns);
	return process;
}

void usp_tracker_expect(struct usp_tracker *tracker, pid_t pid)
{
	start_image(tracker, pid, UNKNOWN_NAME, 0);
	usp_roster_name_thread(&tracker->roster, pid, pid, UNKNOWN_NAME, 0);
}

static void adopt(struct usp_tracker *tracker, struct usp_plan *plan,
		  const struct usp_mapping *mapping)
{
	struct usp_module *module = mapping->module;
	uint64_t elf_vaddr, size;
	usp_plan_adopt(plan, mapping, tracker->offline);
	if (tracker->offline || !module || usp_module_slot(module, USP_MODULE_SLOT_UNWIND) ||
	    !(usp_module_section(module, ".gopclntab", &elf_vaddr, &size) ||
	      usp_module_section(module, ".eh_frame", &elf_vaddr, &size)) ||
	    size > EAGER_TABLE_BYTES - tracker->eager_table_bytes)
		return;
	tracker->eager_table_bytes += size;
	usp_unwind_load(module);
}

static void apply_mmap(struct usp_tracker *tracker, const struct usp_record *record)
{
	const struct usp_process *process = need_process(tracker, record->pid, record->time_ns);
	struct usp_mapping_report report = record->mmap.report;
	report.time_ns = tracker->offline ? 0 : record->time_ns;
	struct usp_mapping mapping = usp_module_cache_resolve(tracker->modules, &report);
	struct usp_space *space = usp_space_with(process->latest->space, &mapping);
	if (!space)
		return;
	struct usp_plan *plan = usp_plan_successor(process->latest, space);
	adopt(tracker, plan, &mapping);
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
	bool was_known = find_process(tracker, record->pid);
	struct usp_process *process =
		start_image(tracker, record->pid, record->comm, record->time_ns);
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
		usp_roster_publish(roster,
				   usp_plan_fork(parent, record->pid, name, tracker->offline),
				   record->time_ns);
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

// Whether every file that `old` maps is still in its place.
static bool only_grew(const struct usp_space *old, const struct usp_space *space)
{
	for (size_t i = 0; i < old->count; i++) {
		const struct usp_mapping *was = &old->mappings[i];
		const struct usp_mapping *is = usp_space_find(space, was->start);
		if (was->module && (!is || is->module != was->module || is->bias != was->bias))
			return false;
	}
	return true;
}

static void publish_mappings(struct usp_tracker *tracker, const struct usp_process *process,
			     const struct usp_mapping_report *reports, size_t count,
			     uint64_t time_ns)
{
	struct usp_space *space = usp_space_create();
	for (size_t i = 0; i < count; i++) {
		struct usp_mapping mapping =
			usp_module_cache_resolve(tracker->modules, &reports[i]);
		struct usp_space *next = usp_space_with(space, &mapping);
		if (next) {
			usp_space_unref(space);
			space = next;
		}
	}
	struct usp_plan *plan = usp_plan_successor(process->latest, space);
	for (size_t i = 0; i < space->count; i++)
		adopt(tracker, plan, &space->mappings[i]);
	usp_roster_publish(&tracker->roster, plan, time_ns);
}

bool usp_tracker_scan_mappings(struct usp_tracker *tracker, pid_t pid, pid_t tid, uint64_t time_ns)
{
	struct usp_proc_stat stat;
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer text = { 0 };
	// Only the leader's start time is the process's; only a living thread shows its stack.
	struct usp_proc_stat leader;
	if (!usp_proc_stat(pid, pid, &leader) || !usp_proc_stat(pid, tid, &stat))
		return false;
	if (!usp_proc_read(&text, "/proc/%d/task/%d/maps", pid, tid) && errno == EACCES)
		usp_notice("cannot read the mappings of %s: its stacks have no names; "
			   "'unspool doctor -p PID' tells why",
			   leader.comm);

	struct usp_process *process = find_process(tracker, pid);
	if (!process || (process->start_ticks && (process->start_ticks != leader.start_ticks ||
						  process->stack_addr != stat.stack_addr)))
		process = start_image(tracker, pid, leader.comm, time_ns);

	USP_VECTOR(struct usp_mapping_report) reports = { 0 };
	struct usp_mapping_report report = { .pid = pid, .tid = tid };
	uint64_t hash = 1;
	for (char *rest = (char *)usp_buffer_text(&text); usp_proc_next_mapping(&rest, &report);) {
		// The kernel's legacy page is no code of the process's.
		if (strcmp(report.path, "[vsyscall]") == 0)
			continue;
		*usp_vector_add(&reports) = report;
		const uint64_t facts[] = {
			hash,	      report.start,
			report.end,   report.file_off,
			report.inode, usp_hash_bytes(report.path, strlen(report.path))
		};
		hash = usp_hash_bytes(facts, sizeof(facts));
	}
	if (hash != process->mappings_hash)
		publish_mappings(tracker, process, reports.items, reports.count, time_ns);
	free(reports.items);
	usp_tracker_note_thread(tracker, pid, tid, stat.comm, time_ns);
	process->start_ticks = leader.start_ticks;
	process->stack_addr = stat.stack_addr;
	process->mappings_hash = hash;
	return true;
}

static void prepare(struct usp_tracker *tracker, const struct usp_plan *plan, pid_t tid,
		    struct usp_interp *interp)
{
	uint64_t start_ns = usp_clock_ns(CLOCK_THREAD_CPUTIME_ID);
	interp->wants_prepare = false;
	if (!interp->runtime->prepare)
		return;
	usp_live_init(&tracker->live, &plan->image->remote, tid, PREPARE_BUDGET);
	interp->runtime->prepare(interp->state, plan->space, &tracker->live.memory);
	uint64_t rest_ns = (usp_clock_ns(CLOCK_THREAD_CPUTIME_ID) - start_ns) * PREPARE_REST_FACTOR;
	interp->next_prepare_ns = usp_now_ns() + USP_MAX(rest_ns, MIN_PREPARE_REST_NS);
}

bool usp_tracker_scan(struct usp_tracker *tracker, pid_t pid, uint64_t time_ns)
{
	USP_CLEANUP(usp_ids_deinit) struct usp_ids tids = { 0 };
	USP_CLEANUP(usp_map_deinit) struct usp_map living = { 0 };
	struct usp_proc_stat stat;
	pid_t witness = 0;
	usp_proc_threads(pid, &tids);
	usp_vector_each (tid, &tids) {
		if (!usp_proc_stat(pid, *tid, &stat) || usp_proc_is_dead(&stat))
			continue;
		if (!witness && !usp_tracker_scan_mappings(tracker, pid, *tid, time_ns))
			continue;
		witness = witness ? witness : *tid;
		usp_tracker_note_thread(tracker, pid, *tid, stat.comm, time_ns);
		usp_map_put(&living, *tid);
	}
	usp_roster_end_threads(&tracker->roster, pid, &living, time_ns);
	if (!witness)
		return false;
	const struct usp_plan *plan = find_process(tracker, pid)->latest;
	for (size_t i = 0; i < plan->interps.count; i++)
		if (!plan->interps.items[i]->next_prepare_ns)
			prepare(tracker, plan, witness, plan->interps.items[i]);
	return true;
}

void usp_tracker_list(const struct usp_tracker *tracker, struct usp_ids *pids)
{
	usp_map_each (entry, &tracker->roster.processes)
		if (((const struct usp_process *)entry->pointer)->thread_count)
			*usp_vector_add(pids) = (pid_t)entry->key;
}

void usp_tracker_recover(struct usp_tracker *tracker, uint64_t since_ns)
{
	USP_CLEANUP(usp_ids_deinit) struct usp_ids pids = { 0 };
	// Those that have just ended too: an exit may have got through where an exec did not.
	usp_map_each (entry, &tracker->roster.processes)
		*usp_vector_add(&pids) = (pid_t)entry->key;
	usp_vector_each (pid, &pids) {
		struct usp_process *process = find_process(tracker, *pid);
		struct usp_plan *old = usp_plan_ref(process->latest);
		uint64_t now_ns = usp_now_ns();
		if (!usp_tracker_scan(tracker, *pid, now_ns) ||
		    !only_grew(old->space, process->latest->space)) {
			if (process->unknown_until_ns < since_ns)
				process->unknown_from_ns = since_ns;
			process->unknown_until_ns = now_ns;
		}
		usp_plan_unref(old);
	}
}

void usp_tracker_advance(struct usp_tracker *tracker, uint64_t time_ns)
{
	usp_roster_advance(&tracker->roster, time_ns);
}

void usp_tracker_attribute(struct usp_tracker *tracker, struct usp_sample *sample)
{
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
	const struct usp_process *process = find_process(tracker, pid);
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
	const struct usp_process *process = find_process(tracker, pid);
	struct usp_plan *plan = process ? usp_plan_ref(process->latest) : NULL;
	pthread_mutex_unlock(&tracker->roster.lock);
	return plan;
}

void usp_tracker_request_prepare(struct usp_tracker *tracker, struct usp_plan *plan, pid_t tid)
{
	pthread_mutex_lock(&tracker->roster.lock);
	*usp_vector_add(&tracker->requests) = (struct prepare_request){ usp_plan_ref(plan), tid };
	pthread_mutex_unlock(&tracker->roster.lock);
}

// Returns when the request can be finished, or UINT64_MAX if it has been.
static uint64_t serve(struct usp_tracker *tracker, const struct prepare_request *request,
		      bool at_once)
{
	const struct usp_process *process = find_process(tracker, request->plan->image->remote.pid);
	if (!process || process->latest->image != request->plan->image)
		return UINT64_MAX;
	const struct usp_plan *plan = process->latest;
	uint64_t due_ns = UINT64_MAX;
	for (size_t i = 0; i < plan->interps.count; i++) {
		struct usp_interp *interp = plan->interps.items[i];
		if (!interp->wants_prepare)
			continue;
		if (at_once || interp->next_prepare_ns <= usp_now_ns())
			prepare(tracker, plan, request->tid, interp);
		else
			due_ns = USP_MIN(due_ns, interp->next_prepare_ns);
	}
	return due_ns;
}

uint64_t usp_tracker_prepare(struct usp_tracker *tracker, bool at_once)
{
	pthread_mutex_lock(&tracker->roster.lock);
	__typeof__(tracker->requests) requests = tracker->requests;
	memset(&tracker->requests, 0, sizeof(tracker->requests));
	pthread_mutex_unlock(&tracker->roster.lock);

	uint64_t next_ns = UINT64_MAX;
	usp_vector_each (request, &requests) {
		uint64_t due_ns = serve(tracker, request, at_once);
		if (due_ns != UINT64_MAX)
			usp_tracker_request_prepare(tracker, request->plan, request->tid);
		next_ns = USP_MIN(next_ns, due_ns);
		usp_plan_unref(request->plan);
	}
	free(requests.items);
	return next_ns;
}

void usp_tracker_trim(struct usp_tracker *tracker)
{
	usp_module_cache_trim(tracker->modules);
}
