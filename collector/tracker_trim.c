// Gives back what a long recording no longer needs.
#include "base/clock.h"
#include "tracker_private.h"

enum { MIN_MAPPINGS_TO_PRUNE = 64 };

// Only where they lie. It is empty if the process cannot be read.
static struct usp_space *read_ranges(pid_t pid)
{
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer text = { 0 };
	USP_CLEANUP(usp_ids_deinit) struct usp_ids tids = { 0 };
	struct usp_space *ranges = usp_space_create();
	struct usp_mapping_report report;
	// A leader that has exited shows no mappings.
	usp_proc_threads(pid, &tids);
	usp_vector_each (tid, &tids)
		if (usp_proc_read(&text, "/proc/%d/task/%d/maps", pid, *tid) && text.size)
			break;
	for (char *rest = (char *)usp_buffer_text(&text); usp_proc_next_mapping(&rest, &report);)
		usp_space_put(&ranges,
			      &(struct usp_mapping){ .start = report.start, .end = report.end });
	return ranges;
}

// No record tells of an munmap. This only takes away, so records that are still to come hold.
static void prune(struct usp_tracker *tracker, struct usp_process *process)
{
	const struct usp_plan *plan = process->latest;
	struct usp_space *ranges = read_ranges(plan->image->remote.pid);
	struct usp_space *space = usp_space_ref(plan->space);
	usp_space_each (mapping, plan->space) {
		const struct usp_mapping *range = usp_space_next(ranges, mapping->start);
		if (ranges->count && (!range || range->start >= mapping->end))
			usp_space_remove(&space, mapping->start, mapping->end);
	}
	usp_space_unref(ranges);
	process->pruned_count = space->count;
	if (space == plan->space)
		usp_space_unref(space);
	else
		usp_roster_publish(&tracker->roster, usp_plan_successor(plan, space), usp_now_ns());
}

void usp_tracker_trim(struct usp_tracker *tracker)
{
	USP_CLEANUP(usp_ids_deinit) struct usp_ids pids = { 0 };
	if (!tracker->offline)
		usp_tracker_list(tracker, &pids);
	usp_vector_each (pid, &pids) {
		struct usp_process *process = usp_tracker_process(tracker, *pid);
		if (process->latest->space->count >=
		    2 * process->pruned_count + MIN_MAPPINGS_TO_PRUNE)
			prune(tracker, process);
	}
	usp_module_cache_trim(tracker->modules);
}

bool usp_tracker_wants_trim(const struct usp_tracker *tracker)
{
	return usp_module_cache_has_grown(tracker->modules);
}

void usp_tracker_renew_codes(struct usp_tracker *tracker)
{
	USP_CLEANUP(usp_ids_deinit) struct usp_ids pids = { 0 };
	USP_CLEANUP(usp_map_deinit) struct usp_map successors = { 0 };
	if (!usp_code_tables_may_be_full())
		return;
	usp_tracker_list(tracker, &pids);
	usp_vector_each (pid, &pids) {
		const struct usp_plan *plan = usp_tracker_process(tracker, *pid)->latest;
		if (!usp_code_table_is_full(plan->image->codes))
			continue;
		// Forks that shared a table share the next one too.
		struct usp_map_entry *next =
			usp_map_put(&successors, (uintptr_t)plan->image->codes);
		if (!next->pointer)
			next->pointer = usp_code_table_create();
		usp_roster_publish(&tracker->roster, usp_plan_renew(plan, next->pointer),
				   usp_now_ns());
	}
	usp_map_each (entry, &successors)
		usp_code_table_unref(entry->pointer);
}
