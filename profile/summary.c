#include "profile/summary.h"

#include "base/clock.h"
#include "base/text.h"

#include <inttypes.h>
#include <math.h>

// Nearly every recording has a few unverified samples and a little unsampled time. A cause gets a
// line only if it reaches this share, and this amount.
#define MIN_CAUSE_SHARE 0.005
#define MIN_UNVERIFIED 3
#define MIN_UNSAMPLED_NS (10 * USP_MS)

double usp_percent_without(uint64_t flawed, uint64_t all)
{
	return all ? floor(1000.0 * (double)(all - USP_MIN(all, flawed)) / (double)all) / 10 : 0;
}

static double seconds(uint64_t ns)
{
	return (double)ns / USP_SECOND;
}

static void add_line(struct usp_summary *summary, char *line)
{
	*usp_vector_add(&summary->lines) = line;
}

static void write_shares(struct usp_summary *summary, const struct usp_counts *counts)
{
	uint64_t taken = usp_counts_taken(counts);
	int size = 0;
	if (taken)
		size = snprintf(summary->shares, sizeof(summary->shares),
				"whole %.1f%%, verified %.1f%%, ",
				usp_percent_without(counts->truncated, taken),
				usp_percent_without(counts->unverified, taken));
	snprintf(summary->shares + size, sizeof(summary->shares) - size, "lost %" PRIu64,
		 counts->lost);
}

static void add_times(struct usp_summary *summary, const struct usp_counts *counts,
		      bool knows_unsampled)
{
	struct usp_buffer line = { 0 };
	if (counts->cpu_ns)
		usp_buffer_printf(&line, "CPU time %.2f s, ", seconds(counts->cpu_ns));
	usp_buffer_printf(&line, "sampled %.2f s, in the kernel %.2f s",
			  seconds(counts->sampled_ns), seconds(counts->kernel_ns));
	if (knows_unsampled)
		usp_buffer_printf(&line, ", unsampled %.2f s", seconds(counts->unsampled_ns));
	add_line(summary, usp_buffer_take(&line));
}

// For a profile that has counts and no time.
static void add_time_shares(struct usp_summary *summary, const struct usp_counts *counts)
{
	struct usp_buffer line = { 0 };
	double percent = 100 / (double)counts->samples;
	usp_buffer_printf(&line, "in the kernel %.1f%%", (double)counts->kernel * percent);
	if (counts->unsampled)
		usp_buffer_printf(&line, ", unsampled %.1f%%", (double)counts->unsampled * percent);
	add_line(summary, usp_buffer_take(&line));
}

static bool is_trivial(const struct usp_counts *counts, const struct usp_cause *cause)
{
	double amount = (double)cause->amount;
	// Among many waits, a cause that spoils most running samples would look small.
	uint64_t taken = counts->running ? counts->running : usp_counts_taken(counts);
	if (cause->kind == USP_CAUSE_UNVERIFIED)
		return cause->amount < MIN_UNVERIFIED || amount < MIN_CAUSE_SHARE * (double)taken;
	if (cause->kind == USP_CAUSE_UNSAMPLED)
		return cause->amount < MIN_UNSAMPLED_NS ||
		       amount < MIN_CAUSE_SHARE *
					((double)counts->sampled_ns + (double)counts->unsampled_ns);
	return !cause->amount;
}

static char *cause_line(const struct usp_cause *cause)
{
	const char *kind = usp_cause_kind_names[cause->kind];
	const char *separator = !*cause->reason ? "" : cause->kind == USP_CAUSE_LOST ? " " : ": ";
	if (cause->kind == USP_CAUSE_UNSAMPLED)
		return usp_format("%.2f s %s%s%s", seconds(cause->amount), kind, separator,
				  cause->reason);
	return usp_format("%" PRIu64 " %s%s%s", cause->amount, kind, separator, cause->reason);
}

static int compare_causes(const void *left, const void *right)
{
	const struct usp_cause *a = left, *b = right;
	if (a->kind != b->kind)
		return USP_COMPARE(a->kind, b->kind);
	return a->amount != b->amount ? USP_COMPARE(b->amount, a->amount)
				      : strcmp(a->reason, b->reason);
}

static void add_causes(struct usp_summary *summary, const struct usp_counts *counts)
{
	struct usp_cause causes[USP_MAX_CAUSES + USP_CAUSE_KIND_COUNT];
	size_t count = counts->cause_count;
	memcpy(causes, counts->causes, count * sizeof(*causes));
	// The lines above give the lost samples and the unsampled time, but only shares of these.
	for (enum usp_cause_kind kind = USP_CAUSE_TRUNCATED; kind <= USP_CAUSE_UNVERIFIED; kind++)
		causes[count++] =
			(struct usp_cause){ kind, usp_counts_unexplained(counts, kind), "" };
	qsort(causes, count, sizeof(*causes), compare_causes);
	for (size_t i = 0; i < count; i++) {
		if (!is_trivial(counts, &causes[i]))
			add_line(summary, cause_line(&causes[i]));
	}
}

static void finish(struct usp_summary *summary, const struct usp_counts *counts)
{
	write_shares(summary, counts);
	if (counts->running)
		add_line(summary,
			 usp_format(
				 "running samples %" PRIu64 ", verified %.1f%%", counts->running,
				 usp_percent_without(counts->running_unverified, counts->running)));
	summary->first_cause = summary->lines.count;
	add_causes(summary, counts);
}

void usp_summary_init(struct usp_summary *summary, const struct usp_counts *counts, bool timed)
{
	*summary = (struct usp_summary){ 0 };
	if (timed)
		add_times(summary, counts, true);
	finish(summary, counts);
}

void usp_summary_init_profile(struct usp_summary *summary, const struct usp_profile *profile)
{
	const struct usp_counts *counts = &profile->counts;
	*summary = (struct usp_summary){ 0 };
	// Another profiler's file, say, is silent on both, and a 0 would pass for a finding.
	bool knows_unsampled = counts->cpu_ns || counts->unsampled;
	if (usp_profile_is_timed(profile) && (knows_unsampled || counts->kernel))
		add_times(summary, counts, knows_unsampled);
	else if (counts->samples && (counts->unsampled || counts->kernel))
		add_time_shares(summary, counts);
	finish(summary, counts);
}

void usp_summary_deinit(struct usp_summary *summary)
{
	usp_vector_each (line, &summary->lines)
		free(*line);
	free(summary->lines.items);
}

void usp_summary_append_lines(const struct usp_summary *summary, struct usp_buffer *text)
{
	usp_vector_each (line, &summary->lines) {
		usp_buffer_printf(text, "  ");
		usp_append_printable(text, *line);
		usp_buffer_printf(text, "\n");
	}
}
