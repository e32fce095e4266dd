// unspool report: merge, filter and convert profiles, or show them as a table.
#include "input.h"
#include "profile/output.h"
#include "report_table.h"
#include "table.h"

#include <limits.h>
#include <malloc.h>
#include <sys/stat.h>

enum {
	OPTION_BY = USP_INPUT_OPTIONS_END,
	OPTION_DROP_LABEL,
	OPTION_FORMAT,
	OPTION_GROUP_BY,
	OPTION_JSON,
	OPTION_SORT,
};

enum {
	DEFAULT_TOP = 30,
	DEFAULT_GROUP_TOP = 5,
};

struct report {
	struct usp_input_options input;
	struct usp_report_table table;
	bool json, has_top, has_format;
	enum usp_format stdout_format;
	unsigned formats; // One bit for each that is written.
};

static void report_deinit(struct report *report)
{
	usp_input_options_deinit(&report->input);
	free(report->table.group_keys.items);
}

static void check_usage(struct usp_error *error)
{
	if (error)
		usp_usage_error(&usp_command_report, "%s", error->message);
}

static char *next_key(const char *option, char **rest)
{
	char *key = strsep(rest, ",");
	if (key && !*key)
		usp_usage_error(&usp_command_report, "%s takes names of labels, such as host,rank",
				option);
	return key;
}

static void take_option(struct report *report, int option)
{
	static const char *const row_kinds[] = { "function", "line", NULL };
	static const char *const orders[] = { "self", "total", NULL };
	const struct usp_command *command = &usp_command_report;
	char *rest = optarg, *key;
	switch (option) {
	case 'o':
		*usp_vector_add(&report->input.outputs) = optarg;
		break;
	case 'n':
		report->table.top = usp_parse_integer(command, "--top", optarg, 0, INT_MAX);
		report->has_top = true;
		break;
	case OPTION_BY:
		report->table.rank.by_line = usp_parse_choice(command, "--by", optarg, row_kinds);
		break;
	case OPTION_SORT:
		report->table.rank.sort_by_total =
			usp_parse_choice(command, "--sort", optarg, orders);
		break;
	case OPTION_JSON:
		report->json = true;
		break;
	case OPTION_FORMAT:
		check_usage(usp_format_from_name(optarg, &report->stdout_format));
		report->has_format = true;
		break;
	case OPTION_GROUP_BY:
		while ((key = next_key("--group-by", &rest)))
			*usp_vector_add(&report->table.group_keys) = key;
		break;
	case OPTION_DROP_LABEL:
		while ((key = next_key("--drop-label", &rest)))
			*usp_vector_add(&report->input.filter.label_keys) = key;
		break;
	default:
		usp_input_take_option(command, &report->input, option);
	}
}

static enum usp_format format_of(const struct report *report, const char *path)
{
	enum usp_format format = report->stdout_format;
	if (strcmp(path, "-") != 0)
		check_usage(usp_format_from_path(path, &format));
	return format;
}

static void add_stdout(struct report *report)
{
	usp_vector_each (path, &report->input.outputs) {
		if (strcmp(*path, "-") == 0)
			return;
	}
	if (report->input.outputs.count)
		usp_usage_error(
			&usp_command_report,
			"--format is for standard output; a file's ending picks its format");
	*usp_vector_add(&report->input.outputs) = "-";
}

static struct usp_error *check_outputs(struct report *report)
{
	usp_vector_each (path, &report->input.outputs) {
		enum usp_format format = format_of(report, *path);
		report->formats |= 1u << format;
		report->input.wants_timeline |= usp_format_wants_timeline(format);
		bool is_stdout = strcmp(*path, "-") == 0;
		if (is_stdout && report->json)
			usp_usage_error(&usp_command_report,
					"--json and a profile cannot both go to standard output");
		if (is_stdout && format == USP_FORMAT_PPROF && isatty(STDOUT_FILENO))
			usp_usage_error(&usp_command_report,
					"pprof is binary: send it to a file or pipe");
		struct usp_error *error = is_stdout ? NULL : usp_output_check(*path);
		if (error)
			return error;
	}
	return NULL;
}

// Labels keep samples apart, and so cost memory. Unless an output holds them, they go early.
static void drop_unused_labels(struct report *report)
{
	struct usp_filter *filter = &report->input.filter;
	if (report->formats & ~(1u << USP_FORMAT_FOLDED | 1u << USP_FORMAT_SVG) ||
	    filter->label_keys.count)
		return;
	filter->keeps_listed = true;
	if (report->formats)
		*usp_vector_add(&filter->label_keys) = "comm";
	usp_vector_each (key, &report->table.group_keys)
		*usp_vector_add(&filter->label_keys) = *key;
}

static bool is_one_file(char *const *operands, size_t count)
{
	struct stat status;
	return count == 1 && stat(operands[0], &status) == 0 && S_ISREG(status.st_mode);
}

// By default the heap shrinks after each batch or file, and the next one faults its pages in again.
static void keep_freed_memory(void)
{
	mallopt(M_TOP_PAD, 1 << 20);
	mallopt(M_MMAP_THRESHOLD, 4 << 20);
	mallopt(M_TRIM_THRESHOLD, 16 << 20);
}

static bool has_label(const struct usp_profile *profile, const char *key)
{
	for (uint32_t id = 0; id < usp_profile_sample_count(profile); id++) {
		struct usp_profile_sample sample = usp_profile_sample(profile, id);
		if (usp_profile_label(profile, &sample, key))
			return true;
	}
	return false;
}

static void explain_gaps(const struct report *report, const struct usp_profile *profile)
{
	if (!usp_profile_sample_count(profile)) {
		usp_say(usp_filter_selects(&report->input.filter) ? "no sample passes the filters"
								  : "the input has no samples");
		return;
	}
	usp_vector_each (key, &report->table.group_keys) {
		if (!has_label(profile, *key))
			usp_notice("no sample has the label '%s'", *key);
	}
}

static struct usp_error *write_outputs(const struct report *report,
				       const struct usp_profile *profile, bool pprof)
{
	usp_vector_each (path, &report->input.outputs) {
		enum usp_format format = format_of(report, *path);
		if ((format == USP_FORMAT_PPROF) != pprof)
			continue;
		struct usp_error *error = strcmp(*path, "-") != 0
						  ? usp_output_write(*path, profile)
						  : usp_format_write(format, stdout, profile);
		if (error)
			return error;
	}
	return NULL;
}

static struct usp_error *show(const struct report *report, struct usp_profile **profile)
{
	if (report->json)
		usp_report_print_json(&report->table, *profile);
	else if (!report->formats)
		usp_report_print_text(&report->table, *profile);
	// pprof has labels; in the other formats, a group is a frame.
	struct usp_error *error = write_outputs(report, *profile, true);
	struct usp_filter grouping = { .group_keys = report->table.group_keys.items,
				       .group_key_count = report->table.group_keys.count };
	if (!error && report->formats & ~(1u << USP_FORMAT_PPROF))
		error = usp_filter_apply(&grouping, profile);
	if (!error)
		error = write_outputs(report, *profile, false);
	return error ? error : usp_finish_stdout();
}

static int run(int argc, char **argv)
{
	USP_CLEANUP(report_deinit) struct report report = { .stdout_format = USP_FORMAT_FOLDED };
	for (int option; (option = usp_next_option(&usp_command_report, argc, argv)) != -1;)
		take_option(&report, option);
	if (optind == argc)
		usp_usage_error(&usp_command_report, "name a profile, a folder of them, or '-'");
	if (!report.has_top && !report.json)
		report.table.top = report.table.group_keys.count ? DEFAULT_GROUP_TOP : DEFAULT_TOP;
	if (report.has_format)
		add_stdout(&report);
	usp_ignore_write_signals();

	struct usp_error *error = check_outputs(&report);
	if (error)
		return usp_fail(error);
	// One file is in memory whole anyway, and dropping its labels would only copy it.
	if (!report.formats || !is_one_file(argv + optind, argc - optind))
		drop_unused_labels(&report);
	keep_freed_memory();
	USP_CLEANUP(usp_profile_destroyp) struct usp_profile *profile = NULL;
	if ((error = usp_input_load(&report.input, argv + optind, argc - optind, &profile,
				    &report.table.profile_count)))
		return usp_fail(error);
	explain_gaps(&report, profile);
	error = show(&report, &profile);
	return error ? usp_fail(error) : 0;
}

const struct usp_command usp_command_report = {
	.name = "report",
	.summary = "merge, filter and convert profiles, or show them as a table",
	.help = "Usage: unspool report [OPTION]... FILE... [-o FILE]...\n"
		"\n"
		"Reads pprof, folded stacks or perf.data, and merges them. A FILE may be a folder of\n"
		"profiles, or - for standard input. Without -o, it prints the hottest functions.\n"
		"\n"
		"Output:\n"
		"  -o, --output FILE       write .pb.gz, .folded, .svg, .html, .speedscope.json or\n"
		"                          .firefox.json; - for folded stacks on standard output\n"
		"      --format NAME       write pprof, folded, svg, html, speedscope or firefox\n"
		"                          to standard output\n"
		"      --json              print the table as JSON\n"
		"      --by function|line  what a row of the table is (default: function)\n"
		"      --sort self|total   the order of the rows (default: self)\n"
		"  -n, --top N             rows to show, 0 for all (default: 30; 5 in a group; all in JSON)\n"
		"      --group-by KEYS     compare by labels, such as rank or host,thread\n"
		"      --drop-label KEYS   forget labels, such as pid,tid: a merge gets smaller\n"
		"\n" USP_INPUT_HELP "\n"
		"Examples:\n"
		"  unspool report unspool.pb.gz                     the hottest functions\n"
		"  unspool report perf.data -o perf.html            a flame graph of perf's recording\n"
		"  unspool report prof/ -o all.pb.gz                merge a folder\n"
		"  unspool report prof/ --group-by rank             find an imbalance\n"
		"  unspool report x.pb.gz --language python --by line\n",
	.short_options = "o:n:" USP_INPUT_SHORT_OPTIONS,
	.long_options =
		(const struct option[]){
			{ "output", required_argument, NULL, 'o' },
			{ "format", required_argument, NULL, OPTION_FORMAT },
			{ "json", no_argument, NULL, OPTION_JSON },
			{ "by", required_argument, NULL, OPTION_BY },
			{ "sort", required_argument, NULL, OPTION_SORT },
			{ "top", required_argument, NULL, 'n' },
			{ "group-by", required_argument, NULL, OPTION_GROUP_BY },
			{ "drop-label", required_argument, NULL, OPTION_DROP_LABEL },
			USP_INPUT_LONG_OPTIONS,
			{ 0 },
		},
	.run = run,
};
