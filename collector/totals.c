#include "collector/totals.h"

const char *usp_doubt_text(enum usp_doubt doubt)
{
	static const char *const texts[USP_DOUBT_COUNT] = {
		[USP_DOUBT_NONE] = "verified",
		[USP_DOUBT_RAN_ON] = "the thread ran on before it was read",
		[USP_DOUBT_NO_HOLD] = "the thread was not held",
		[USP_DOUBT_REFUSED] = "the process's memory may not be read",
		[USP_DOUBT_NOT_READY] = "the runtime had only just been loaded",
		[USP_DOUBT_INCONSISTENT] = "the runtime's frames were half built or unreadable",
		[USP_DOUBT_KERNEL_TICK] = "a tick in the kernel came unforeseen",
		[USP_DOUBT_KERNEL_STACK] = "the stack of a tick in the kernel was not found",
		[USP_DOUBT_NO_REGISTERS] = "the runtime's frames cannot be told without a stop",
	};
	return texts[doubt];
}

const char *usp_gap_text(enum usp_gap gap)
{
	static const char *const texts[USP_GAP_COUNT] = {
		[USP_GAP_NONE] = "sampled",
		[USP_GAP_NO_TICK] = "threads ran between the ticks",
		[USP_GAP_LOST] = "samples were lost",
		[USP_GAP_SWITCHES] = "context switches, during which no timer runs",
		[USP_GAP_ENDED] = "the start and end of processes",
		[USP_GAP_STOPS] = "the kernel's work for unspool's stops",
	};
	return texts[gap];
}

static void add_each(uint64_t *sums, const uint64_t *more, size_t count)
{
	for (size_t i = 0; i < count; i++)
		sums[i] += more[i];
}

void usp_totals_add(struct usp_totals *totals, const struct usp_totals *more)
{
	totals->samples += more->samples;
	totals->filtered += more->filtered;
	totals->unsampled += more->unsampled;
	totals->unverified += more->unverified;
	totals->repeats += more->repeats;
	totals->running += more->running;
	totals->running_unverified += more->running_unverified;
	totals->running_weight += more->running_weight;
	totals->kernel_weight += more->kernel_weight;
	totals->unsampled_weight += more->unsampled_weight;
	add_each(totals->lost, more->lost, USP_LOSS_COUNT);
	add_each(totals->by_stop, more->by_stop, USP_STOP_COUNT);
	add_each(totals->by_gap, more->by_gap, USP_GAP_COUNT);
	add_each(totals->by_doubt, more->by_doubt, USP_DOUBT_COUNT);
}
