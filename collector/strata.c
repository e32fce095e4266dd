#include "strata.h"

#include <math.h>

// The bounds of the strata lie between the lengths that programs often ask for.
#define FIRST_BOUND_NS (45 * USP_US)
// A tick in the timer slack of a sleep on its CPU ends that sleep, which then cannot be read.
#define SLACK_NS (60 * USP_US)
// A wait that ends this soon after its read may have been drawn out by it.
#define GUARD_NS (5 * USP_US)
// A thread that is waking cannot be read either, and on an idle CPU of a guest that takes this
// long. It costs every stack of a stratum alike. Much shorter waits are left to the early reads.
#define WAKE_UP_NS (100.0 * USP_US)
#define MIN_LENGTH_TO_EXCUSE_NS (360 * USP_US)
// So early in a wait, a thread is still blocked, however long it then has to queue for a CPU.
#define EARLY_NS (40 * USP_US)
#define MIN_AGE_NS USP_SECOND
#define MAX_AGE_NS (8 * USP_SECOND)

enum {
	MIN_HITS = 16,
	// How far the hits may fall short of the time by chance, in standard deviations.
	CHANCE_DEVIATIONS = 3,
};

// The bounds on the end of a wait that cannot be read, in units of the time in which a hit is late.
#define LONG_LATE_FACTOR 0.5
#define SHORT_LATE_FACTOR 4.0

void usp_stratum_deinit(struct usp_stratum *stratum)
{
	free(stratum->stacks.items);
}

void usp_stratum_add_time(struct usp_stratum *stratum, int64_t span_ns, uint64_t end_ns)
{
	if (!stratum->since_ns && span_ns > 0)
		stratum->since_ns = end_ns - USP_MIN(end_ns - 1, (uint64_t)span_ns);
	stratum->time_ns += span_ns;
}

void usp_stratum_add_evidence(struct usp_stratum *stratum, const struct usp_evidence *evidence)
{
	stratum->hit_count += evidence->hit_ns > 0;
	stratum->early_variance += evidence->early_ns * evidence->early_ns;
	usp_vector_each (stack, &stratum->stacks) {
		if (stack->key != evidence->key)
			continue;
		stack->hit_ns += evidence->hit_ns;
		stack->known_ns += evidence->known_ns;
		stack->early_ns += evidence->early_ns;
		stack->late_ns += evidence->late_ns;
		return;
	}
	*usp_vector_add(&stratum->stacks) = *evidence;
}

bool usp_stratum_is_due(const struct usp_stratum *stratum, uint64_t now_ns)
{
	uint64_t age_ns = stratum->hit_count >= MIN_HITS ? MIN_AGE_NS : MAX_AGE_NS;
	return stratum->since_ns && now_ns > stratum->since_ns + age_ns;
}

// The most that a stack can have lost at the ends of its waits. If most of its hits were late, its
// waits are so short that many more ended before any read could.
static double late_claim(const struct usp_evidence *stack)
{
	double part = stack->late_ns < stack->hit_ns ? stack->late_ns / stack->hit_ns : 1;
	return stack->late_ns *
	       (LONG_LATE_FACTOR + (SHORT_LATE_FACTOR - LONG_LATE_FACTOR) * part * part);
}

// A stack's claim to the time that the hits have missed. `scale` fits early_ns to the clocks.
static double claim(const struct usp_evidence *stack, double scale)
{
	return late_claim(stack) +
	       fmax(stack->early_ns * scale - stack->known_ns - stack->hit_ns, 0);
}

void usp_stratum_settle(struct usp_stratum *stratum,
			void (*give)(void *context, uint64_t key, int64_t span_ns), void *context)
{
	struct usp_evidence sum = { 0 };
	usp_vector_each (stack, &stratum->stacks) {
		sum.hit_ns += stack->hit_ns;
		sum.known_ns += stack->known_ns;
		sum.early_ns += stack->early_ns;
		sum.late_ns += late_claim(stack);
	}
	double time_ns = fmax((double)stratum->time_ns, 0), claims_ns = 0;
	// The early reads are fitted to the clocks only if chance explains what they lack.
	double all_ns = time_ns + sum.known_ns;
	bool fits = all_ns < sum.early_ns + CHANCE_DEVIATIONS * sqrt(stratum->early_variance);
	double scale = fits ? all_ns / sum.early_ns : 1;
	usp_vector_each (stack, &stratum->stacks)
		claims_ns += claim(stack, scale);

	// What the hits do not explain goes to the claims. What is left then goes to the hits if
	// chance explains it, and else to no stack.
	double missed_ns = fmax(time_ns - sum.hit_ns, 0);
	double chance_ns = CHANCE_DEVIATIONS * sqrt(stratum->variance) + stratum->excused_ns;
	double claimed_ns = fmin(missed_ns, sum.late_ns);
	if (sum.early_ns > 0 && missed_ns > chance_ns)
		claimed_ns = fmin(missed_ns, claims_ns);
	double hits_ns = missed_ns - claimed_ns > chance_ns ? sum.hit_ns : time_ns - claimed_ns;

	int64_t left_ns = stratum->time_ns;
	usp_vector_each (stack, &stratum->stacks) {
		double span_ns = (sum.hit_ns > 0 ? hits_ns * stack->hit_ns / sum.hit_ns : 0) +
				 (claims_ns > 0 ? claimed_ns * claim(stack, scale) / claims_ns : 0);
		give(context, stack->key, (int64_t)span_ns);
		left_ns -= (int64_t)span_ns;
	}
	if (left_ns > 0)
		give(context, USP_NO_STACK, left_ns);
	// Without switch records the time is a difference of clocks, which may be ahead for a
	// while.
	*stratum = (struct usp_stratum){
		.time_ns = USP_MIN(left_ns, 0),
		.stacks = { stratum->stacks.items, 0, stratum->stacks.capacity },
	};
}

static size_t index_of(uint64_t length_ns)
{
	size_t index = 0;
	while (length_ns >= FIRST_BOUND_NS << index)
		index++;
	return index;
}

// A tick in the first part of a wait, the window, leads to a read whatever the thread waits for.
// So only such a tick counts, and it stands for the rest of the wait as well.
static struct usp_evidence weigh(uint64_t start_ns, uint64_t end_ns,
				 const struct usp_reading *reading)
{
	struct usp_evidence evidence = { .key = reading->key };
	double length_ns = (double)(end_ns - start_ns);
	double age_ns = (double)(int64_t)(reading->tick_ns - start_ns);
	double window_ns = fmax(length_ns - SLACK_NS, length_ns / 2);
	// Once the stack is known, later ticks could only confirm it.
	double rest_ns = window_ns - fmax((double)(int64_t)(reading->slot_end_ns - start_ns), 0);
	evidence.known_ns = fmax(rest_ns, 0) * length_ns / window_ns;
	// A stack that is slow to read has a shorter window.
	window_ns = fmin(window_ns,
			 length_ns - (double)(reading->end_ns - reading->tick_ns + GUARD_NS));
	// A tick from before the wait was kept back until the thread left the CPU.
	if (age_ns < 0 || age_ns >= window_ns)
		return evidence;
	// The bound keeps a read that only just fitted from outweighing all others.
	window_ns = fmax(window_ns, length_ns / 8);
	evidence.hit_ns = reading->weight_ns * length_ns / window_ns;
	if (age_ns < EARLY_NS)
		evidence.early_ns = reading->weight_ns * length_ns / fmin(window_ns, EARLY_NS);
	return evidence;
}

int64_t usp_strata_add_wait(struct usp_stratum *strata, uint64_t start_ns, uint64_t end_ns,
			    const struct usp_reading *reading)
{
	int64_t length_ns = (int64_t)(end_ns - start_ns), known_ns = 0;
	if (!length_ns || end_ns - start_ns >= USP_LONG_WAIT_NS)
		return length_ns;
	struct usp_stratum *stratum = &strata[index_of(length_ns)];
	if (reading) {
		const struct usp_evidence evidence = weigh(start_ns, end_ns, reading);
		usp_stratum_add_evidence(stratum, &evidence);
		stratum->variance += evidence.hit_ns * evidence.hit_ns;
		known_ns = (int64_t)evidence.known_ns;
	}
	if (length_ns >= (int64_t)MIN_LENGTH_TO_EXCUSE_NS)
		stratum->excused_ns += fmin(WAKE_UP_NS, (double)length_ns / 5);
	usp_stratum_add_time(stratum, length_ns - known_ns, end_ns);
	return known_ns;
}
