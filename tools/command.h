// What the subcommands share. Only this folder prints or exits.
#pragma once

#include "base/error.h"

#include <getopt.h>
#include <sys/types.h>

enum { USP_EXIT_ERROR = 1, USP_EXIT_USAGE = 2 };

struct usp_command {
	const char *name;
	const char *summary; // One line for `unspool --help`.
	const char *help; // All of `unspool NAME --help`: usage, options and examples.
	const char *short_options; // For getopt_long, without -h.
	const struct option *long_options; // Without --help.
	int (*run)(int argc, char **argv); // argv[0] is the name. Returns the exit status.
};

extern const struct usp_command usp_command_record, usp_command_report, usp_command_diff,
	usp_command_dump, usp_command_top, usp_command_doctor;

// getopt_long for a command. It answers --help, and exits on an option that is unknown (with a
// suggestion) or lacks its value.
int usp_next_option(const struct usp_command *command, int argc, char **argv);
// Prints the message and where to find help, and exits with USP_EXIT_USAGE.
_Noreturn USP_PRINTF(2) void usp_usage_error(const struct usp_command *command, const char *format,
					     ...);
// Each of these parses an option's value or ends in usp_usage_error.
long usp_parse_integer(const struct usp_command *command, const char *option, const char *text,
		       long min, long max);
double usp_parse_number(const struct usp_command *command, const char *option, const char *text,
			double min, double max);
// Returns bytes.
uint64_t usp_parse_kib(const struct usp_command *command, const char *option, const char *text);
// Returns nanoseconds.
uint64_t usp_parse_seconds(const struct usp_command *command, const char *option, const char *text,
			   double min);
// `choices` ends with NULL. Returns the index.
int usp_parse_choice(const struct usp_command *command, const char *option, const char *text,
		     const char *const *choices);
// "; did you mean 'x'?" if a candidate is near what was typed, or else "". The caller frees it.
char *usp_suggest(const char *typed, const char *const *candidates, size_t count);

// What a session and a dump ask of their caller. Call it before any thread starts.
void usp_block_child_signal(void);

// Prints and destroys the error. Returns USP_EXIT_ERROR.
int usp_fail(struct usp_error *error);
// Prints "unspool: " and the message as one line on stderr, safe for a terminal. Any thread.
void usp_say(const char *message);
// Replaces the status line on stderr, if that is a terminal; "" removes it. Any thread.
void usp_status(const char *text);
bool usp_is_capable_terminal(FILE *stream);
// Whether the stream is a terminal on which the user allows colour.
bool usp_use_colour(FILE *stream);
