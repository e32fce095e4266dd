#include "sizing.h"

enum {
	MIN_SLICE = 2 << 10,
	// The rest of a deeper stack is read during the hold.
	HELD_SLICE = 32 << 10,
	// A record's size has 16 bits, and the kernel trims the slice to fit.
	MAX_SLICE = (64 << 10) - 8,
	RECORD_OVERHEAD = 512,
	MIN_SAMPLE_RING = 16 << 10,
	LAST_SAMPLE_RING = 8 << 10, // Three records, which is still better than no perf events.
	MIN_RING_BESIDE_PROBES = 32 << 10,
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
	sizes->sideband = USP_MIN(sizes->samples / (sizes->is_rationed ? 4 : 2), MAX_SIDEBAND_RING);
	sizes->sideband = USP_MAX(sizes->sideband, (size_t)getpagesize());
}

static bool halve(struct usp_ring_sizes *sizes, const struct usp_session_options *options,
		  size_t least_ring)
{
	if (sizes->samples <= USP_MAX(least_ring, (size_t)getpagesize()))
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

bool usp_ring_sizes_shrink(struct usp_ring_sizes *sizes, const struct usp_session_options *options)
{
	return halve(sizes, options, MIN_SAMPLE_RING);
}

size_t usp_fault_ring_size(void)
{
	return USP_MAX(FAULT_RING, getpagesize());
}

// Each ring has a page of its own in front.
size_t usp_ring_sizes_locked(const struct usp_ring_sizes *sizes)
{
	const size_t page = getpagesize();
	return sizes->lanes * (sizes->samples + page) + sizes->sideband + page +
	       (sizes->has_probes ? usp_fault_ring_size() + 5 * page : 0);
}

// The kernel charges the user's allowance first, which all of a job's ranks on a node share, and
// then each process's own limit. Cramped rings leave probes only what happens to be left.
static bool is_allowed(const struct usp_ring_sizes *sizes, const struct usp_memlock *memlock,
		       size_t cpu_count, unsigned sharers)
{
	struct usp_ring_sizes counted = *sizes;
	counted.has_probes &= !sizes->cramped;
	return memlock->own_limit == UINT64_MAX ||
	       usp_ring_sizes_locked(&counted) * cpu_count <=
		       memlock->perf_allowance / sharers + memlock->own_limit;
}

static bool shrink_to(struct usp_ring_sizes *sizes, const struct usp_session_options *options,
		      uint64_t bytes_per_cpu, size_t least_ring)
{
	while (usp_ring_sizes_locked(sizes) > bytes_per_cpu) {
		if (sizes->has_probes && sizes->samples <= MIN_RING_BESIDE_PROBES &&
		    sizes->lanes == 1)
			sizes->has_probes = false;
		else if (!halve(sizes, options, least_ring))
			return false;
	}
	return true;
}

bool usp_ring_sizes_choose(const struct usp_session_options *options,
			   const struct usp_memlock *memlock, size_t cpu_count, size_t thread_count,
			   struct usp_ring_sizes *ret)
{
	const unsigned sharers = USP_MAX(options->sharers, 1);
	*ret = (struct usp_ring_sizes){
		.samples = USP_MAX(BASE_SAMPLE_RING, getpagesize()),
		.lanes = USP_MIN(1 + thread_count / THREADS_PER_LANE, USP_MAX_LANES),
		.has_probes = options->pid && options->hold != USP_HOLD_NONE,
		.is_rationed = memlock->shared_limit || options->locked_bytes,
	};
	while (ret->samples < MAX_SAMPLE_RING &&
	       ret->samples < wanted_records(options) * (wanted_slice(options) + RECORD_OVERHEAD))
		ret->samples *= 2;
	fit_to_ring(ret, options);
	while ((!is_allowed(ret, memlock, cpu_count, sharers) ||
		ret->lanes * ret->samples > MAX_BYTES_IN_LANES) &&
	       usp_ring_sizes_shrink(ret, options))
		continue;
	if (!ret->is_rationed)
		return true;
	const uint64_t most = (options->locked_bytes ? options->locked_bytes
						     : usp_memlock_room(memlock) / sharers) /
			      cpu_count;
	// A third is left for the next recording, unless the rings would be of little use.
	return (!options->locked_bytes && shrink_to(ret, options, most * 2 / 3, MIN_SAMPLE_RING)) ||
	       shrink_to(ret, options, most, LAST_SAMPLE_RING);
}
