// What `unspool record` says of a recording, while it runs and at its end.
#include "base/clock.h"
#include "base/text.h"
#include "collector/counts.h"
#include "profile/rank.h"
#include "profile/summary.h"
#include "record.h"

#include <inttypes.h>

#define LOW_VERIFIED_PERCENT 90

enum { HOTTEST_COUNT = 5, MAX_NAME_SIZE = 100 };

uint64_t usp_record_cpu_ns(const struct usp_record_options *options,
			   const struct usp_session_status *status)
{
	if (!options->session.pid || !options->session.event->is_clock)
		return 0;
	// An orphan's time passes to no process of the tree when it ends.
	uint64_t cpu_ns = USP_MAX(status->cpu_ns,
				  status->totals.running_weight + status->totals.unsampled_weight);
	return USP_MAX(cpu_ns, 1);
}

static void append_counts(struct usp_buffer *text, const struct usp_totals *totals,
			  const struct usp_summary *summary)
{
	usp_buffer_printf(text, "samples %" PRIu64 ", %s", totals->samples, summary->shares);
	if (totals->filtered)
		usp_buffer_printf(text, ", filtered out %" PRIu64, totals->filtered);
}

void usp_record_show_progress(const struct usp_session_status *status, uint64_t elapsed_ns)
{
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer text = { 0 };
	USP_CLEANUP(usp_summary_deinit) struct usp_summary summary;
	const struct usp_counts counts = usp_totals_counts(&status->totals, false, false);
	usp_summary_init(&summary, &counts, false);
	usp_buffer_printf(&text, "unspool: %.0f s, ", (double)elapsed_ns / USP_SECOND);
	append_counts(&text, &status->totals, &summary);
	usp_buffer_printf(&text, "; Ctrl-C stops");
	usp_status(usp_buffer_text(&text));
}

static void append_advice(struct usp_buffer *text, const struct usp_session_options *options,
			  const struct usp_session_status *status)
{
	const struct usp_totals *totals = &status->totals;
	if (status->lost_records)
		usp_buffer_printf(text, "  %" PRIu64 " records of mappings and forks dropped\n",
				  status->lost_records);
	usp_hold_counts_append(&status->holds, text);
	if (status->pauses.count) {
		usp_buffer_printf(text, "  ");
		usp_pauses_append(&status->pauses, text);
		usp_buffer_printf(text, "\n");
	}
	// Only a running thread is held, and with --wall the waits would hide its failures.
	uint64_t late = USP_MIN(totals->by_doubt[USP_DOUBT_RAN_ON], totals->running_unverified);
	if (totals->running && !status->by_ptrace &&
	    (options->hold == USP_HOLD_AUTO || options->hold == USP_HOLD_PREEMPT) &&
	    usp_percent_without(late, totals->running) < LOW_VERIFIED_PERCENT)
		usp_buffer_printf(text,
				  "  under %d%% are verified: threads ran on before they were "
				  "read; try --hold=ptrace\n",
				  LOW_VERIFIED_PERCENT);
	if (options->pid && options->event->is_clock && !totals->samples && !totals->filtered &&
	    !options->profile.wall)
		usp_buffer_printf(text, "  the target hardly ran; --wall shows where it waits\n");
}

// All of it, with the start, the naming and the writing.
static void append_overhead(struct usp_buffer *text, const struct usp_session_options *options,
			    const struct usp_session_status *status, uint64_t target_ns)
{
	const double own_ns = (double)usp_clock_ns(CLOCK_PROCESS_CPUTIME_ID);
	const double outside_ns = (double)usp_clock_ns(CLOCK_THREAD_CPUTIME_ID);
	if (!options->pid && options->event->is_clock)
		target_ns = status->totals.running_weight + status->totals.unsampled_weight;
	usp_buffer_printf(text, "  overhead");
	// Of next to no time, a share says nothing.
	if (target_ns >= USP_MS)
		usp_buffer_printf(text, " %.1f%%", 100 * own_ns / (double)target_ns);
	usp_buffer_printf(text,
			  ": unspool used %.2f s of CPU, %.2f s of it to start, name and write\n",
			  own_ns / USP_SECOND, outside_ns / USP_SECOND);
	if (status->lowest_rate_hz)
		usp_buffer_printf(
			text, "  the rate was lowered from %u Hz, as far as %u Hz, to limit that\n",
			options->rate_hz, status->lowest_rate_hz);
}

static void append_share(struct usp_buffer *text, struct usp_amount part, struct usp_amount all)
{
	usp_buffer_printf(text, "  %5.1f%%",
			  usp_percent_without(all.weight - part.weight, all.weight));
}

static void append_hottest(struct usp_buffer *text, const struct usp_profile *profile)
{
	USP_CLEANUP(usp_ranking_deinit) struct usp_ranking ranking;
	usp_ranking_init(&ranking, profile, &(struct usp_rank_options){ 0 });
	for (size_t i = 0; i < USP_MIN(ranking.rows.count, HOTTEST_COUNT); i++) {
		const struct usp_rank_row *row = &ranking.rows.items[i];
		if (row->self.weight <= 0)
			break;
		if (!i)
			usp_buffer_printf(text, "    self%s   total  hottest functions\n",
					  ranking.kernel.weight ? "  kernel" : "");
		append_share(text, row->self, ranking.all);
		if (ranking.kernel.weight)
			append_share(text, row->kernel, ranking.all);
		append_share(text, row->total, ranking.all);
		usp_buffer_printf(text, "  ");
		USP_CLEANUP(usp_freep) char *name = usp_strndup(row->label, MAX_NAME_SIZE);
		usp_append_printable(text, name);
		usp_buffer_printf(text, "%s\n", strlen(row->label) > MAX_NAME_SIZE ? "..." : "");
	}
}

void usp_record_show_summary(const struct usp_record_options *options,
			     const struct usp_session_status *status,
			     const struct usp_profile *profile, const char *written)
{
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer text = { 0 };
	const struct usp_session_options *session = &options->session;
	struct usp_counts counts = usp_session_counts(session, status);
	counts.cpu_ns = usp_record_cpu_ns(options, status);
	USP_CLEANUP(usp_summary_deinit) struct usp_summary summary;
	usp_summary_init(&summary, &counts, session->event->is_clock);
	usp_buffer_printf(&text, "unspool: ");
	append_counts(&text, &status->totals, &summary);
	usp_buffer_printf(&text, "\n");
	usp_summary_append_lines(&summary, &text);
	append_overhead(&text, session, status, counts.cpu_ns);
	append_advice(&text, session, status);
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
