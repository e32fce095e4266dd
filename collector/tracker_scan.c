// Learns of processes from /proc, where no records tell of them.
#include "base/clock.h"
#include "base/hash.h"
#include "tracker_private.h"

#include <errno.h>

// Whether every file that `old` maps is still in its place.
static bool only_grew(const struct usp_space *old, const struct usp_space *space)
{
	usp_space_each (was, old) {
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
		usp_space_put(&space, &mapping);
	}
	struct usp_plan *plan = usp_plan_successor(process->latest, space);
	usp_space_each (mapping, space)
		usp_tracker_adopt(tracker, plan, mapping);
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

	struct usp_process *process = usp_tracker_process(tracker, pid);
	if (!process || (process->start_ticks && (process->start_ticks != leader.start_ticks ||
						  process->stack_addr != stat.stack_addr)))
		process = usp_tracker_start_image(tracker, pid, leader.comm, time_ns);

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
	const struct usp_plan *plan = usp_tracker_process(tracker, pid)->latest;
	for (size_t i = 0; i < plan->interps.count; i++)
		if (!plan->interps.items[i]->next_prepare_ns)
			usp_tracker_prepare_runtime(tracker, plan, witness, plan->interps.items[i]);
	return true;
}

void usp_tracker_recover(struct usp_tracker *tracker, uint64_t since_ns, struct usp_ids *ended)
{
	USP_CLEANUP(usp_ids_deinit) struct usp_ids pids = { 0 };
	USP_CLEANUP(usp_ids_deinit) struct usp_ids tids = { 0 };
	usp_tracker_list_threads(tracker, &tids);
	// Those that have just ended too: an exit may have got through where an exec did not.
	usp_map_each (entry, &tracker->roster.processes)
		*usp_vector_add(&pids) = (pid_t)entry->key;
	usp_vector_each (pid, &pids) {
		struct usp_process *process = usp_tracker_process(tracker, *pid);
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
	usp_vector_each (tid, &tids) {
		const struct usp_thread *thread = usp_map_pointer(&tracker->roster.threads, *tid);
		if (!thread->alive)
			*usp_vector_add(ended) = *tid;
	}
}
