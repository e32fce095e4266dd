// Opens events on the target's threads, or on whole CPUs.
#include "base/clock.h"
#include "base/map.h"
#include "events_private.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/resource.h>

enum {
	MAX_ATTACH_ROUNDS = 8,
	// For modules, outputs and each reader's io_uring.
	SPARE_DESCRIPTORS = 64,
	// To open more would keep the tracker from its work for seconds.
	MAX_NEXT_EVENTS = 64 << 10,
};

void usp_close_all(struct usp_ids *fds)
{
	usp_vector_each (fd, fds)
		close(*fd);
	usp_ids_deinit(fds);
	*fds = (struct usp_ids){ 0 };
}

uint64_t usp_perf_events_spare_descriptors(const struct usp_perf_events *events,
					   size_t thread_count)
{
	struct rlimit limit;
	size_t has_probes = events->probes_per_cpu != 0;
	uint64_t needed =
		((2 + has_probes) * thread_count + events->lane_count + 2 + 3 * has_probes) *
			events->cpu_count +
		SPARE_DESCRIPTORS;
	if (getrlimit(RLIMIT_NOFILE, &limit) != 0)
		return UINT32_MAX;
	return needed <= limit.rlim_cur ? limit.rlim_cur - needed + 1 : 0;
}

static int open_into(const struct perf_event_attr *attr, pid_t tid, unsigned long flags, int cpu,
		     struct usp_lane *lane)
{
	int fd = usp_perf_open(attr, tid, cpu, flags);
	if (fd < 0)
		return errno;
	*usp_vector_add(&lane->fds) = fd;
	// Only now, or its first records would have no ring to go to.
	bool starts_now = attr->config == PERF_COUNT_SW_DUMMY && attr->type == PERF_TYPE_SOFTWARE &&
			  !attr->enable_on_exec;
	if (ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, lane->ring.fd) != 0 ||
	    (starts_now && ioctl(fd, PERF_EVENT_IOC_ENABLE, 0) != 0))
		return errno;
	return 0;
}

// `tid` is a thread, -1 for all, or a cgroup's descriptor. Returns 0 or an errno.
static int open_on_each_cpu(struct usp_perf_events *events, pid_t tid, unsigned long flags)
{
	int code = 0;
	for (size_t i = 0; !code && i < events->cpu_count; i++) {
		struct usp_cpu_rings *rings = &events->cpus[i];
		struct usp_lane *next =
			&rings->samples[rings->sideband.fds.count % events->lane_count];
		code = open_into(&events->sideband_attr, tid, flags, rings->cpu, &rings->sideband);
		if (!code)
			code = open_into(&events->sample_attr, tid, flags, rings->cpu, next);
		if (!code)
			ioctl(next->fds.items[next->fds.count - 1], PERF_EVENT_IOC_ID,
			      &events->last_id);
		if (!code && events->probes_per_cpu)
			code = open_into(&events->doorbell_attr, tid, flags, rings->cpu,
					 &rings->doorbell);
	}
	return code;
}

// Opens events on each thread of the process that is not in `seen` yet.
static int attach_threads(struct usp_perf_events *events, pid_t pid, struct usp_map *seen)
{
	USP_CLEANUP(usp_ids_deinit) struct usp_ids tids = { 0 };
	usp_proc_threads(pid, &tids);
	if (!usp_perf_events_spare_descriptors(events, USP_MAX(tids.count, seen->count + 1)))
		return EMFILE;
	usp_vector_each (tid, &tids) {
		if (usp_map_find(seen, *tid))
			continue;
		usp_map_put(seen, *tid);
		struct usp_proc_stat stat;
		int code = open_on_each_cpu(events, *tid, 0);
		// A thread may end meanwhile, and a leader may have ended long ago.
		if (code && code != ESRCH && usp_proc_stat(pid, *tid, &stat) &&
		    !usp_proc_is_dead(&stat))
			return code;
		if (code == EMFILE || code == ENFILE)
			return code;
	}
	return 0;
}

static struct usp_error *explain_attach(int code, pid_t pid, const struct usp_perf_events *events)
{
	if (code == EMFILE || code == ENFILE)
		return usp_error_os(code,
				    "perf events need %zu descriptors for each thread (raise "
				    "'ulimit -Hn')",
				    2 * events->cpu_count);
	if (code == EACCES || code == EPERM)
		return usp_error_format("not allowed to profile process %d: it is another user's, "
					"or not dumpable; 'unspool doctor -p %d' tells more",
					pid, pid);
	return usp_error_os(code, "cannot open perf events on process %d", pid);
}

// Whatever is born before its creator has events inherits none, so look again until nothing is new.
static struct usp_error *attach_tree(struct usp_perf_events *events, pid_t root,
				     struct usp_ids *pids)
{
	USP_CLEANUP(usp_map_deinit) struct usp_map seen = { 0 };
	for (int round = 0; round < MAX_ATTACH_ROUNDS; round++) {
		size_t before = seen.count;
		pids->count = 0;
		usp_proc_tree(root, pids);
		usp_vector_each (pid, pids) {
			int code = attach_threads(events, *pid, &seen);
			if (code && (*pid == root || (code != EACCES && code != EPERM)))
				return explain_attach(code, *pid, events);
			if (code)
				usp_notice(
					"not allowed to profile process %d, a child of the target; "
					"it is left out",
					*pid);
		}
		if (seen.count == before)
			break;
		events->may_double |= round > 0;
	}
	return NULL;
}

static struct usp_error *attach_cpus(struct usp_perf_events *events, const char *cgroup_path)
{
	USP_CLEANUP(usp_closep) int cgroup = -1;
	if (cgroup_path && (cgroup = open(cgroup_path, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0)
		return usp_error_os(errno, "cannot open the cgroup %s", cgroup_path);
	int code = open_on_each_cpu(events, cgroup, cgroup_path ? PERF_FLAG_PID_CGROUP : 0);
	if (code == EACCES || code == EPERM)
		return usp_error_format(
			"%s needs root, CAP_PERFMON or kernel.perf_event_paranoid=0; "
			"without them, use -p PID or a command",
			cgroup_path ? "--cgroup" : "-a");
	if (code && cgroup_path)
		return usp_error_os(code,
				    "cannot profile %s, which must be a cgroup with the "
				    "perf_event controller",
				    cgroup_path);
	return code ? usp_error_os(code, "cannot open perf events on all CPUs") : NULL;
}

struct usp_error *usp_perf_events_attach(struct usp_perf_events *events,
					 const struct usp_session_options *options,
					 struct usp_ids *pids)
{
	if (!options->pid)
		return attach_cpus(events, options->cgroup_path);
	events->sample_attr.inherit = events->sideband_attr.inherit =
		events->doorbell_attr.inherit = 1;
	if (options->target == USP_TARGET_PROCESS)
		return attach_tree(events, options->pid, pids);
	events->sample_attr.enable_on_exec = events->sideband_attr.enable_on_exec =
		events->doorbell_attr.enable_on_exec = 1;
	int code = open_on_each_cpu(events, options->pid, 0);
	return code ? explain_attach(code, options->pid, events) : NULL;
}

static void tell_sampling_events(const struct usp_perf_events *events, unsigned long request)
{
	for (size_t i = 0; i < events->cpu_count; i++)
		for (size_t lane = 0; lane < events->lane_count; lane++)
			usp_vector_each (fd, &events->cpus[i].samples[lane].fds)
				ioctl(*fd, request, 0);
}

void usp_perf_events_enable(struct usp_perf_events *events)
{
	if (!events->sample_attr.enable_on_exec)
		tell_sampling_events(events, PERF_EVENT_IOC_ENABLE);
}

void usp_perf_events_disable(struct usp_perf_events *events)
{
	tell_sampling_events(events, PERF_EVENT_IOC_DISABLE);
}

static int open_next_on_each_cpu(struct usp_perf_events *events, pid_t tid, unsigned long flags,
				 size_t lane)
{
	for (size_t i = 0; i < events->cpu_count; i++) {
		struct usp_lane *samples = &events->cpus[i].samples[lane % events->lane_count];
		const int fd = usp_perf_open(&events->next_attr, tid, events->cpus[i].cpu, flags);
		if (fd < 0)
			return errno;
		*usp_vector_add(&samples->next_fds) = fd;
		if (ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, samples->ring.fd) != 0 ||
		    ioctl(fd, PERF_EVENT_IOC_ID, &events->next_last_id) != 0)
			return errno;
	}
	return 0;
}

static bool has_room_for_next(const struct usp_perf_events *events, size_t thread_count)
{
	const size_t count = thread_count * events->cpu_count;
	// Modules need their half of what is left.
	return count <= MAX_NEXT_EVENTS &&
	       2 * count <
		       usp_perf_events_spare_descriptors(events, events->cpus->sideband.fds.count);
}

static bool open_next_on_threads(struct usp_perf_events *events, usp_thread_lister *list_threads,
				 void *context)
{
	USP_CLEANUP(usp_map_deinit) struct usp_map seen = { 0 };
	USP_CLEANUP(usp_ids_deinit) struct usp_ids tids = { 0 };
	for (int round = 0; round < MAX_ATTACH_ROUNDS; round++) {
		const size_t before = seen.count;
		tids.count = 0;
		list_threads(context, &tids);
		if (!has_room_for_next(events, USP_MAX(tids.count, seen.count)))
			return false;
		usp_vector_each (tid, &tids) {
			struct usp_proc_stat stat;
			if (usp_map_put(&seen, *tid)->number++)
				continue;
			// One that has since become undumpable would lose its samples.
			const int code = open_next_on_each_cpu(events, *tid, 0, seen.count);
			if (code && code != ESRCH && usp_proc_stat(*tid, *tid, &stat) &&
			    !usp_proc_is_dead(&stat))
				return false;
		}
		if (seen.count == before)
			break;
		events->next_may_double |= round > 0;
	}
	return true;
}

static bool open_next_on_cpus(struct usp_perf_events *events, const char *cgroup_path)
{
	USP_CLEANUP(usp_closep) int cgroup = -1;
	if (cgroup_path && (cgroup = open(cgroup_path, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0)
		return false;
	return open_next_on_each_cpu(events, cgroup, cgroup_path ? PERF_FLAG_PID_CGROUP : 0, 0) ==
	       0;
}

bool usp_perf_events_open_next(struct usp_perf_events *events,
			       const struct usp_session_options *options, uint64_t period_ns,
			       usp_thread_lister *list_threads, void *context)
{
	events->next_attr = events->sample_attr;
	events->next_last_id = events->last_id;
	events->next_attr.sample_period = period_ns;
	events->next_attr.enable_on_exec = events->next_may_double = false;
	if (options->pid ? open_next_on_threads(events, list_threads, context)
			 : open_next_on_cpus(events, options->cgroup_path))
		return true;
	for (size_t i = 0; i < events->cpu_count; i++)
		for (size_t lane = 0; lane < events->lane_count; lane++)
			usp_close_all(&events->cpus[i].samples[lane].next_fds);
	return false;
}

void usp_perf_events_take_next(struct usp_perf_events *events)
{
	for (size_t i = 0; i < events->cpu_count; i++) {
		for (size_t lane = 0; lane < events->lane_count; lane++) {
			struct usp_lane *samples = &events->cpus[i].samples[lane];
			// In this order no context switch goes unreported.
			usp_vector_each (fd, &samples->next_fds)
				ioctl(*fd, PERF_EVENT_IOC_ENABLE, 0);
			usp_close_all(&samples->fds);
			samples->fds = samples->next_fds;
			samples->next_fds = (struct usp_ids){ 0 };
		}
	}
	events->sample_attr = events->next_attr;
	events->may_double = events->next_may_double;
	events->since_ns = usp_now_ns();
	events->last_id = events->next_last_id;
}
