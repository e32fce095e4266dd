// unspool diff: compare two profiles, and gate a build on the result.
#include "profile/diff.h"

#include "input.h"
#include "profile/flame.h"
#include "profile/output.h"
#include "profile/rank.h"
#include "table.h"

#include <inttypes.h>
#include <limits.h>
#include <math.h>

enum {
	OPTION_FAIL_ABOVE = USP_INPUT_OPTIONS_END,
	OPTION_DRIFT,
	OPTION_JSON,
	OPTION_RELATIVE,
};

enum {
	EXIT_REGRESSION = 3,
	DEFAULT_TOP = 20,
	DEFAULT_DRIFT_PERCENT = 75,
	MAX_PERCENT = 1000000,
};

// A smaller difference in the speed of the machine is not worth a message.
#define MIN_TOLD_PERCENT 0.5

struct options {
	struct usp_input_options input;
	struct usp_diff_options diff;
	bool json, has_top, has_limit;
	size_t top;
	double limit_percent;
};

static void options_deinit(struct options *options)
{
	usp_input_options_deinit(&options->input);
}

static double parse_percent(const char *option)
{
	if (usp_ends_with(optarg, "%"))
		optarg[strlen(optarg) - 1] = '\0';
	return usp_parse_number(&usp_command_diff, option, optarg, 0, MAX_PERCENT);
}

static void take_option(struct options *options, int option)
{
	const struct usp_command *command = &usp_command_diff;
	switch (option) {
	case 'o':
		if (!usp_ends_with(optarg, ".svg") && !usp_ends_with(optarg, ".html"))
			usp_usage_error(command, "a diff is written as .svg or .html, not as '%s'",
					optarg);
		*usp_vector_add(&options->input.outputs) = optarg;
		break;
	case 'n':
		options->top = usp_parse_integer(command, "--top", optarg, 0, INT_MAX);
		options->has_top = true;
		break;
	case OPTION_FAIL_ABOVE:
		options->limit_percent = parse_percent("--fail-above");
		options->has_limit = true;
		break;
	case OPTION_DRIFT:
		options->diff.max_drift_percent = parse_percent("--drift");
		break;
	case OPTION_JSON:
		options->json = true;
		break;
	case OPTION_RELATIVE:
		options->diff.relative = true;
		break;
	default:
		usp_input_take_option(command, &options->input, option);
	}
}

static void print_change(const struct usp_change *change)
{
	const char *style = change->percent > 0 ? USP_STYLE_RED : USP_STYLE_GREEN;
	usp_print_styled(change->significant ? style : USP_STYLE_FAINT, " %+7.1f%% %-5s",
			 change->percent, change->significant || !change->percent ? "" : "noise");
}

static void print_side(const char *name, const struct usp_profile *profile)
{
	size_t column;
	printf("%s: ", name);
	if (usp_profile_find_column(profile, "samples", &column))
		printf("samples %" PRIu64 ", ", profile->counts.samples);
	usp_print_summary(profile);
}

static void print_summary(const struct options *options, const struct usp_diff *diff)
{
	const char *unit = usp_weight_unit(diff->after);
	char before[USP_VALUE_TEXT_SIZE], after[USP_VALUE_TEXT_SIZE];
	usp_print_styled(NULL, "%s: %s before, %s after", usp_weight_name(diff->after),
			 usp_value_text(diff->whole.before / diff->before_scale, unit, before),
			 usp_value_text(diff->whole.after, unit, after));
	if (options->diff.relative)
		printf("; BEFORE is scaled by %.3g to compare shares\n", diff->before_scale);
	else
		printf(": %+.1f%%%s\n", diff->whole.percent,
		       diff->whole.significant || !diff->noise_known
			       ? ""
			       : ", which is within sampling noise");
	print_side("before", diff->before);
	print_side("after", diff->after);
	if (diff->slowdown)
		printf("the machine's speed alone would give %+.1f%%\n",
		       100 * (diff->slowdown - 1));
}

static bool has_kernel_time(const struct usp_diff *diff)
{
	usp_vector_each (row, &diff->rows) {
		if (row->kernel.before || row->kernel.after)
			return true;
	}
	return false;
}

static void print_text(const struct options *options, const struct usp_diff *diff)
{
	const char *unit = usp_weight_unit(diff->after);
	print_summary(options, diff);
	putchar('\n');
	bool has_kernel = has_kernel_time(diff);
	usp_print_styled(USP_STYLE_BOLD, "%11s %10s %8s %5s%s %8s %5s  %-8s  %s", "SELF BEFORE",
			 "AFTER", "SELF", "", has_kernel ? "   KERNEL      " : "", "TOTAL", "",
			 "LANGUAGE", "FUNCTION");
	putchar('\n');
	for (size_t i = 0; i < usp_rows_to_show(diff->rows.count, options->top); i++) {
		const struct usp_diff_row *row = &diff->rows.items[i];
		char before[USP_VALUE_TEXT_SIZE], after[USP_VALUE_TEXT_SIZE];
		printf("%11s %10s", usp_value_text(row->self.before, unit, before),
		       usp_value_text(row->self.after, unit, after));
		print_change(&row->self);
		if (has_kernel)
			print_change(&row->kernel);
		print_change(&row->total);
		usp_print_function(row->language, row->label);
	}
	usp_print_rows_left_out(diff->rows.count, options->top);
}

static void print_json_change(const char *key, const struct usp_change *change)
{
	printf(", \"%s\": {\"before\": %.15g, \"after\": %.15g, \"percent\": %.4f, \"sigmas\": %.2f, "
	       "\"significant\": %s}",
	       key, change->before, change->after, change->percent, change->sigmas,
	       change->significant ? "true" : "false");
}

static void print_json_side(const char *key, const struct usp_profile *profile)
{
	printf(", \"%s\": {", key);
	usp_print_json_counts(profile);
	printf("}");
}

static void print_json(const struct options *options, const struct usp_diff *diff, bool failed)
{
	printf("{");
	usp_print_json_type(diff->after);
	printf(", \"before_scale\": %.15g", diff->before_scale);
	if (options->has_limit)
		printf(", \"regression\": %s, \"drift_percent\": %.4f", failed ? "true" : "false",
		       100 * (diff->drift - 1));
	if (diff->slowdown)
		printf(", \"machine_percent\": %.4f", 100 * (diff->slowdown - 1));
	print_json_side("before", diff->before);
	print_json_side("after", diff->after);
	print_json_change("whole", &diff->whole);
	bool has_kernel = has_kernel_time(diff);
	printf(", \"functions\": [");
	for (size_t i = 0; i < usp_rows_to_show(diff->rows.count, options->top); i++) {
		const struct usp_diff_row *row = &diff->rows.items[i];
		printf("%s\n  {", i ? "," : "");
		usp_print_json_text("name", row->name);
		printf(", ");
		usp_print_json_text("file", row->file);
		printf(", \"language\": \"%s\"", usp_language_names[row->language]);
		print_json_change("self", &row->self);
		print_json_change("total", &row->total);
		if (has_kernel)
			print_json_change("kernel", &row->kernel);
		printf("}");
	}
	printf("]}\n");
}

static struct usp_error *write_svg(FILE *file, const void *diff)
{
	return usp_svg_write_diff(file, diff);
}

static struct usp_error *write_html(FILE *file, const void *diff)
{
	return usp_html_write_diff(file, diff);
}

static struct usp_error *write_outputs(const struct options *options, const struct usp_diff *diff)
{
	usp_vector_each (path, &options->input.outputs) {
		struct usp_error *error = usp_file_replace(
			*path, usp_ends_with(*path, ".svg") ? write_svg : write_html, diff);
		if (error)
			return error;
	}
	return NULL;
}

static bool is_kernel_row(const struct usp_diff_row *row)
{
	return row && row->language == USP_LANGUAGE_MARKER && strcmp(row->name, USP_KERNEL) == 0;
}

static void name_regression(const struct options *options, struct usp_regression regression)
{
	const struct usp_diff_row *row = regression.row;
	const char *name = row ? row->label : "the whole profile";
	const char *part = !row ? "" : regression.with_calls ? " with its calls" : " itself";
	if (is_kernel_row(row)) {
		name = "time in the kernel";
		part = regression.with_calls ? "" : " that has no stack";
	}
	usp_notice("regression: %s%s grew by %.1f%% of BEFORE, which is above %g%%", name, part,
		   regression.change->percent, options->limit_percent);
}

static void explain_kernel(const struct usp_diff *diff, struct usp_regression regression)
{
	const struct usp_diff_row *row = regression.row;
	if (row && !regression.with_calls) {
		if (!is_kernel_row(row) && row->net_kernel.significant &&
		    row->net_kernel.percent > 0)
			usp_notice("its time in the kernel grew by %.1f%% of BEFORE",
				   row->net_kernel.percent);
		return;
	}
	// No function is over the limit by itself, but the user must still know where to look.
	const struct usp_diff_row *culprit = usp_diff_kernel_culprit(diff);
	if (!culprit || (!is_kernel_row(row) && !culprit->net_kernel.significant &&
			 culprit->net_kernel.percent < regression.change->percent / 2))
		return;
	if (is_kernel_row(culprit))
		usp_notice(
			"time in the kernel that has no stack grew by %.1f%% of BEFORE; record with "
			"--hold=ptrace to see whose it is",
			culprit->net_kernel.percent);
	else
		usp_notice("time in the kernel grew most for %s, by %.1f%% of BEFORE",
			   culprit->label, culprit->net_kernel.percent);
}

// Why the readings of the machine's speed cannot be compared.
static const char *missing_reading(const struct usp_diff *diff)
{
	bool before = usp_speed_is_known(&diff->before->speed);
	bool after = usp_speed_is_known(&diff->after->speed);
	if (before && after)
		return "different builds of unspool took the two readings";
	return before  ? "AFTER has no reading"
	       : after ? "BEFORE has no reading"
		       : "neither has a reading";
}

static void explain_speed(const struct options *options, const struct usp_diff *diff)
{
	double measured = 100 * (diff->slowdown - 1), cap = options->diff.max_drift_percent;
	if (diff->drift >= 1 + MIN_TOLD_PERCENT / 100)
		usp_notice("that is beyond a slowdown of %.1f%% that is put down to the machine",
			   100 * (diff->drift - 1));
	if (diff->slowdown && measured > cap + MIN_TOLD_PERCENT)
		usp_notice(
			"the machine was measured to be %.1f%% slower, but --drift allows only %g%%",
			measured, cap);
	// A slower machine would have made the whole grow.
	if (diff->depends_on_speed && !diff->slowdown && cap && diff->whole.significant &&
	    diff->whole.percent > 0)
		usp_notice("nothing is put down to the machine, as %s of its speed",
			   missing_reading(diff));
}

static void explain_regression(const struct options *options, const struct usp_diff *diff,
			       struct usp_regression regression)
{
	name_regression(options, regression);
	explain_kernel(diff, regression);
	explain_speed(options, diff);
	if (!options->diff.relative && !diff->shares_changed)
		usp_notice(
			"no function's share changed; if the runs differ in length, use --relative");
}

// A gate that passes for lack of evidence must not look like one that found nothing.
static void explain_pass(const struct options *options, const struct usp_diff *diff)
{
	struct usp_regression excused;
	if (usp_diff_find_regression(diff, options->limit_percent, false, &excused))
		usp_notice("the gate passes only because a slowdown of %.1f%% is put down to the "
			   "machine, which was measured to be %.1f%% slower; --drift 0 counts it",
			   100 * (diff->drift - 1), 100 * (diff->slowdown - 1));
	if (diff->slowdown &&
	    100 * (1 / diff->slowdown - 1) > fmax(options->limit_percent, MIN_TOLD_PERCENT))
		usp_notice("the machine was %.1f%% quicker for AFTER, which can hide a regression "
			   "of that size",
			   100 * (1 / diff->slowdown - 1));
	if (options->limit_percent && diff->noise_percent > options->limit_percent)
		usp_notice(
			"with so few samples, a change of up to %.1f%% can pass as noise: record for "
			"longer, or with a higher -F",
			diff->noise_percent);
}

static int show(const struct options *options, const struct usp_diff *diff)
{
	struct usp_regression regression;
	bool failed = options->has_limit &&
		      usp_diff_find_regression(diff, options->limit_percent, true, &regression);
	if (options->json)
		print_json(options, diff, failed);
	else if (!options->input.outputs.count)
		print_text(options, diff);
	struct usp_error *error = usp_finish_stdout();
	if (error || (error = write_outputs(options, diff)))
		return usp_fail(error);
	if (!diff->noise_known)
		usp_notice(
			"the profiles do not count their samples, so no change is put down to noise");
	if (failed)
		explain_regression(options, diff, regression);
	else if (options->has_limit)
		explain_pass(options, diff);
	return failed ? EXIT_REGRESSION : 0;
}

static struct usp_error *load(const struct options *options, char **operands, struct usp_diff *ret)
{
	struct usp_error *error;
	usp_vector_each (path, &options->input.outputs) {
		if ((error = usp_file_check(*path)))
			return error;
	}
	USP_CLEANUP(usp_profile_destroyp) struct usp_profile *before = NULL;
	USP_CLEANUP(usp_profile_destroyp) struct usp_profile *after = NULL;
	size_t before_count, after_count;
	if ((error = usp_input_load(&options->input, &operands[0], 1, &before, &before_count)) ||
	    (error = usp_input_load(&options->input, &operands[1], 1, &after, &after_count)))
		return error;
	if ((error = usp_diff_init(ret, before, after, &options->diff)))
		return usp_error_wrap(error, "cannot compare %s with %s", operands[0], operands[1]);
	if (before_count != after_count && !options->diff.relative)
		usp_notice(
			"BEFORE is the sum of %zu profiles and AFTER of %zu; --relative compares shares",
			before_count, after_count);
	return NULL;
}

static int run(int argc, char **argv)
{
	USP_CLEANUP(options_deinit)
	struct options options = { .input.filter.keeps_listed = true,
				   .diff.max_drift_percent = DEFAULT_DRIFT_PERCENT };
	*usp_vector_add(&options.input.filter.label_keys) = "comm";
	for (int option; (option = usp_next_option(&usp_command_diff, argc, argv)) != -1;)
		take_option(&options, option);
	if (argc - optind != 2)
		usp_usage_error(&usp_command_diff,
				"name two profiles or folders: BEFORE and AFTER");
	if (!options.has_top && !options.json)
		options.top = DEFAULT_TOP;
	usp_ignore_write_signals();

	USP_CLEANUP(usp_diff_deinit) struct usp_diff diff = { 0 };
	struct usp_error *error = load(&options, argv + optind, &diff);
	return error ? usp_fail(error) : show(&options, &diff);
}

const struct usp_command usp_command_diff = {
	.name = "diff",
	.summary = "compare two profiles, and fail on a regression",
	.help = "Usage: unspool diff [OPTION]... BEFORE AFTER [-o FILE]...\n"
		"\n"
		"Compares two profiles, or two folders of them, function by function. Changes are in\n"
		"percent of all of BEFORE; those that sampling could explain are marked as noise.\n"
		"\n"
		"Output:\n"
		"  -o, --output FILE       write a differential flame graph, .svg or .html, not a table\n"
		"      --json              print the table as JSON\n"
		"  -n, --top N             rows to show, 0 for all (default: 20; all in JSON)\n"
		"      --relative          compare shares, for runs of unequal length or speed\n"
		"      --fail-above PERCENT\n"
		"                          exit with 3 if a function, or the whole, grew by more\n"
		"      --drift PERCENT     the gate excuses the slowdown of the machine that 'record'\n"
		"                          measured, up to this (default: 75)\n"
		"\n" USP_INPUT_HELP "\n"
		"Exit status: 0 no regression, 1 an error, 2 wrong usage, 3 a regression.\n"
		"\n"
		"Examples:\n"
		"  unspool diff old.pb.gz new.pb.gz                   what changed\n"
		"  unspool diff old.pb.gz new.pb.gz -o diff.html      the same as a flame graph\n"
		"  unspool diff old.pb.gz new.pb.gz --fail-above 5    a gate for CI\n",
	.short_options = "o:n:" USP_INPUT_SHORT_OPTIONS,
	.long_options =
		(const struct option[]){
			{ "output", required_argument, NULL, 'o' },
			{ "json", no_argument, NULL, OPTION_JSON },
			{ "top", required_argument, NULL, 'n' },
			{ "drift", required_argument, NULL, OPTION_DRIFT },
			{ "relative", no_argument, NULL, OPTION_RELATIVE },
			{ "fail-above", required_argument, NULL, OPTION_FAIL_ABOVE },
			USP_INPUT_LONG_OPTIONS,
			{ 0 },
		},
	.run = run,
};
