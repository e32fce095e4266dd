// What `report` and `diff` share: the options that choose and filter inputs, and loading them.
#pragma once

#include "command.h"
#include "profile/filter.h"

enum usp_input_option {
	USP_OPTION_FOCUS = 256,
	USP_OPTION_IGNORE,
	USP_OPTION_LABEL,
	USP_OPTION_LANGUAGE,
	USP_OPTION_SAMPLE_TYPE,
	USP_OPTION_SKIP_UNREADABLE,
	USP_OPTION_SYSROOT,
	USP_OPTION_DEBUG_DIR,
	USP_OPTION_UNWIND,
	USP_OPTION_MAX_DEPTH,
	USP_OPTION_NO_INLINE,
	USP_INPUT_OPTIONS_END, // A command's own start here.
};

#define USP_INPUT_SHORT_OPTIONS "j:e:"
// clang-format off
#define USP_INPUT_LONG_OPTIONS \
	{ "focus", required_argument, NULL, USP_OPTION_FOCUS }, \
	{ "ignore", required_argument, NULL, USP_OPTION_IGNORE }, \
	{ "label", required_argument, NULL, USP_OPTION_LABEL }, \
	{ "language", required_argument, NULL, USP_OPTION_LANGUAGE }, \
	{ "sample-type", required_argument, NULL, USP_OPTION_SAMPLE_TYPE }, \
	{ "skip-unreadable", no_argument, NULL, USP_OPTION_SKIP_UNREADABLE }, \
	{ "jobs", required_argument, NULL, 'j' }, \
	{ "event", required_argument, NULL, 'e' }, \
	{ "sysroot", required_argument, NULL, USP_OPTION_SYSROOT }, \
	{ "debug-dir", required_argument, NULL, USP_OPTION_DEBUG_DIR }, \
	{ "unwind", required_argument, NULL, USP_OPTION_UNWIND }, \
	{ "no-inline", no_argument, NULL, USP_OPTION_NO_INLINE }, \
	{ "max-depth", required_argument, NULL, USP_OPTION_MAX_DEPTH }
// clang-format on

#define USP_INPUT_HELP \
	"Choosing samples:\n" \
	"      --focus REGEX       only stacks with a function that matches\n" \
	"      --ignore REGEX      no stacks with a function that matches\n" \
	"      --label KEY=VALUE   only samples with this label; KEY!=VALUE for the others\n" \
	"      --language LIST     only frames of native, kernel, jit, python, ruby, lua or beam;\n" \
	"                          a sample that has none becomes [native code]\n" \
	"      --sample-type NAME  the value to use, such as samples, cpu or alloc_space\n" \
	"\n" \
	"Reading:\n" \
	"  -j, --jobs N            threads to use (default: one for each CPU, up to 16)\n" \
	"      --skip-unreadable   warn of a damaged file and go on without it\n" \
	"\n" \
	"For perf.data:\n" \
	"  -e, --event NAME        the event to read, where there are several\n" \
	"      --sysroot DIR       look for the recorded binaries under DIR\n" \
	"      --debug-dir DIR     also look for binaries and debug files in DIR\n" \
	"      --unwind MODE       auto (default), dwarf or fp\n" \
	"      --no-inline         skip source lines and inlined calls, which is quicker\n" \
	"      --max-depth N       frames to keep in a stack (default 4096)\n"

struct usp_input_options {
	struct usp_filter filter;
	unsigned jobs; // 0 for the default.
	bool skip_unreadable;
	bool wants_timeline;
	// Files that this run writes. A folder's listing leaves them out.
	USP_VECTOR(const char *) outputs;

	// For perf.data.
	const char *event, *sysroot;
	USP_VECTOR(const char *) debug_dirs;
	int unwind; // 0 for auto, 1 for dwarf, 2 for fp.
	bool no_inline;
	unsigned max_depth; // 0 for the default.
};

void usp_input_options_deinit(struct usp_input_options *options);
// Takes one of the options above, with `optarg`, which it may cut up.
void usp_input_take_option(const struct usp_command *command, struct usp_input_options *options,
			   int option);

// Reads, filters and merges files, folders and "-". `*count_ret` is the number of profiles read.
struct usp_error *usp_input_load(const struct usp_input_options *options, char *const *operands,
				 size_t operand_count, struct usp_profile **ret, size_t *count_ret);
