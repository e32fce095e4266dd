// Simulates threads that wait and the ticks that read them, and holds the estimate to the truth.
#include "../../collector/strata.h"
#include "../../collector/ticker.h"
#include "check.h"

#include <math.h>

#define SPAN_NS (10 * USP_SECOND)
#define MAX_ERROR 0.03
enum { MAX_STEPS = 6, PROGRAMS = 200 };

// A program repeats its steps. Each has its own stack, whose key is its index plus 1.
struct step {
	uint64_t wait_ns, spread_ns, run_ns, times;
	uint64_t read_ns; // How long its stack takes to read.
	uint64_t waking_ns; // For how long before its end the thread is no longer blocked.
};

struct simulation {
	uint64_t random, now_ns;
	struct usp_ticker ticker;
	struct usp_stratum strata[USP_STRATUM_COUNT];
	// By key.
	int64_t true_ns[MAX_STEPS + 1], given_ns[MAX_STEPS + 1];
	int64_t total_ns;
};

static void give(void *context, uint64_t key, int64_t span_ns)
{
	struct simulation *simulation = context;
	CHECK(key <= MAX_STEPS && span_ns >= 0);
	simulation->given_ns[key] += span_ns;
}

static void wait_once(struct simulation *simulation, const struct step *step, uint64_t key)
{
	struct usp_ticker *ticker = &simulation->ticker;
	uint64_t start_ns = simulation->now_ns + step->run_ns;
	uint64_t length_ns =
		step->wait_ns + check_random(&simulation->random) % (step->spread_ns + 1);
	uint64_t end_ns = simulation->now_ns = start_ns + length_ns;
	struct usp_reading reading = { 0 };
	while (ticker->next.time_ns < end_ns) {
		const struct usp_tick tick = usp_ticker_take(ticker, ticker->next.time_ns);
		if (!reading.key && tick.time_ns >= start_ns &&
		    tick.time_ns + step->read_ns + step->waking_ns <= end_ns)
			reading = (struct usp_reading){ .key = key,
							.tick_ns = tick.time_ns,
							.end_ns = tick.time_ns + step->read_ns,
							.slot_end_ns = tick.slot_end_ns,
							.weight_ns = (double)tick.slot_ns };
		usp_ticker_advance(ticker, tick.time_ns, tick.time_ns);
	}
	usp_ticker_note_waits(ticker, 1, length_ns);
	give(simulation, reading.key,
	     usp_strata_add_wait(simulation->strata, start_ns, end_ns,
				 reading.key ? &reading : NULL));
	simulation->true_ns[key] += (int64_t)length_ns;
	simulation->total_ns += (int64_t)length_ns;
	for (size_t i = 0; i < USP_STRATUM_COUNT; i++)
		if (usp_stratum_is_due(&simulation->strata[i], end_ns))
			usp_stratum_settle(&simulation->strata[i], give, simulation);
}

static struct simulation simulate(const struct step *steps, size_t count, uint64_t seed)
{
	const uint64_t start_ns = (seed + 1) * USP_SECOND;
	struct simulation simulation = { .random = seed, .now_ns = start_ns };
	usp_ticker_init(&simulation.ticker, UINT64_MAX, start_ns);
	while (simulation.now_ns < start_ns + SPAN_NS)
		for (size_t i = 0; i < count; i++)
			for (uint64_t n = 0; n < steps[i].times; n++)
				wait_once(&simulation, &steps[i], i + 1);
	for (size_t i = 0; i < USP_STRATUM_COUNT; i++) {
		usp_stratum_settle(&simulation.strata[i], give, &simulation);
		usp_stratum_deinit(&simulation.strata[i]);
	}
	int64_t given_ns = 0;
	for (size_t key = 0; key <= MAX_STEPS; key++)
		given_ns += simulation.given_ns[key];
	CHECK_EQ(given_ns, simulation.total_ns);
	return simulation;
}

static double error_of(const struct simulation *simulation, uint64_t key)
{
	return (double)(simulation->given_ns[key] - simulation->true_ns[key]) /
	       (double)simulation->total_ns;
}

static void check_shares(const struct step *steps, size_t count, uint64_t seed)
{
	const struct simulation simulation = simulate(steps, count, seed);
	for (uint64_t key = 0; key <= count; key++)
		if (fabs(error_of(&simulation, key)) > MAX_ERROR)
			CHECK_FAIL("seed %" PRIu64 ": stack %" PRIu64 " is %+.1f points off", seed,
				   key, 100 * error_of(&simulation, key));
}

static void test_any_mix_of_waits_has_its_shares(void)
{
	for (uint64_t seed = 0; seed < PROGRAMS; seed++) {
		uint64_t state = seed;
		struct step steps[MAX_STEPS] = { 0 };
		size_t count = 2 + check_random(&state) % (MAX_STEPS - 1);
		for (size_t i = 0; i < count; i++) {
			// From 50 us to 100 ms.
			uint64_t wait_ns = 50 * USP_US << check_random(&state) % 11;
			wait_ns += check_random(&state) % wait_ns;
			steps[i].wait_ns = wait_ns;
			steps[i].spread_ns = check_random(&state) % 2 * wait_ns;
			steps[i].run_ns = check_random(&state) % wait_ns;
			steps[i].times = 1 + check_random(&state) % (1 + 4 * USP_MS / wait_ns);
			steps[i].read_ns = (5 + check_random(&state) % 25) * USP_US;
		}
		check_shares(steps, count, seed);
	}
}

// The two waits are in one stratum, so only the places of the ticks tell them apart.
static void test_no_rhythm_dodges_the_ticks(void)
{
	for (uint64_t round_ns = 250 * USP_US; round_ns <= 16 * USP_MS; round_ns *= 2) {
		const struct step step = { .wait_ns = round_ns / 2,
					   .times = 1,
					   .read_ns = 20 * USP_US };
		check_shares((struct step[]){ step, step }, 2, round_ns / USP_US);
	}
}

static void test_waits_that_cannot_be_read_go_to_no_stack(void)
{
	const struct step steps[] = {
		{ .wait_ns = 20 * USP_US, .times = 50, .read_ns = 30 * USP_US },
		{ .wait_ns = 3 * USP_MS, .times = 1, .read_ns = 30 * USP_US },
	};
	const struct simulation simulation = simulate(steps, 2, 0);
	CHECK_EQ(simulation.given_ns[USP_NO_STACK], simulation.true_ns[1]);
	CHECK(fabs(error_of(&simulation, 2)) < 1e-6);
}

static void test_nor_to_a_wait_of_the_same_length(void)
{
	const struct step steps[] = {
		{ .wait_ns = 100 * USP_US, .times = 1, .read_ns = 200 * USP_US },
		{ .wait_ns = 100 * USP_US, .times = 1, .read_ns = 20 * USP_US },
	};
	const struct simulation simulation = simulate(steps, 2, 0);
	CHECK_EQ(simulation.given_ns[1], 0);
	CHECK(fabs(error_of(&simulation, 2)) < MAX_ERROR);
}

static void test_slow_wake_ups_leave_no_time_without_a_stack(void)
{
	const struct step step = { .wait_ns = 1560 * USP_US,
				   .run_ns = 500 * USP_US,
				   .times = 1,
				   .read_ns = 30 * USP_US,
				   .waking_ns = 150 * USP_US };
	for (uint64_t seed = 0; seed < 20; seed++) {
		const struct simulation simulation = simulate(&step, 1, seed);
		CHECK(fabs(error_of(&simulation, 1)) < 1e-3);
	}
}

int main(void)
{
	test_slow_wake_ups_leave_no_time_without_a_stack();
	test_any_mix_of_waits_has_its_shares();
	test_no_rhythm_dodges_the_ticks();
	test_waits_that_cannot_be_read_go_to_no_stack();
	test_nor_to_a_wait_of_the_same_length();
	return 0;
}
