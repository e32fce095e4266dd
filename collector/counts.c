#include "collector/counts.h"

static const char *const loss_texts[USP_LOSS_COUNT] = {
	[USP_LOSS_RING] = "in a full ring; lower -F, or raise 'ulimit -l'",
	[USP_LOSS_QUEUE] = "in a full queue; lower -F or --max-depth",
	[USP_LOSS_ABSENCE] = "while unspool was stopped or kept from the CPU",
};

static void add_causes(struct usp_counts *counts, const struct usp_totals *totals)
{
	for (enum usp_stop stop = USP_STOP_ROOT + 1; stop < USP_STOP_COUNT; stop++)
		usp_counts_add_cause(counts, USP_CAUSE_TRUNCATED, totals->by_stop[stop],
				     usp_stop_text(stop));
	for (enum usp_doubt doubt = USP_DOUBT_NONE + 1; doubt < USP_DOUBT_COUNT; doubt++)
		usp_counts_add_cause(counts, USP_CAUSE_UNVERIFIED, totals->by_doubt[doubt],
				     usp_doubt_text(doubt));
	for (enum usp_gap gap = USP_GAP_NONE + 1; gap < USP_GAP_COUNT; gap++)
		usp_counts_add_cause(counts, USP_CAUSE_UNSAMPLED, totals->by_gap[gap],
				     usp_gap_text(gap));
	for (enum usp_loss loss = 0; loss < USP_LOSS_COUNT; loss++)
		usp_counts_add_cause(counts, USP_CAUSE_LOST, totals->lost[loss], loss_texts[loss]);
}

struct usp_counts usp_totals_counts(const struct usp_totals *totals, bool is_timed, bool wall)
{
	struct usp_counts counts = {
		.samples = totals->samples,
		.lost = usp_totals_lost(totals),
		.truncated = totals->samples - totals->unsampled - totals->by_stop[USP_STOP_ROOT],
		.unverified = totals->unverified,
		.unsampled = totals->unsampled,
		.repeats = totals->repeats,
		.running = wall ? totals->running : 0,
		.running_unverified = wall ? totals->running_unverified : 0,
		.sampled_ns = is_timed ? totals->running_weight : 0,
		.kernel_ns = is_timed ? totals->kernel_weight : 0,
		.unsampled_ns = is_timed ? totals->unsampled_weight : 0,
	};
	add_causes(&counts, totals);
	return counts;
}

struct usp_counts usp_session_counts(const struct usp_session_options *options,
				     const struct usp_session_status *status)
{

	return usp_totals_counts(&status->totals, options->event->is_clock, options->profile.wall);
}
