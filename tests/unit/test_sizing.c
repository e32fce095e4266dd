// Rings on hosts whose kernel charges them to a limit that all of a user's processes share.
#include "../../collector/perf/sizing.h"
#include "check.h"

enum { DEFAULT_LIMIT = 8 << 20, ALLOWANCE_PER_CPU = 516 << 10 };

static struct usp_memlock host_with(size_t cpus, uint64_t limit)
{
	return (struct usp_memlock){ .perf_allowance = cpus * ALLOWANCE_PER_CPU,
				     .own_limit = limit,
				     .shared_limit = limit };
}

static void test_recordings_together_leave_most_of_the_limit(uint64_t seed)
{
	const size_t cpus = 1 + check_random(&seed) % 256;
	struct usp_memlock memlock = host_with(cpus, (128 << 10) << check_random(&seed) % 10);
	const struct usp_session_options options = {
		.pid = 1,
		.rate_hz = 1 + check_random(&seed) % 5000,
		.sharers = check_random(&seed) % 2 * (check_random(&seed) % 8),
	};
	struct usp_ring_sizes sizes;
	while (usp_ring_sizes_choose(&options, &memlock, cpus, check_random(&seed) % 3000,
				     &sizes)) {
		CHECK(sizes.slice >= 2 << 10 && 3 * sizes.slice < sizes.samples);
		// The ranks of a job start at once, and see nothing of each other.
		memlock.in_use +=
			USP_MAX(options.sharers, 1) * cpus * usp_ring_sizes_locked(&sizes);
		CHECK(memlock.in_use < memlock.shared_limit / 2);
	}
}

// The figures of docs/performance.md.
static void test_the_default_limit_on_large_hosts(void)
{
	const struct {
		size_t cpus, ring_kib, locked_kib;
		bool has_probes;
	} hosts[] = {
		{ 16, 64, 1984, true },	  { 32, 32, 2688, true },  { 64, 16, 1792, false },
		{ 128, 16, 3584, false }, { 192, 8, 3840, false },
	};
	const struct usp_session_options options = { .pid = 1, .rate_hz = 999 };
	struct usp_ring_sizes sizes;
	for (size_t i = 0; i < USP_COUNT(hosts); i++) {
		const struct usp_memlock memlock = host_with(hosts[i].cpus, DEFAULT_LIMIT);
		CHECK(usp_ring_sizes_choose(&options, &memlock, hosts[i].cpus, 0, &sizes));
		CHECK_EQ(sizes.samples >> 10, hosts[i].ring_kib);
		CHECK_EQ(usp_ring_sizes_locked(&sizes) * hosts[i].cpus >> 10, hosts[i].locked_kib);
		CHECK_EQ(sizes.has_probes, hosts[i].has_probes);
	}
	const struct usp_memlock memlock = host_with(256, DEFAULT_LIMIT);
	CHECK(!usp_ring_sizes_choose(&options, &memlock, 256, 0, &sizes));
}

int main(void)
{
	if (getpagesize() != 4096) {
		puts("the figures are for pages of 4 KiB");
		return 77;
	}
	for (uint64_t seed = 0; seed < 2000; seed++)
		test_recordings_together_leave_most_of_the_limit(seed);
	test_the_default_limit_on_large_hosts();
	return 0;
}
