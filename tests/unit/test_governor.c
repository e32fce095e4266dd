// The choice of rate, for simulated targets whose costs are known.
#include "../../collector/governor.h"
#include "base/clock.h"
#include "check.h"

#define WINDOW_NS (200 * USP_MS)

// As shares of one CPU.
struct load {
	double target, sampling_at_full_rate, sampling_at_any_rate, fixed;
};

struct simulation {
	struct usp_governor governor;
	struct usp_costs clocks;
	unsigned changes;
};

static struct simulation start(void)
{
	struct simulation simulation = { .clocks.wall_ns = 1000 * USP_SECOND };
	usp_governor_init(&simulation.governor, 999, &simulation.clocks);
	return simulation;
}

// Returns the overhead in the last window.
static double run(struct simulation *simulation, struct load load, double seconds)
{
	struct usp_costs *clocks = &simulation->clocks;
	double sampling = 0;
	for (int left = (int)(seconds * USP_SECOND / WINDOW_NS); left--;) {
		sampling = load.sampling_at_full_rate / simulation->governor.stride +
			   load.sampling_at_any_rate;
		clocks->wall_ns += WINDOW_NS;
		clocks->target_ns += (uint64_t)(load.target * WINDOW_NS);
		clocks->sampling_ns += (uint64_t)(sampling * WINDOW_NS);
		clocks->fixed_ns += (uint64_t)(load.fixed * WINDOW_NS);
		const unsigned stride = usp_governor_judge(&simulation->governor, clocks);
		if (stride == simulation->governor.stride)
			continue;
		usp_governor_change(&simulation->governor, stride, clocks);
		simulation->changes++;
	}
	return (sampling + load.fixed) / load.target;
}

static void test_any_cost_settles_under_the_limit(uint64_t seed)
{
	struct simulation simulation = start();
	struct load load = { .target = 0.5 + (double)(check_random(&seed) % 640) / 10 };
	load.sampling_at_full_rate = load.target * (double)(check_random(&seed) % 1000) / 1000;
	load.fixed = load.target * (double)(check_random(&seed) % 20) / 1000;
	const double overhead = run(&simulation, load, 600);
	CHECK(overhead <= 0.0501 && simulation.changes <= 3);
	// And no lower than it has to be.
	CHECK(simulation.governor.stride == 1 || overhead > 0.019);
}

static void test_what_a_lower_rate_cannot_mend_does_not_lower_it(void)
{
	struct simulation simulation = start();
	run(&simulation, (struct load){ .target = 0.01, .sampling_at_full_rate = 0.005 }, 60);
	run(&simulation, (struct load){ 1, .sampling_at_full_rate = 0.01, .fixed = 0.2 }, 60);
	run(&simulation, (struct load){ 1, .sampling_at_full_rate = 0.01 }, 60);
	// One large table is loaded.
	run(&simulation, (struct load){ 1, .sampling_at_any_rate = 2 }, 0.2);
	run(&simulation, (struct load){ 1, .sampling_at_full_rate = 0.01 }, 60);
	CHECK_EQ(simulation.changes, 0);
	run(&simulation, (struct load){ 1, .sampling_at_any_rate = 0.1 }, 60);
	CHECK_EQ(simulation.changes, 1);
}

static void test_the_rate_comes_back(void)
{
	struct simulation simulation = start();
	run(&simulation, (struct load){ 1, .sampling_at_full_rate = 0.5 }, 10);
	CHECK(simulation.governor.stride >= 10);
	run(&simulation, (struct load){ 1, .sampling_at_full_rate = 0.02 }, 60);
	CHECK_EQ(simulation.governor.stride, 1);
}

int main(void)
{
	for (uint64_t seed = 0; seed < 300; seed++)
		test_any_cost_settles_under_the_limit(seed);
	test_what_a_lower_rate_cannot_mend_does_not_lower_it();
	test_the_rate_comes_back();
	return 0;
}
