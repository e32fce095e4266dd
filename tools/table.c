#include "table.h"

#include "base/text.h"
#include "command.h"
#include "profile/summary.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>

void usp_ignore_write_signals(void)
{
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
}

struct usp_error *usp_finish_stdout(void)
{
	if (fflush(stdout) == 0 && !ferror(stdout))
		return NULL;
	return usp_error_os(errno, "cannot write to standard output");
}

void usp_print_styled(const char *style, const char *format, ...)
{
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer raw = { 0 };
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer safe = { 0 };
	va_list args;
	va_start(args, format);
	usp_buffer_vprintf(&raw, format, args);
	va_end(args);
	usp_append_printable(&safe, usp_buffer_text(&raw));
	// Asking the terminal must not hide why a write failed.
	int code = errno;
	bool styled = style && usp_use_colour(stdout);
	errno = code;
	if (styled)
		printf("\033[%sm%s\033[m", style, usp_buffer_text(&safe));
	else
		fputs(usp_buffer_text(&safe), stdout);
}

void usp_print_function(enum usp_language language, const char *label)
{
	static const char *const styles[USP_LANGUAGE_COUNT] = {
		[USP_LANGUAGE_NATIVE] = USP_STYLE_FAINT,
		[USP_LANGUAGE_KERNEL] = "33",
		[USP_LANGUAGE_JIT] = "32",
		[USP_LANGUAGE_PYTHON] = "34",
		[USP_LANGUAGE_RUBY] = "31",
		[USP_LANGUAGE_LUA] = "36",
		[USP_LANGUAGE_BEAM] = "35",
		[USP_LANGUAGE_MARKER] = USP_STYLE_FAINT,
	};
	usp_print_styled(styles[language], "  %-8s", usp_language_names[language]);
	usp_print_styled(NULL, "  %s", label);
	putchar('\n');
}

size_t usp_rows_to_show(size_t count, size_t top)
{
	return top ? USP_MIN(count, top) : count;
}

void usp_print_rows_left_out(size_t count, size_t top)
{
	if (usp_rows_to_show(count, top) == count)
		return;
	usp_print_styled(USP_STYLE_FAINT, "... and %zu more; --top 0 shows all", count - top);
	putchar('\n');
}

void usp_print_summary(const struct usp_profile *profile)
{
	USP_CLEANUP(usp_summary_deinit) struct usp_summary summary;
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer lines = { 0 };
	usp_summary_init_profile(&summary, profile);
	usp_summary_append_lines(&summary, &lines);
	printf("%s\n%s", summary.shares, usp_buffer_text(&lines));
}

void usp_print_json_text(const char *key, const char *text)
{
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer json = { 0 };
	usp_append_json(&json, key);
	usp_buffer_printf(&json, ": ");
	usp_append_json(&json, text);
	fputs(usp_buffer_text(&json), stdout);
}

void usp_print_json_type(const struct usp_profile *profile)
{
	usp_print_json_text("type", usp_weight_name(profile));
	printf(", ");
	usp_print_json_text("unit", usp_weight_unit(profile));
}

static void print_json_number(const char *key, uint64_t number)
{
	printf(", \"%s\": %" PRIu64, key, number);
}

static void print_json_share(const char *key, uint64_t flawed, uint64_t all)
{
	if (all)
		printf(", \"%s\": %.1f", key, usp_percent_without(flawed, all));
}

static void print_json_causes(const struct usp_counts *counts)
{
	printf(", \"causes\": [");
	for (size_t i = 0; i < counts->cause_count; i++) {
		const struct usp_cause *cause = &counts->causes[i];
		printf("%s{\"kind\": \"%s\", ", i ? ", " : "", usp_cause_kind_names[cause->kind]);
		usp_print_json_text("reason", cause->reason);
		print_json_number(cause->kind == USP_CAUSE_UNSAMPLED ? "ns" : "samples",
				  cause->amount);
		printf("}");
	}
	printf("]");
}

void usp_print_json_counts(const struct usp_profile *profile)
{
	const struct usp_counts *counts = &profile->counts;
	printf("\"lost\": %" PRIu64, counts->lost);
	print_json_number("truncated", counts->truncated);
	print_json_number("unverified", counts->unverified);
	print_json_number("kernel_samples", counts->kernel);
	print_json_number("unsampled_samples", counts->unsampled);
	print_json_share("whole_percent", counts->truncated, usp_counts_taken(counts));
	print_json_share("verified_percent", counts->unverified, usp_counts_taken(counts));
	if (counts->running)
		print_json_number("running_samples", counts->running);
	print_json_share("running_verified_percent", counts->running_unverified, counts->running);
	if (usp_profile_is_timed(profile)) {
		if (counts->cpu_ns)
			print_json_number("cpu_ns", counts->cpu_ns);
		print_json_number("sampled_ns", counts->sampled_ns);
		print_json_number("kernel_ns", counts->kernel_ns);
		print_json_number("unsampled_ns", counts->unsampled_ns);
	}
	print_json_causes(counts);
}

const char *usp_weight_name(const struct usp_profile *profile)
{
	size_t column = usp_profile_weight_column(profile);
	return usp_profile_string(profile, profile->value_types.items[column].name);
}

const char *usp_weight_unit(const struct usp_profile *profile)
{
	size_t column = usp_profile_weight_column(profile);
	return usp_profile_string(profile, profile->value_types.items[column].unit);
}
