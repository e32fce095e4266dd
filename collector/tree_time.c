#include "tree_time.h"

#include "base/clock.h"
#include "base/map.h"

static uint64_t time_of(pid_t pid)
{
	struct usp_proc_stat stat;
	clockid_t clock;
	if (!usp_proc_stat(pid, 0, &stat))
		return 0;
	// The clock does not go in steps of 10 ms.
	uint64_t own_ns = clock_getcpuclockid(pid, &clock) == 0 ? usp_clock_ns(clock) : 0;
	return USP_MAX(own_ns, stat.user_ns + stat.kernel_ns) + stat.children_user_ns +
	       stat.children_kernel_ns;
}

uint64_t usp_tree_time_ns(const struct usp_tracker *tracker, pid_t root, bool with_zombies)
{
	USP_CLEANUP(usp_ids_deinit) struct usp_ids pids = { 0 };
	USP_CLEANUP(usp_map_deinit) struct usp_map seen = { 0 };
	// The root comes first, so that a child that it reaps meanwhile does not count twice.
	if (with_zombies)
		usp_proc_tree(root, &pids);
	else
		*usp_vector_add(&pids) = root;
	usp_tracker_list(tracker, &pids);
	uint64_t sum_ns = 0;
	usp_vector_each (pid, &pids)
		if (!usp_map_put(&seen, *pid)->number++)
			sum_ns += time_of(*pid);
	return sum_ns;
}
