#include "probes.h"

#include "base/clock.h"

#include <sys/ioctl.h>

#define EXPIRE_AFTER_NS (2 * USP_SECOND)
// A fault that has begun before the thread's present run may have waited for a disk since.
#define FAULT_LASTS_NS (20 * USP_MS)

static void close_probe(const struct usp_probe *probe)
{
	usp_closep(&probe->timer_fd);
	usp_closep(&probe->bell_fd);
	for (size_t i = 0; i < USP_COUNT(probe->fault_fds); i++)
		usp_closep(&probe->fault_fds[i]);
}

void usp_probes_deinit(struct usp_probes *probes)
{
	usp_vector_each (probe, &probes->all)
		close_probe(probe);
	free(probes->all.items);
	probes->all = (__typeof__(probes->all)){ 0 };
}

struct usp_probe *usp_probes_find(const struct usp_probes *probes, pid_t tid)
{
	usp_vector_each (probe, &probes->all)
		if (probe->tid == tid)
			return probe;
	return NULL;
}

static struct usp_probe *make_room(struct usp_probes *probes)
{
	if (probes->all.count < probes->events->probes_per_cpu)
		return usp_vector_add(&probes->all);
	struct usp_probe *oldest = NULL;
	usp_vector_each (probe, &probes->all)
		if (!oldest || probe->used_ns < oldest->used_ns)
			oldest = probe;
	if (oldest)
		close_probe(oldest);
	return oldest;
}

struct usp_probe *usp_probes_get(struct usp_probes *probes, pid_t tid, uint64_t now_ns)
{
	struct usp_probe *probe = usp_probes_find(probes, tid);
	if (!probe && (probe = make_room(probes)))
		*probe = (struct usp_probe){
			.tid = tid, .timer_fd = -1, .bell_fd = -1, .fault_fds = { -1, -1 }
		};
	if (probe)
		probe->used_ns = now_ns;
	return probe;
}

void usp_probes_expire(struct usp_probes *probes, uint64_t now_ns)
{
	for (size_t i = probes->all.count; i--;) {
		struct usp_probe *probe = &probes->all.items[i];
		if (now_ns < probe->used_ns + EXPIRE_AFTER_NS)
			continue;
		close_probe(probe);
		*probe = probes->all.items[--probes->all.count];
	}
}

static int open_for(const struct usp_probes *probes, const struct usp_probe *probe,
		    enum usp_probe_event which, const struct usp_ring *ring)
{
	return usp_perf_events_open_probe(probes->events, which, probe->tid, probes->rings->cpu,
					  ring);
}

// PERF_EVENT_IOC_REFRESH would end it after one tick, but that hangs some kernels.
bool usp_probe_arm(const struct usp_probes *probes, struct usp_probe *probe, uint64_t delay_ns)
{
	enum usp_probe_event kind = probe->spans_naps ? USP_PROBE_SLOW_TIMER : USP_PROBE_TIMER;
	if (kind != probe->timer_kind) {
		usp_closep(&probe->timer_fd);
		probe->timer_fd = -1;
		probe->timer_kind = kind;
	}
	if (probe->timer_fd < 0 &&
	    ((probe->timer_fd = open_for(probes, probe, kind, &probe->lane->ring)) < 0 ||
	     ioctl(probe->timer_fd, PERF_EVENT_IOC_ID, &probe->timer_id) != 0)) {
		probe->is_refused = true;
		return false;
	}
	delay_ns = USP_MAX(delay_ns, probes->events->min_probe_ns);
	probe->is_armed = true;
	probe->tick_ns = delay_ns;
	probe->ran_ns = probe->runs = 0;
	return ioctl(probe->timer_fd, PERF_EVENT_IOC_PERIOD, &delay_ns) == 0 &&
	       ioctl(probe->timer_fd, PERF_EVENT_IOC_ENABLE, 0) == 0;
}

void usp_probe_disarm(const struct usp_probes *probes, struct usp_probe *probe)
{
	ioctl(probe->timer_fd, PERF_EVENT_IOC_DISABLE, 0);
	usp_probe_set_bell(probes, probe, false);
	probe->count = probe->tries = 0;
	probe->is_armed = false;
}

bool usp_probe_set_bell(const struct usp_probes *probes, struct usp_probe *probe, bool rings)
{
	if (rings == probe->rings)
		return true;
	if (probe->bell_fd < 0)
		probe->bell_fd =
			open_for(probes, probe, USP_PROBE_BELL, &probes->rings->probe_bell);
	probe->rings = rings;
	return ioctl(probe->bell_fd, rings ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE, 0) ==
	       0;
}

void usp_probe_watch_faults(const struct usp_probes *probes, struct usp_probe *probe)
{
	static const enum usp_probe_event kinds[] = { USP_PROBE_FAULT_START, USP_PROBE_FAULT_END };
	bool is_watched = true;
	if (probe->faults_since_ns)
		return;
	for (size_t i = 0; i < USP_COUNT(kinds); i++) {
		probe->fault_fds[i] = open_for(probes, probe, kinds[i], &probes->rings->faults);
		is_watched &= ioctl(probe->fault_fds[i], PERF_EVENT_IOC_ENABLE, 0) == 0;
	}
	probe->faults_since_ns = is_watched ? usp_now_ns() : UINT64_MAX;
}

enum usp_kernel_entry usp_probe_find_entry(const struct usp_probes *probes,
					   const struct usp_probe *probe, uint64_t in_ns,
					   uint64_t out_ns, uint64_t latency_ns,
					   struct usp_regs *regs_ret)
{
	enum { RECORDS_MAX = 8 };
	struct usp_ring *ring = &probes->rings->faults;
	const struct perf_event_attr *attr = &probes->events->fault_attr;
	if (!probe || !probe->faults_since_ns || probe->faults_since_ns > in_ns)
		return USP_ENTRY_UNKNOWN;
	struct usp_cursor bytes;
	struct usp_record record;
	bool has_ended = false, may_have_left = false;
	uint64_t position = usp_ring_rewind(ring);
	for (int i = 0; i < RECORDS_MAX && usp_ring_read(ring, &position, &bytes); i++) {
		// The record of a fault's end has no registers, and parses as far as its time.
		bool is_start = usp_perf_events_parse(probes->events, attr, bytes, &record);
		if (!is_start &&
		    !usp_perf_events_parse(probes->events, &probes->events->fault_end_attr, bytes,
					   &record))
			continue;
		if (record.type != PERF_RECORD_SAMPLE || record.tid != probe->tid) {
			if (record.time_ns < in_ns - FAULT_LASTS_NS)
				break;
			continue;
		}
		if (!has_ended &&
		    record.time_ns + (is_start ? FAULT_LASTS_NS : 2 * latency_ns) < out_ns)
			break;
		if (is_start)
			return record.sample.abi == PERF_SAMPLE_REGS_ABI_64 &&
					       usp_regs_from_perf(usp_arch_host(),
								  attr->sample_regs_user,
								  record.sample.regs.next, regs_ret)
				       ? may_have_left ? USP_ENTRY_AFTER_FAULT : USP_ENTRY_FAULT
				       : USP_ENTRY_UNKNOWN;
		may_have_left |= !has_ended && record.time_ns + latency_ns / 2 < out_ns;
		has_ended = true;
	}
	return has_ended ? USP_ENTRY_UNKNOWN : USP_ENTRY_SYSTEM_CALL;
}
