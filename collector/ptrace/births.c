#include "births.h"

#include "base/clock.h"

// For where /proc/loadavg is made up, as in some containers.
#define SEARCH_PERIOD_NS USP_SECOND
enum {
	MAX_PIDS_TO_TRY = 256,
	SEARCH_REST_FACTOR = 100,
	// So many of the newest may not show in /proc yet, and are tried again after a search.
	UNSETTLED_PIDS = 16,
};

static long newest_pid(void)
{
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer text = { 0 };
	const char *last =
		usp_proc_read(&text, "/proc/loadavg") ? strrchr((char *)text.data, ' ') : NULL;
	return last ? strtol(last, NULL, 10) : 0;
}

static bool is_ours(pid_t pid, const struct usp_map *known, const struct usp_ids *found)
{
	usp_vector_each (other, found)
		if (*other == pid)
			return true;
	return usp_map_find(known, pid);
}

static void consider(const struct usp_births *births, pid_t pid, const struct usp_map *known,
		     struct usp_ids *found)
{
	long leader, parent;
	if (pid != getpid() && !usp_map_find(known, pid) && usp_proc_status(pid, "PPid", &parent) &&
	    ((parent && parent == births->adopter) || is_ours((pid_t)parent, known, found)) &&
	    usp_proc_status(pid, "Tgid", &leader) && leader == pid)
		*usp_vector_add(found) = pid;
}

bool usp_births_search(struct usp_births *births, const struct usp_map *known, struct usp_ids *pids)
{
	uint64_t start_ns = usp_now_ns();
	births->last_pid = newest_pid();
	births->earlier_pid = USP_MAX(births->last_pid - UNSETTLED_PIDS, 0);
	USP_CLEANUP(usp_ids_deinit) struct usp_ids all = { 0 };
	usp_proc_all(&all);
	usp_vector_each (pid, &all)
		consider(births, *pid, known, pids);
	uint64_t end_ns = usp_now_ns();
	births->next_search_ns =
		end_ns + USP_MAX(SEARCH_PERIOD_NS, (end_ns - start_ns) * SEARCH_REST_FACTOR);
	return newest_pid() == births->last_pid;
}

void usp_births_find(struct usp_births *births, const struct usp_map *known, struct usp_ids *pids)
{
	// A pid is counted a moment before it shows in /proc, so each gets two tries.
	long first = births->earlier_pid + 1, last = newest_pid();
	if (usp_now_ns() >= births->next_search_ns || last + 1 < first ||
	    last - first >= MAX_PIDS_TO_TRY) {
		usp_births_search(births, known, pids);
		return;
	}
	births->earlier_pid = births->last_pid;
	births->last_pid = last;
	for (long pid = first; pid <= last; pid++)
		consider(births, (pid_t)pid, known, pids);
}
