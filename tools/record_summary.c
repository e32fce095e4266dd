// What `unspool record` says of a recording, while it runs and at its end.
#include "base/clock.h"
#include "base/text.h"
#include "profile/rank.h"
#include "record.h"

#include <inttypes.h>
#include <math.h>

#define LOW_VERIFIED_PERCENT 90
#define LOW_SAMPLED_SHARE 0.8
// CPU time is counted in steps of 10 ms, so less than this says little.
#define MIN_TELLING_TIME_NS (300 * USP_MS)

enum { HOTTEST_COUNT = 5, MAX_NAME_SIZE = 100 };

// Rounded down, so that 100.0% means all.
static double percent(uint64_t part, uint64_t whole)
{
	return whole ? floor(1000.0 * (double)part / (double)whole) / 10 : 0;
}

static double seconds(uint64_t ns)
{
	return (double)ns / USP_SECOND;
}

static void append_counts(struct usp_buffer *text, const struct usp_totals *totals)
{
	usp_buffer_printf(text, "samples %" PRIu64, totals->samples);
	if (totals->samples)
		usp_buffer_printf(text, ", whole %.1f%%, verified %.1f%%",
				  percent(totals->by_stop[USP_STOP_ROOT], totals->samples),
				  percent(totals->samples - totals->unverified, totals->samples));
	usp_buffer_printf(text, ", lost %" PRIu64, usp_totals_lost(totals));
	if (totals->filtered)
		usp_buffer_printf(text, ", filtered out %" PRIu64, totals->filtered);
}

void usp_record_show_progress(const struct usp_session_status *status, uint64_t elapsed_ns)
{
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer text = { 0 };
	usp_buffer_printf(&text, "unspool: %.0f s, ", seconds(elapsed_ns));
	append_counts(&text, &status->totals);
	usp_buffer_printf(&text, "; Ctrl-C stops");
	usp_status(usp_buffer_text(&text));
}

static void append_causes(struct usp_buffer *text, const struct usp_session_status *status)
{
	const struct usp_totals *totals = &status->totals;
	for (enum usp_stop stop = USP_STOP_ROOT + 1; stop < USP_STOP_COUNT; stop++)
		if (totals->by_stop[stop])
			usp_buffer_printf(text, "  %" PRIu64 " truncated: %s\n",
					  totals->by_stop[stop], usp_stop_text(stop));
	static const char *const losses[USP_LOSS_COUNT] = {
		[USP_LOSS_RING] = "in a full ring; lower -F, or raise 'ulimit -l'",
		[USP_LOSS_QUEUE] = "in a full queue; lower -F or --max-depth",
		[USP_LOSS_ABSENCE] = "while unspool was stopped or kept from the CPU",
	};
	for (size_t cause = 0; cause < USP_LOSS_COUNT; cause++)
		if (totals->lost[cause])
			usp_buffer_printf(text, "  %" PRIu64 " lost %s\n", totals->lost[cause],
					  losses[cause]);
	if (status->lost_records)
		usp_buffer_printf(text, "  %" PRIu64 " records of mappings and forks dropped\n",
				  status->lost_records);
}

static void append_advice(struct usp_buffer *text, const struct usp_session_options *options,
			  const struct usp_session_status *status)
{
	const struct usp_totals *totals = &status->totals;
	uint64_t late = totals->by_doubt[USP_DOUBT_RAN_ON];
	if (totals->samples && !status->by_ptrace && options->hold == USP_HOLD_PREEMPT &&
	    percent(totals->samples - late, totals->samples) < LOW_VERIFIED_PERCENT)
		usp_buffer_printf(text,
				  "  under %d%% are verified: threads ran on before they were "
				  "read; try --hold=ptrace\n",
				  LOW_VERIFIED_PERCENT);
	if (!options->pid || !options->event->is_clock)
		return;
	uint64_t unseen_ns = status->sees_kernel ? 0 : status->kernel_ns;
	uint64_t visible_ns = status->user_ns + status->kernel_ns - unseen_ns;
	// An orphan's time passes to no process of the tree when it ends.
	uint64_t all_ns = USP_MAX(visible_ns + unseen_ns, totals->running_weight);
	usp_buffer_printf(text, "  CPU time %.2f s, sampled %.2f s, kernel time unseen %.2f s\n",
			  seconds(all_ns), seconds(totals->running_weight), seconds(unseen_ns));
	uint64_t taken_ns =
		totals->running_weight + usp_totals_lost(totals) * (USP_SECOND / options->rate_hz);
	if (visible_ns >= MIN_TELLING_TIME_NS &&
	    seconds(taken_ns) < LOW_SAMPLED_SHARE * seconds(visible_ns))
		usp_buffer_printf(text,
				  "  much CPU time has no samples: a process or thread shorter "
				  "than one period gets none; try a higher -F\n");
	else if (!totals->samples && !totals->filtered && !options->profile.wall)
		usp_buffer_printf(text, "  the target hardly ran; --wall shows where it waits\n");
}

static void append_hottest(struct usp_buffer *text, const struct usp_profile *profile)
{
	struct usp_ranking ranking;
	usp_ranking_init(&ranking, profile, &(struct usp_rank_options){ 0 });
	for (size_t i = 0; i < USP_MIN(ranking.rows.count, HOTTEST_COUNT); i++) {
		const struct usp_rank_row *row = &ranking.rows.items[i];
		if (row->self.weight <= 0)
			break;
		if (!i)
			usp_buffer_printf(text, "    self   total  hottest functions\n");
		usp_buffer_printf(text, "  %5.1f%%  %5.1f%%  ",
				  percent(row->self.weight, ranking.all.weight),
				  percent(row->total.weight, ranking.all.weight));
		USP_CLEANUP(usp_freep) char *name = usp_strndup(row->label, MAX_NAME_SIZE);
		usp_append_printable(text, name);
		usp_buffer_printf(text, "%s\n", strlen(row->label) > MAX_NAME_SIZE ? "..." : "");
	}
	usp_ranking_deinit(&ranking);
}

void usp_record_show_summary(const struct usp_record_options *options,
			     const struct usp_session_status *status,
			     const struct usp_profile *profile, const char *written)
{
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer text = { 0 };
	usp_buffer_printf(&text, "unspool: ");
	append_counts(&text, &status->totals);
	usp_buffer_printf(&text, "\n");
	append_causes(&text, status);
	append_advice(&text, &options->session, status);
	if (profile)
		append_hottest(&text, profile);
	if (*written) {
		usp_buffer_printf(&text, "  wrote ");
		usp_append_printable(&text, written);
		usp_buffer_printf(&text, "\n");
	}
	usp_status("");
	fputs(usp_buffer_text(&text), stderr);
}
