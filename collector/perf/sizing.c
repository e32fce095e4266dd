#include "sizing.h"

#include "target/proc.h"

#include <sys/resource.h>

enum {
	MIN_SLICE = 2 << 10,
	// The rest of a deeper stack is read during the hold.
	HELD_SLICE = 32 << 10,
	// A record's size has 16 bits, and the kernel trims the slice to fit.
	MAX_SLICE = (64 << 10) - 8,
	RECORD_OVERHEAD = 512,
	MIN_SAMPLE_RING = 16 << 10,
	BASE_SAMPLE_RING = 256 << 10,
	MAX_SAMPLE_RING = 2 << 20,
	// To wake a reader the kernel visits every event of the ring, at some 70 ns each.
	THREADS_PER_LANE = 128,
	MAX_BYTES_IN_LANES = 4 << 20,
	MAX_SIDEBAND_RING = 256 << 10,
	// Each time that it has been written over, the kernel raises an interrupt to wake nobody.
	FAULT_RING = 16 << 10,
	// How long a reader may be kept from its CPU before samples are lost.
	WANTED_DELAY_MS = 30,
	MIN_RECORDS = 6,
	DEFAULT_ALLOWANCE_KIB = 516,
};

static size_t wanted_slice(const struct usp_session_options *options)
{
	return options->hold == USP_HOLD_NONE ? MAX_SLICE : HELD_SLICE;
}

static size_t wanted_records(const struct usp_session_options *options)
{
	return USP_MAX(options->rate_hz * WANTED_DELAY_MS / 1000, MIN_RECORDS);
}

static void fit_to_ring(struct usp_ring_sizes *sizes, const struct usp_session_options *options)
{
	size_t each = sizes->samples / wanted_records(options);
	size_t slice = each > MIN_SLICE + RECORD_OVERHEAD ? each - RECORD_OVERHEAD : MIN_SLICE;
	sizes->slice = USP_MIN(slice & ~(size_t)1023, wanted_slice(options));
	sizes->sideband = USP_MIN(sizes->samples / 2, MAX_SIDEBAND_RING);
	sizes->sideband = USP_MAX(sizes->sideband, (size_t)getpagesize());
}

bool usp_ring_sizes_shrink(struct usp_ring_sizes *sizes, const struct usp_session_options *options)
{
	if (sizes->samples <= USP_MAX(MIN_SAMPLE_RING, (size_t)getpagesize()))
		return false;
	struct usp_ring_sizes half = *sizes;
	half.samples /= 2;
	fit_to_ring(&half, options);
	half.cramped = half.slice < wanted_slice(options) / 2;
	if (half.cramped && sizes->lanes > 1)
		sizes->lanes--;
	else
		*sizes = half;
	return true;
}

// The kernel charges the user's allowance first, which all of a job's ranks on a node share, and
// then each process's own limit.
static uint64_t allowance_per_cpu(const struct usp_session_options *options, size_t cpu_count)
{
	long user_kib;
	struct rlimit limit;
	if (geteuid() == 0 || getrlimit(RLIMIT_MEMLOCK, &limit) != 0 ||
	    limit.rlim_cur == RLIM_INFINITY)
		return UINT64_MAX;
	if (!usp_proc_number("/proc/sys/kernel/perf_event_mlock_kb", &user_kib))
		user_kib = DEFAULT_ALLOWANCE_KIB;
	uint64_t shared = (uint64_t)user_kib * 1024 * sysconf(_SC_NPROCESSORS_ONLN);
	return (shared / USP_MAX(options->sharers, 1) + limit.rlim_cur) / cpu_count;
}

size_t usp_fault_ring_size(void)
{
	return USP_MAX(FAULT_RING, getpagesize());
}

// Each ring has a page of its own in front. Probes get no room once the samples are short of it.
static size_t locked_bytes(const struct usp_ring_sizes *sizes)
{
	size_t for_probes = sizes->cramped ? 0 : usp_fault_ring_size() + 5 * (size_t)getpagesize();
	return sizes->lanes * (sizes->samples + getpagesize()) + sizes->sideband + getpagesize() +
	       for_probes;
}

struct usp_ring_sizes usp_ring_sizes_choose(const struct usp_session_options *options,
					    size_t cpu_count, size_t thread_count)
{
	struct usp_ring_sizes sizes = {
		.samples = USP_MAX(BASE_SAMPLE_RING, getpagesize()),
		.lanes = USP_MIN(1 + thread_count / THREADS_PER_LANE, USP_MAX_LANES),
	};
	while (sizes.samples < MAX_SAMPLE_RING &&
	       sizes.samples < wanted_records(options) * (wanted_slice(options) + RECORD_OVERHEAD))
		sizes.samples *= 2;
	fit_to_ring(&sizes, options);
	uint64_t allowance = allowance_per_cpu(options, cpu_count);
	while ((locked_bytes(&sizes) > allowance ||
		sizes.lanes * sizes.samples > MAX_BYTES_IN_LANES) &&
	       usp_ring_sizes_shrink(&sizes, options))
		continue;
	return sizes;
}
