// Simulates a thread's timer and the records that an ordinary user gets of it, and holds the count
// of dropped ticks to the truth.
#include "../../collector/perf/timers.h"
#include "base/clock.h"
#include "check.h"

enum { ID = 7, TID = 100, PROGRAMS = 300, RUNS = 2000 };

struct simulation {
	struct usp_timers timers;
	uint64_t random, now_ns, left_ns;
	uint64_t kernel_percent, true_count, found_count;
};

static struct usp_record record_at(uint64_t time_ns, uint16_t misc)
{
	return (struct usp_record){ .misc = misc, .tid = TID, .stream_id = ID, .time_ns = time_ns };
}

static void count(struct simulation *simulation, struct usp_dropped_ticks ticks)
{
	simulation->found_count += ticks.foreseen + ticks.unforeseen;
}

static void run_for(struct simulation *simulation, uint64_t span_ns)
{
	struct usp_timers *timers = &simulation->timers;
	struct usp_record record = record_at(simulation->now_ns, 0);
	usp_timers_switch_in(timers, &record);
	for (; span_ns > simulation->left_ns; simulation->left_ns = timers->period_ns) {
		span_ns -= simulation->left_ns;
		record = record_at(simulation->now_ns += simulation->left_ns, 0);
		if (check_random(&simulation->random) % 100 < simulation->kernel_percent)
			simulation->true_count++;
		else
			count(simulation, usp_timers_sample(timers, &record));
	}
	simulation->left_ns -= span_ns;
	record = record_at(simulation->now_ns += span_ns, PERF_RECORD_MISC_SWITCH_OUT);
	count(simulation, usp_timers_switch_out(timers, &record));
}

static struct simulation start(uint64_t seed, uint64_t period_ns, uint64_t kernel_percent)
{
	struct simulation simulation = { .random = seed,
					 .now_ns = USP_SECOND,
					 .left_ns = period_ns,
					 .kernel_percent = kernel_percent };
	usp_timers_init(&simulation.timers, period_ns);
	return simulation;
}

static void test_any_rhythm_has_its_dropped_ticks_counted(void)
{
	uint64_t random = 1;
	for (int program = 0; program < PROGRAMS; program++) {
		const uint64_t period_ns = USP_MS << check_random(&random) % 5;
		const uint64_t longest_ns = 20 * USP_US << check_random(&random) % 12;
		struct simulation simulation = start(program + 1, period_ns, program % 11 * 10);
		for (int run = 0; run < RUNS; run++) {
			run_for(&simulation, 1 + check_random(&random) % longest_ns);
			simulation.now_ns += check_random(&random) % USP_MS;
			// The last tick is counted only once its sample cannot come any more.
			CHECK(simulation.true_count - simulation.found_count <= 1);
		}
		usp_timers_deinit(&simulation.timers);
	}
}

static void test_the_aim_spans_the_next_tick(void)
{
	const uint64_t latency_ns = 10 * USP_US;
	struct simulation simulation = start(1, USP_MS, 100);
	for (int run = 0; run < RUNS; run++) {
		run_for(&simulation, 1 + check_random(&simulation.random) % (3 * USP_MS));
		run_for(&simulation, simulation.left_ns + USP_MS / 2 + run % 400 * USP_US);
		usp_timers_aim(&simulation.timers, ID, simulation.now_ns, latency_ns);
		simulation.now_ns += latency_ns;
		const uint64_t tick_ns = simulation.now_ns + simulation.left_ns;
		CHECK(simulation.timers.aim.from_ns <= tick_ns);
		CHECK(tick_ns <= simulation.timers.aim.until_ns);
		const uint64_t before = simulation.found_count;
		run_for(&simulation, simulation.left_ns + latency_ns);
		CHECK_EQ(simulation.found_count, before + 1);
	}
	usp_timers_deinit(&simulation.timers);
}

static void test_a_thread_is_calm_until_it_works_in_the_kernel(void)
{
	struct simulation simulation = start(1, USP_MS, 0);
	run_for(&simulation, 10 * USP_MS);
	const struct usp_timer *timer = usp_timers_find(&simulation.timers, ID);
	CHECK(!usp_timer_is_calm(timer));
	run_for(&simulation, USP_SECOND);
	CHECK(usp_timer_is_calm(timer));
	simulation.kernel_percent = 100;
	run_for(&simulation, 4 * USP_MS);
	CHECK(!usp_timer_is_calm(timer));
	simulation.kernel_percent = 5;
	run_for(&simulation, USP_SECOND);
	CHECK(!usp_timer_is_calm(timer));
	usp_timers_deinit(&simulation.timers);
}

int main(void)
{
	test_any_rhythm_has_its_dropped_ticks_counted();
	test_the_aim_spans_the_next_tick();
	test_a_thread_is_calm_until_it_works_in_the_kernel();
	return 0;
}
