#include "base/clock.h"
#include "base/feature.h"
#include "build_ids.h"
#include "events_private.h"
#include "hold.h"
#include "target/cgroup.h"

#include <errno.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

// In a guest, a tick with its copy of the stack can take a quarter of this.
#define MIN_PROBE_NS (40 * USP_US)

enum {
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

int usp_perf_open(const struct perf_event_attr *attr, pid_t tid, int cpu, unsigned long flags)
{
	if (usp_feature_disabled("perf_event_open")) {
		errno = ENOSYS;
		return -1;
	}
	return (int)syscall(SYS_perf_event_open, attr, tid, cpu, -1, flags | PERF_FLAG_FD_CLOEXEC);
}

struct perf_event_attr usp_perf_dummy_attr(void)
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
	struct perf_event_attr attr = usp_perf_dummy_attr();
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
	struct perf_event_attr attr = usp_perf_dummy_attr();
	attr.mmap = attr.mmap2 = attr.comm = attr.comm_exec = attr.task = 1;

	return attr;
}

static struct perf_event_attr bell_attr(void)
{
	struct perf_event_attr attr = usp_perf_dummy_attr();
	attr.context_switch = 1;
	attr.watermark = attr.wakeup_watermark = 1;
	return attr;
}

// A page fault's event has the registers of the user's code, so an ordinary user may sample it.
static struct perf_event_attr fault_attr(bool at_end)
{
	struct perf_event_attr attr = usp_perf_dummy_attr();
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
	USP_CLEANUP(usp_closep) int fd = usp_perf_open(attr, 0, -1, 0);
	return fd < 0 ? errno : 0;
}

int usp_perf_events_try(const struct usp_event *event, pid_t tid, bool with_kernel)
{
	struct perf_event_attr attr = usp_perf_dummy_attr();
	attr.type = event->type;
	attr.config = event->config;
	attr.exclude_kernel = !with_kernel;
	USP_CLEANUP(usp_closep)
	int fd = usp_perf_open(&attr, tid, tid < 0 ? sched_getcpu() : -1, 0);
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
	// Events on whole CPUs come before every other tool's, so they never take the risk.
	events->sideband_attr.build_id = options->pid && usp_build_ids_are_harmless();
	return NULL;
}

// No timer may be throttled: to throttle a software clock hangs Linux 6.16 and 6.17.
uint64_t usp_perf_events_shortest_period_ns(void)
{
	long rate;
	if (!usp_proc_number("/proc/sys/kernel/perf_event_max_sample_rate", &rate) || rate <= 0)
		return MIN_PROBE_NS;
	return USP_MAX(2 * USP_SECOND / rate, MIN_PROBE_NS);
}

struct usp_error *usp_perf_events_init(struct usp_perf_events *events,
				       const struct usp_session_options *options)
{
	*events = (struct usp_perf_events){ .clock_offset_ns = usp_proc_clock_offset_ns() };
	struct usp_error *error = negotiate(events, options);
	if (error)
		return error;
	USP_CLEANUP(usp_ids_deinit) struct usp_ids cpus = { 0 };
	usp_cgroup_cpus(options->pid, &cpus);
	events->cpus = usp_zalloc(cpus.count, sizeof(*events->cpus));
	usp_vector_each (cpu, &cpus)
		events->cpus[events->cpu_count++].cpu = *cpu;

	return usp_perf_events_map(events, options);
}

void usp_perf_events_deinit(struct usp_perf_events *events)
{
	for (size_t i = 0; i < events->cpu_count; i++) {
		for (size_t lane = 0; lane < events->lane_count; lane++)
			usp_close_all(&events->cpus[i].samples[lane].fds);
		usp_close_all(&events->cpus[i].sideband.fds);
		usp_close_all(&events->cpus[i].doorbell.fds);
	}
	usp_close_all(&events->idle_fds);
	usp_perf_events_unmap(events);
	free(events->cpus);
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
	struct perf_event_attr attr = usp_perf_dummy_attr();
	attr.config = PERF_COUNT_SW_CPU_CLOCK;
	attr.sample_period = period_ns;
	attr.disabled = 0;
	return usp_perf_open(&attr, tid, -1, 0);
}

int usp_perf_events_open_probe(const struct usp_perf_events *events, enum usp_probe_event which,
			       pid_t tid, int cpu, const struct usp_ring *ring)
{
	const struct perf_event_attr attr = probe_attr(events, which);
	int fd = usp_perf_open(&attr, tid, cpu, 0);
	if (fd < 0 || ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, ring->fd) == 0)
		return fd;
	close(fd);
	return -1;
}

// Only threads with the very same events can swap them, and an event of its own ends that for good.
void usp_perf_events_unshare(pid_t tid)
{
	const struct perf_event_attr attr = usp_perf_dummy_attr();
	int fd = usp_perf_open(&attr, tid, -1, 0);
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
	struct perf_event_attr attr = usp_perf_dummy_attr();
	attr.comm = 1;
	attr.disabled = 0;
	USP_CLEANUP(usp_closep) int fd = usp_perf_open(&attr, 0, cpu, 0);
	if (fd >= 0 && usp_pin_to_cpu(cpu) &&
	    ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, lane->ring.fd) == 0)
		prctl(PR_SET_NAME, "usp-reader");
}
