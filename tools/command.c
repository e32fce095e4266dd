#include "command.h"

#include "base/buffer.h"
#include "base/clock.h"

#include <errno.h>
#include <signal.h>

enum { MAX_WORD_SIZE = 64, MAX_OPTIONS = 64, MAX_SECONDS = 1000000000 };

// Insertions, deletions, replacements and swaps of neighbours.
static size_t edit_distance(const char *a, const char *b)
{
	size_t a_size = strnlen(a, MAX_WORD_SIZE), b_size = strnlen(b, MAX_WORD_SIZE);
	uint8_t cost[MAX_WORD_SIZE + 1][MAX_WORD_SIZE + 1] = { 0 };
	for (size_t i = 0; i <= a_size; i++) {
		for (size_t j = 0; j <= b_size; j++) {
			int best = (int)(i + j);
			if (i && j) {
				best = USP_MIN(cost[i - 1][j], cost[i][j - 1]) + 1;
				best = USP_MIN(best, cost[i - 1][j - 1] + (a[i - 1] != b[j - 1]));
			}
			if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
				best = USP_MIN(best, cost[i - 2][j - 2] + 1);
			cost[i][j] = best;
		}
	}
	return cost[a_size][b_size];
}

char *usp_suggest(const char *typed, const char *const *candidates, size_t count)
{
	const char *nearest = NULL;
	size_t limit = strlen(typed) < 5 ? 2 : 3;
	for (size_t i = 0; i < count; i++) {
		size_t distance = edit_distance(typed, candidates[i]);
		if (distance < limit) {
			limit = distance;
			nearest = candidates[i];
		}
	}
	return nearest ? usp_format("; did you mean '%s'?", nearest) : usp_strdup("");
}

void usp_usage_error(const struct usp_command *command, const char *format, ...)
{
	struct usp_buffer message = { 0 };
	va_list args;
	va_start(args, format);
	usp_buffer_vprintf(&message, format, args);
	va_end(args);
	usp_say(usp_buffer_text(&message));
	usp_buffer_deinit(&message);
	fprintf(stderr, "See 'unspool %s%s--help'.\n", command ? command->name : "",
		command ? " " : "");
	exit(USP_EXIT_USAGE);
}

static _Noreturn void reject_option(const struct usp_command *command, const char *argument,
				    const struct option *options)
{
	char typed[MAX_WORD_SIZE], names[MAX_OPTIONS][MAX_WORD_SIZE];
	const char *candidates[MAX_OPTIONS];
	size_t count = 0, meanings = 0;
	bool is_long = usp_starts_with(argument, "--");
	if (!is_long && !argument[2])
		usp_usage_error(command, "unknown option '%s'", argument);
	snprintf(typed, sizeof(typed), "%.*s", (int)strcspn(argument, "="), argument);
	for (; options[count].name; count++) {
		snprintf(names[count], MAX_WORD_SIZE, "--%s", options[count].name);
		candidates[count] = names[count];
		meanings += usp_starts_with(names[count], typed);
	}
	// For a long option, getopt sets this only if it knows it.
	if (is_long && optopt)
		usp_usage_error(command, "option '%s' takes no value", typed);
	if (meanings > 1)
		usp_usage_error(command, "option '%s' is the start of several; write it in full",
				typed);
	usp_usage_error(command, "unknown option '%s'%s", typed,
			usp_suggest(typed, candidates, count));
}

// Inside a word such as "-top", getopt has not yet moved past it.
static const char *word_at_fault(char **argv, int first)
{
	bool has_moved = optind > first && argv[optind - 1][0] == '-' && argv[optind - 1][1];
	return argv[optind - has_moved];
}

int usp_next_option(const struct usp_command *command, int argc, char **argv)
{
	struct option options[MAX_OPTIONS] = { { "help", no_argument, NULL, 'h' } };
	for (size_t i = 0; command->long_options && command->long_options[i].name; i++)
		options[i + 1] = command->long_options[i];
	// The ':' that silences getopt goes after a '+', which stops at the first operand.
	const char *letters = command->short_options;
	bool in_order = *letters == '+';
	char spec[2 * MAX_OPTIONS];
	snprintf(spec, sizeof(spec), "%s:h%s", in_order ? "+" : "", letters + in_order);

	int first = optind;
	int option = getopt_long(argc, argv, spec, options, NULL);
	if (option == 'h') {
		fputs(command->help, stdout);
		exit(0);
	}
	if (option == ':')
		usp_usage_error(command, "option '%s' needs a value", argv[optind - 1]);
	if (option == '?')
		reject_option(command, word_at_fault(argv, first), options);
	return option;
}

long usp_parse_integer(const struct usp_command *command, const char *option, const char *text,
		       long min, long max)
{
	char *end;
	errno = 0;
	long value = strtol(text, &end, 10);
	if (errno || end == text || *end || value < min || value > max)
		usp_usage_error(command, "%s takes a whole number from %ld to %ld, not '%s'",
				option, min, max, text);
	return value;
}

double usp_parse_number(const struct usp_command *command, const char *option, const char *text,
			double min, double max)
{
	char *end;
	double value = strtod(text, &end);
	if (end == text || *end || !(value >= min && value <= max))
		usp_usage_error(command, "%s takes a number from %.10g to %.10g, not '%s'", option,
				min, max, text);
	return value;
}

uint64_t usp_parse_kib(const struct usp_command *command, const char *option, const char *text)
{
	return (uint64_t)usp_parse_integer(command, option, text, 1, INT32_MAX) << 10;
}

uint64_t usp_parse_seconds(const struct usp_command *command, const char *option, const char *text,
			   double min)
{
	return (uint64_t)(usp_parse_number(command, option, text, min, MAX_SECONDS) * USP_SECOND);
}

int usp_parse_choice(const struct usp_command *command, const char *option, const char *text,
		     const char *const *choices)
{
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer list = { 0 };
	for (int i = 0; choices[i]; i++) {
		if (strcmp(choices[i], text) == 0)
			return i;
		usp_buffer_printf(&list, "%s%s",
				  !i		   ? ""
				  : choices[i + 1] ? ", "
						   : " or ",
				  choices[i]);
	}
	usp_usage_error(command, "%s takes %s, not '%s'", option, usp_buffer_text(&list), text);
}

void usp_block_child_signal(void)
{
	sigset_t signals;
	sigemptyset(&signals);
	sigaddset(&signals, SIGCHLD);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	signal(SIGCHLD, SIG_DFL);
}
