// Maps the rings of every CPU, as large as locked memory allows.
#include "base/feature.h"
#include "events_private.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/ioctl.h>

enum { DESCRIPTORS_PER_PROBE = 4, MAX_PROBES_PER_CPU = 64 };

// A ring must outlive any one thread of the target, so an idle event of our own holds it.
static int map_ring(struct usp_ring *ring, int cpu, size_t size, bool wake_for_each_record)
{
	struct perf_event_attr attr = usp_perf_dummy_attr();
	attr.watermark = attr.wakeup_watermark = wake_for_each_record;
	int fd = usp_perf_open(&attr, 0, cpu, 0);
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

static int map_rings(struct usp_perf_events *events, const struct usp_ring_sizes *sizes,
		     const struct usp_memlock *memlock)
{
	int code = 0;
	events->lane_count = sizes->lanes;
	for (size_t i = 0; !code && i < events->cpu_count; i++) {
		struct usp_cpu_rings *rings = &events->cpus[i];
		code = map_ring(&rings->sideband.ring, rings->cpu, sizes->sideband, true);
		for (size_t lane = 0; !code && lane < sizes->lanes; lane++)
			code = map_ring(&rings->samples[lane].ring, rings->cpu, sizes->samples,
					false);
		if (!code && usp_memlock_is_overdrawn(memlock))
			code = EPERM;
	}
	if (code)
		unmap_rings(events);
	return code;
}

static bool map_overwritten(struct usp_ring *ring, const struct perf_event_attr *attr, int cpu,
			    size_t size)
{
	int fd = usp_perf_open(attr, 0, cpu, 0);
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

// Probes are left out where descriptors or locked memory are short.
static void map_probe_rings(struct usp_perf_events *events, size_t thread_count, bool have_room,
			    const struct usp_memlock *memlock)
{
	events->min_probe_ns = usp_perf_events_shortest_period_ns();
	events->probes_per_cpu = 1;
	// Modules need their half of what is left.
	events->probes_per_cpu = USP_MIN(
		usp_perf_events_spare_descriptors(events, thread_count) / 2 /
			DESCRIPTORS_PER_PROBE / events->cpu_count,
		usp_feature_disabled("probes") || !have_room ? 0 : (size_t)MAX_PROBES_PER_CPU);
	for (size_t i = 0; events->probes_per_cpu && i < events->cpu_count; i++) {
		struct usp_cpu_rings *rings = &events->cpus[i];
		if (!map_overwritten(&rings->doorbell.ring, &events->doorbell_attr, rings->cpu,
				     getpagesize()) ||
		    ioctl(rings->doorbell.ring.fd, PERF_EVENT_IOC_PAUSE_OUTPUT, 1) != 0 ||
		    !map_overwritten(&rings->probe_bell, &events->doorbell_attr, rings->cpu,
				     getpagesize()) ||
		    !map_overwritten(&rings->faults, &events->fault_attr, rings->cpu,
				     usp_fault_ring_size()) ||
		    usp_memlock_is_overdrawn(memlock))
			unmap_probe_rings(events);
	}
	// The first event of a kind, and the last, have the kernel patch its own code on every CPU.
	int fd = events->probes_per_cpu ? usp_perf_open(&events->fault_end_attr, 0, -1, 0) : -1;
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

static struct usp_error *explain_no_room(const struct usp_memlock *memlock, size_t cpu_count)
{
	if (!memlock->shared_limit)
		return usp_error_os(EPERM, "no locked memory is left for perf rings (raise 'ulimit "
					   "-l' or kernel.perf_event_mlock_kb)");
	return usp_error_os(EPERM,
			    "perf rings for %zu CPUs would take the locked memory that this user's "
			    "other programs may need (raise 'ulimit -l' from %" PRIu64
			    " KiB, or give --locked-memory)",
			    cpu_count, memlock->shared_limit >> 10);
}

static struct usp_error *map_within(struct usp_perf_events *events,
				    const struct usp_session_options *options,
				    const struct usp_memlock *memlock)
{
	const size_t thread_count = count_threads(options);
	struct usp_ring_sizes sizes;
	if (!usp_ring_sizes_choose(options, memlock, events->cpu_count, thread_count, &sizes))
		return explain_no_room(memlock, events->cpu_count);
	int code;
	while ((code = map_rings(events, &sizes, memlock)) && (code == EPERM || code == ENOMEM) &&
	       usp_ring_sizes_shrink(&sizes, options))
		continue;
	if (code == EPERM)
		return explain_no_room(memlock, events->cpu_count);
	if (code)
		return usp_error_os(code, "cannot set up perf rings");
	events->cramped = sizes.cramped;
	events->may_lock_more = !sizes.is_rationed &&
				usp_memlock_has_room_for_waiters(options, events->cpu_count + 1);
	if (sizes.cramped)
		usp_notice(
			"locked memory is short%s: rings of %zu KiB and stack slices of %zu KiB; more "
			"of each stack is read during the hold, and bursts may be lost",
			memlock->shared_limit
				? ", as most of 'ulimit -l' is left to this user's other programs"
				: "",
			sizes.samples >> 10, sizes.slice >> 10);
	events->sample_attr.sample_stack_user = sizes.slice;
	if (events->has_thread_timers && options->hold != USP_HOLD_NONE)
		map_probe_rings(events, USP_MAX(thread_count, 1), sizes.has_probes, memlock);
	return NULL;
}

struct usp_error *usp_perf_events_map(struct usp_perf_events *events,
				      const struct usp_session_options *options)
{
	struct usp_memlock memlock;
	usp_memlock_init(&memlock, options);
	events->shares_memlock = memlock.shared_limit;
	struct usp_error *error = map_within(events, options, &memlock);
	usp_memlock_deinit(&memlock);
	return error;
}

void usp_perf_events_unmap(struct usp_perf_events *events)
{
	unmap_probe_rings(events);
	unmap_rings(events);
}
