#include "ticker.h"

#include "base/clock.h"
#include "base/hash.h"

#include <math.h>

#define MIN_SLOT_NS (250 * USP_US)
#define MAX_SLOT_NS (10 * USP_MS)
// A long recording has many reads anyway, so its shortest slot grows, up to this.
#define MATURE_SLOT_NS (2 * USP_MS)
#define DEMAND_LASTS_NS (500 * USP_MS)
#define MAX_DELAY_NS (60 * USP_US)
#define DELAY_STEP_NS (USP_US / 4)
#define LATE_NS (50 * USP_US)
// Reading a crowd of threads that have just gone idle says nothing of the next tick's cost.
#define MAX_COST_NS USP_MS

enum {
	TICKS_PER_WAIT = 2,
	MATURING_TICKS = 5000,
	COST_MEMORY = 64,
	// A slot is this many times the work of a tick, at least.
	REST_FACTOR = 10,
};

uint64_t usp_ticker_draw(struct usp_ticker *ticker, uint64_t bound)
{
	return usp_hash_u64(usp_hash_u64(ticker->random++)) % bound;
}

static void plan(struct usp_ticker *ticker, uint64_t start_ns, uint64_t slot_ns)
{
	ticker->next = (struct usp_tick){ .time_ns = start_ns + usp_ticker_draw(ticker, slot_ns),
					  .slot_ns = slot_ns,
					  .slot_end_ns = start_ns + slot_ns };
}

void usp_ticker_init(struct usp_ticker *ticker, uint64_t max_slot_ns, uint64_t now_ns)
{
	*ticker = (struct usp_ticker){
		.start_ns = now_ns,
		.max_slot_ns = USP_MIN(max_slot_ns, MAX_SLOT_NS),
		.random = now_ns,
		.demand = (double)DEMAND_LASTS_NS / USP_MS,
	};
	plan(ticker, now_ns, MIN_SLOT_NS);
}

void usp_ticker_note_waits(struct usp_ticker *ticker, uint64_t count, uint64_t span_ns)
{
	// Waits that take little of the time are not worth many ticks, however many they are.
	ticker->demand += TICKS_PER_WAIT * fmin((double)count, 2.0 * (double)span_ns / MIN_SLOT_NS);
}

struct usp_tick usp_ticker_take(struct usp_ticker *ticker, uint64_t now_ns)
{
	struct usp_tick tick = ticker->next;
	uint64_t delay_ns = now_ns - tick.time_ns;
	if (delay_ns < ticker->delay_ns)
		ticker->delay_ns -= DELAY_STEP_NS;
	else if (ticker->delay_ns < MAX_DELAY_NS)
		ticker->delay_ns += DELAY_STEP_NS;
	tick.is_late = delay_ns > ticker->delay_ns + LATE_NS;
	tick.time_ns += USP_MIN(delay_ns, ticker->delay_ns);
	tick.slot_end_ns += ticker->delay_ns;
	return tick;
}

void usp_ticker_advance(struct usp_ticker *ticker, uint64_t taken_ns, uint64_t now_ns)
{
	const struct usp_tick *last = &ticker->next;
	double cost_ns = (double)USP_MIN(now_ns - taken_ns, MAX_COST_NS);
	ticker->cost_ns += (cost_ns - ticker->cost_ns) / COST_MEMORY;
	ticker->demand *= 1 - (double)last->slot_ns / DEMAND_LASTS_NS;
	uint64_t slot_ns = USP_MIN((now_ns - ticker->start_ns) / MATURING_TICKS, MATURE_SLOT_NS);
	slot_ns = USP_MAX(slot_ns, (uint64_t)(DEMAND_LASTS_NS / (ticker->demand + 1)));
	slot_ns = USP_MAX(slot_ns, (uint64_t)(REST_FACTOR * ticker->cost_ns));
	slot_ns = USP_MIN(USP_MAX(slot_ns, MIN_SLOT_NS), ticker->max_slot_ns);
	// Slots that have passed meanwhile go without a tick.
	plan(ticker, USP_MAX(last->slot_end_ns, now_ns - USP_MIN(now_ns, slot_ns / 2)), slot_ns);
}
