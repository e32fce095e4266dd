#include "events.h"

#include "base/clock.h"
#include "base/feature.h"
#include "base/map.h"
#include "hold.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

// In a guest, a tick with its copy of the stack can take a quarter of this.
#define MIN_PROBE_NS (40 * USP_US)

enum {
	MAX_ATTACH_ROUNDS = 8,
	// For modules, outputs and each reader's io_uring.
	SPARE_DESCRIPTORS = 64,
	DESCRIPTORS_PER_PROBE = 4,
	MAX_PROBES_PER_CPU = 64,
	// A probe's timer repeats quickly while its reader is late. The hold reads the rest.
	MIN_PROBE_SLICE = 4 << 10,
	MAX_PROBE_SLICE = 8 << 10,
	PROBE_SLICES_PER_RING = 64,
};

const struct usp_event usp_events[] = {
	{ "cpu-clock", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CPU_CLOCK, true },
	{ "task-clock", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_TASK_CLOCK, true },
	{ "page-faults", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS, false },
	{ "minor-faults", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS_MIN, false },
	{ "major-faults", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS_MAJ, false },
	{ "cycles", PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES, false },
	{ "instructions", PERF_TYPE_HARDWARE, PERF_COUNT_HW_INSTRUCTIONS, false },
	{ "cache-misses", PERF_TYPE_HARDWARE, PERF_COUNT_HW_CACHE_MISSES, false },
	{ "branch-misses", PERF_TYPE_HARDWARE, PERF_COUNT_HW_BRANCH_MISSES, false },
	{ 0 },
};

static int open_event(const struct perf_event_attr *attr, pid_t tid, int cpu, unsigned long flags)
{
	if (usp_feature_disabled("perf_event_open")) {
		errno = ENOSYS;
		return -1;
	}
	return (int)syscall(SYS_perf_event_open, attr, tid, cpu, -1, flags | PERF_FLAG_FD_CLOEXEC);
}

static struct perf_event_attr dummy_attr(void)
{
	return (struct perf_event_attr){
		.size = sizeof(struct perf_event_attr),
		.type = PERF_TYPE_SOFTWARE,
		.config = PERF_COUNT_SW_DUMMY,
		.sample_type =
			PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID,
		.sample_id_all = 1,
		.use_clockid = 1,
		.clockid = CLOCK_MONOTONIC,
		.disabled = 1,
		.exclude_kernel = 1,
		.exclude_hv = 1,
	};
}

static struct perf_event_attr sample_attr(const struct usp_session_options *options)
{
	struct perf_event_attr attr = dummy_attr();
	attr.type = options->event->type;
	attr.config = options->event->config;
	attr.sample_type |= PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER | PERF_SAMPLE_CALLCHAIN;
	attr.sample_regs_user = usp_arch_host()->perf_reg_mask;
	attr.sample_stack_user = sizeof(uint64_t);
	attr.sample_period = options->profile.period;
	if (!options->event->is_clock) {
		attr.freq = 1;
		attr.sample_freq = options->rate_hz;
		attr.sample_type |= PERF_SAMPLE_PERIOD;
	}
	attr.exclude_kernel = 0;
	attr.exclude_callchain_user = 1;
	attr.exclude_idle = !options->pid && options->event->type == PERF_TYPE_SOFTWARE;
	attr.context_switch = options->hold != USP_HOLD_NONE || options->event->is_clock;
	// Without a hold, a reader wakes when its ring is half full.
	attr.wakeup_events = options->hold != USP_HOLD_NONE;
	return attr;
}

static struct perf_event_attr sideband_attr(void)
{
	struct perf_event_attr attr = dummy_attr();
	attr.mmap = attr.mmap2 = attr.comm = attr.comm_exec = attr.task = 1;
	attr.build_id = !usp_feature_disabled("build_id");
	return attr;
}

static struct perf_event_attr bell_attr(void)
{
	struct perf_event_attr attr = dummy_attr();
	attr.context_switch = 1;
	attr.watermark = attr.wakeup_watermark = 1;
	return attr;
}

// A page fault's event has the registers of the user's code, so an ordinary user may sample it.
static struct perf_event_attr fault_attr(bool at_end)
{
	struct perf_event_attr attr = dummy_attr();
	attr.config = at_end ? PERF_COUNT_SW_PAGE_FAULTS_MIN : PERF_COUNT_SW_PAGE_FAULTS;
	attr.sample_period = attr.write_backward = attr.watermark = 1;
	attr.wakeup_watermark = UINT32_MAX;
	attr.sample_type =
		PERF_SAMPLE_TID | PERF_SAMPLE_TIME | (at_end ? 0 : PERF_SAMPLE_REGS_USER);
	attr.sample_regs_user = at_end ? 0 : usp_arch_host()->perf_reg_mask;
	return attr;
}

// Returns 0 or an errno.
static int try_on_ourselves(const struct perf_event_attr *attr)
{
	USP_CLEANUP(usp_closep) int fd = open_event(attr, 0, -1, 0);
	return fd < 0 ? errno : 0;
}

int usp_perf_events_try(const struct usp_event *event, pid_t tid, bool with_kernel)
{
	struct perf_event_attr attr = dummy_attr();
	attr.type = event->type;
	attr.config = event->config;
	attr.exclude_kernel = !with_kernel;
	USP_CLEANUP(usp_closep) int fd = open_event(&attr, tid, tid < 0 ? sched_getcpu() : -1, 0);
	return fd < 0 ? errno : 0;
}

static struct usp_error *explain_refusal(int code, const struct usp_event *event)
{
	long paranoid;
	if (event->type == PERF_TYPE_HARDWARE && (code == ENOENT || code == EOPNOTSUPP))
		return usp_error_format("this host has no hardware counter for '%s'; without -e, "
					"unspool uses cpu-clock, which needs none",
					event->name);
	if (code == EACCES && usp_proc_number("/proc/sys/kernel/perf_event_paranoid", &paranoid) &&
	    paranoid > 2)
		return usp_error_os(code, "perf events need kernel.perf_event_paranoid=2, not %ld",
				    paranoid);
	return usp_error_os(code, "perf_event_open is refused ('unspool doctor' tells why)");
}

static struct usp_error *negotiate(struct usp_perf_events *events,
				   const struct usp_session_options *options)
{
	struct perf_event_attr *attr = &events->sample_attr;
	*attr = sample_attr(options);
	int code = try_on_ourselves(attr);
	if (code == EACCES || code == EPERM) {
		attr->exclude_kernel = 1;
		attr->sample_type &= ~(uint64_t)PERF_SAMPLE_CALLCHAIN;
		code = try_on_ourselves(attr);
	}
	if (code)
		return explain_refusal(code, options->event);
	events->has_thread_timers = options->pid && options->event->is_clock;
	events->doorbell_attr = bell_attr();
	events->fault_attr = fault_attr(false);
	events->fault_end_attr = fault_attr(true);
	events->sideband_attr = sideband_attr();
	// Build ids came with Linux 5.12.
	if (try_on_ourselves(&events->sideband_attr) == EINVAL)
		events->sideband_attr.build_id = 0;
	return NULL;
}

// A ring must outlive any one thread of the target, so an idle event of our own holds it.
static int map_ring(struct usp_ring *ring, int cpu, size_t size, bool wake_for_each_record)
{
	struct perf_event_attr attr = dummy_attr();
	attr.watermark = attr.wakeup_watermark = wake_for_each_record;
	int fd = open_event(&attr, 0, cpu, 0);
	return fd < 0 ? errno : usp_ring_init(ring, fd, size);
}

static void unmap_rings(struct usp_perf_events *events)
{
	for (size_t i = 0; i < events->cpu_count; i++) {
		for (size_t lane = 0; lane < events->lane_count; lane++)
			usp_ring_deinit(&events->cpus[i].samples[lane].ring);
		usp_ring_deinit(&events->cpus[i].sideband.ring);
	}
}

static int map_rings(struct usp_perf_events *events, const struct usp_ring_sizes *sizes)
{
	int code = 0;
	events->lane_count = sizes->lanes;
	for (size_t i = 0; !code && i < events->cpu_count; i++) {
		struct usp_cpu_rings *rings = &events->cpus[i];
		code = map_ring(&rings->sideband.ring, rings->cpu, sizes->sideband, true);
		for (size_t lane = 0; !code && lane < sizes->lanes; lane++)
			code = map_ring(&rings->samples[lane].ring, rings->cpu, sizes->samples,
					false);
	}
	if (code)
		unmap_rings(events);
	return code;
}

static bool map_overwritten(struct usp_ring *ring, const struct perf_event_attr *attr, int cpu,
			    size_t size)
{
	int fd = open_event(attr, 0, cpu, 0);
	return fd >= 0 && usp_ring_init_overwritten(ring, fd, size) == 0;
}

static void unmap_probe_rings(struct usp_perf_events *events)
{
	for (size_t i = 0; i < events->cpu_count; i++) {
		usp_ring_deinit(&events->cpus[i].doorbell.ring);
		usp_ring_deinit(&events->cpus[i].probe_bell);
		usp_ring_deinit(&events->cpus[i].faults);
	}
	events->probes_per_cpu = 0;
}

static uint64_t count_spare_descriptors(const struct usp_perf_events *events, size_t thread_count)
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

// No timer may be throttled: to throttle a software clock hangs Linux 6.16 and 6.17.
uint64_t usp_perf_events_shortest_period_ns(void)
{
	long rate;
	if (!usp_proc_number("/proc/sys/kernel/perf_event_max_sample_rate", &rate) || rate <= 0)
		return MIN_PROBE_NS;
	return USP_MAX(2 * USP_SECOND / rate, MIN_PROBE_NS);
}

// Probes are left out where descriptors or locked memory are short.
static void map_probe_rings(struct usp_perf_events *events, size_t thread_count)
{
	events->min_probe_ns = usp_perf_events_shortest_period_ns();
	events->probes_per_cpu = 1;
	// Modules need their half of what is left.
	events->probes_per_cpu =
		USP_MIN(count_spare_descriptors(events, thread_count) / 2 / DESCRIPTORS_PER_PROBE /
				events->cpu_count,
			usp_feature_disabled("probes") ? 0 : (size_t)MAX_PROBES_PER_CPU);
	for (size_t i = 0; events->probes_per_cpu && i < events->cpu_count; i++) {
		struct usp_cpu_rings *rings = &events->cpus[i];
		if (!map_overwritten(&rings->doorbell.ring, &events->doorbell_attr, rings->cpu,
				     getpagesize()) ||
		    ioctl(rings->doorbell.ring.fd, PERF_EVENT_IOC_PAUSE_OUTPUT, 1) != 0 ||
		    !map_overwritten(&rings->probe_bell, &events->doorbell_attr, rings->cpu,
				     getpagesize()) ||
		    !map_overwritten(&rings->faults, &events->fault_attr, rings->cpu,
				     usp_fault_ring_size()))
			unmap_probe_rings(events);
	}
	// The first event of a kind, and the last, have the kernel patch its own code on every CPU.
	int fd = events->probes_per_cpu ? open_event(&events->fault_end_attr, 0, -1, 0) : -1;
	if (fd >= 0)
		*usp_vector_add(&events->idle_fds) = fd;
	if (!events->probes_per_cpu)
		usp_notice(
			"too few descriptors or too little locked memory for probes: threads that nap or live briefly have more [unsampled] time, and kernel time has fewer frames");
}

static size_t count_threads(const struct usp_session_options *options)
{
	USP_CLEANUP(usp_ids_deinit) struct usp_ids pids = { 0 };
	long count, sum = 0;
	if (options->target == USP_TARGET_PROCESS)
		usp_proc_tree(options->pid, &pids);
	usp_vector_each (pid, &pids)
		sum += usp_proc_status(*pid, "Threads", &count) ? count : 0;
	return sum;
}

struct usp_error *usp_perf_events_init(struct usp_perf_events *events,
				       const struct usp_session_options *options)
{
	*events = (struct usp_perf_events){ .clock_offset_ns = usp_proc_clock_offset_ns() };
	struct usp_error *error = negotiate(events, options);
	if (error)
		return error;
	USP_CLEANUP(usp_ids_deinit) struct usp_ids cpus = { 0 };
	usp_proc_cpus(options->pid, &cpus);
	events->cpus = usp_zalloc(cpus.count, sizeof(*events->cpus));
	usp_vector_each (cpu, &cpus)
		events->cpus[events->cpu_count++].cpu = *cpu;

	size_t thread_count = count_threads(options);
	struct usp_ring_sizes sizes = usp_ring_sizes_choose(options, cpus.count, thread_count);
	int code;
	while ((code = map_rings(events, &sizes)) && (code == EPERM || code == ENOMEM) &&
	       usp_ring_sizes_shrink(&sizes, options))
		continue;
	if (code == EPERM)
		return usp_error_os(code, "no locked memory is left for perf rings (raise 'ulimit "
					  "-l' or kernel.perf_event_mlock_kb)");
	if (code)
		return usp_error_os(code, "cannot set up perf rings");
	events->cramped = sizes.cramped;
	if (sizes.cramped)
		usp_notice(
			"locked memory is short: rings of %zu KiB and stack slices of %zu KiB; more "
			"of each stack is read during the hold, and bursts may be lost",
			sizes.samples >> 10, sizes.slice >> 10);
	events->sample_attr.sample_stack_user = sizes.slice;
	if (events->has_thread_timers && options->hold != USP_HOLD_NONE)
		map_probe_rings(events, USP_MAX(thread_count, 1));
	return NULL;
}

static void close_all(struct usp_ids *fds)
{
	usp_vector_each (fd, fds)
		close(*fd);
	usp_ids_deinit(fds);
}

void usp_perf_events_deinit(struct usp_perf_events *events)
{
	for (size_t i = 0; i < events->cpu_count; i++) {
		for (size_t lane = 0; lane < events->lane_count; lane++)
			close_all(&events->cpus[i].samples[lane].fds);
		close_all(&events->cpus[i].sideband.fds);
		close_all(&events->cpus[i].doorbell.fds);
	}
	close_all(&events->idle_fds);
	unmap_probe_rings(events);
	unmap_rings(events);
	free(events->cpus);
}

static int open_into(const struct perf_event_attr *attr, pid_t tid, unsigned long flags, int cpu,
		     struct usp_lane *lane)
{
	int fd = open_event(attr, tid, cpu, flags);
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
	if (!count_spare_descriptors(events, USP_MAX(tids.count, seen->count + 1)))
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

bool usp_perf_events_parse(const struct usp_perf_events *events, const struct perf_event_attr *attr,
			   struct usp_cursor bytes, struct usp_record *ret)
{
	if (!usp_record_parse(attr, bytes, ret))
		return false;
	ret->time_ns += events->clock_offset_ns;
	return true;
}

static struct perf_event_attr probe_attr(const struct usp_perf_events *events,
					 enum usp_probe_event which)
{
	if (which == USP_PROBE_BELL)
		return bell_attr();
	if (which == USP_PROBE_FAULT_START || which == USP_PROBE_FAULT_END)
		return fault_attr(which == USP_PROBE_FAULT_END);
	struct perf_event_attr attr = events->sample_attr;
	attr.inherit = attr.enable_on_exec = attr.context_switch = 0;
	size_t slice = events->cpus->samples->ring.size / PROBE_SLICES_PER_RING;
	slice = USP_MIN(USP_MAX(slice, (size_t)MIN_PROBE_SLICE), (size_t)MAX_PROBE_SLICE);
	if (which == USP_PROBE_TIMER)
		attr.sample_stack_user = USP_MIN(attr.sample_stack_user, (uint32_t)slice);
	return attr;
}

int usp_perf_events_open_timer(pid_t tid, uint64_t period_ns)
{
	struct perf_event_attr attr = dummy_attr();
	attr.config = PERF_COUNT_SW_CPU_CLOCK;
	attr.sample_period = period_ns;
	attr.disabled = 0;
	return open_event(&attr, tid, -1, 0);
}

int usp_perf_events_open_probe(const struct usp_perf_events *events, enum usp_probe_event which,
			       pid_t tid, int cpu, const struct usp_ring *ring)
{
	const struct perf_event_attr attr = probe_attr(events, which);
	int fd = open_event(&attr, tid, cpu, 0);
	if (fd < 0 || ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, ring->fd) == 0)
		return fd;
	close(fd);
	return -1;
}

// Only threads with the very same events can swap them, and an event of its own ends that for good.
void usp_perf_events_unshare(pid_t tid)
{
	const struct perf_event_attr attr = dummy_attr();
	int fd = open_event(&attr, tid, -1, 0);
	usp_closep(&fd);
}

uint64_t usp_lane_count(const struct usp_lane *lane)
{
	uint64_t sum = 0, count;
	usp_vector_each (fd, &lane->fds)
		if (read(*fd, &count, sizeof(count)) == sizeof(count))
			sum += count;
	return sum;
}

void usp_lane_provoke_record(const struct usp_lane *lane, int cpu)
{
	struct perf_event_attr attr = dummy_attr();
	attr.comm = 1;
	attr.disabled = 0;
	USP_CLEANUP(usp_closep) int fd = open_event(&attr, 0, cpu, 0);
	if (fd >= 0 && usp_pin_to_cpu(cpu) &&
	    ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, lane->ring.fd) == 0)
		prctl(PR_SET_NAME, "usp-reader");
}
