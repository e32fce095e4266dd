#include "input.h"

#include <sys/stat.h>

enum {
	MAX_JOBS = 1024,
	MAX_DEPTH = 1 << 16,
};

void usp_input_options_deinit(struct usp_input_options *options)
{
	usp_filter_deinit(&options->filter);
	free(options->outputs.items);
	free(options->debug_dirs.items);
}

static void take_pattern(const struct usp_command *command, struct usp_filter *filter, bool ignore)
{
	struct usp_error *error = usp_filter_add_pattern(filter, optarg, ignore);
	if (error)
		usp_usage_error(command, "%s: %s", ignore ? "--ignore" : "--focus", error->message);
}

static void take_label(const struct usp_command *command, struct usp_filter *filter)
{
	char *equals = strchr(optarg, '=');
	bool negated = equals && equals > optarg && equals[-1] == '!';
	if (!equals || equals - negated == optarg)
		usp_usage_error(command, "--label takes KEY=VALUE or KEY!=VALUE, not '%s'", optarg);
	*(equals - negated) = '\0';
	*usp_vector_add(&filter->rules) =
		(struct usp_label_condition){ optarg, equals + 1, negated };
}

static void take_languages(const struct usp_command *command, struct usp_filter *filter)
{
	static const char *const aliases[][2] = {
		{ "c", "native" },   { "c++", "native" },  { "cpython", "python" },
		{ "luajit", "lua" }, { "erlang", "beam" }, { "elixir", "beam" },
	};
	const char *choices[USP_LANGUAGE_COUNT] = { 0 };
	memcpy(choices, usp_language_names, USP_LANGUAGE_MARKER * sizeof(*choices));
	char *rest = optarg;
	for (const char *name; (name = strsep(&rest, ","));) {
		for (size_t i = 0; i < USP_COUNT(aliases); i++) {
			if (strcmp(name, aliases[i][0]) == 0)
				name = aliases[i][1];
		}
		filter->languages |= 1u << usp_parse_choice(command, "--language", name, choices);
	}
}

// A script may name a folder that only some hosts have, so this is no error.
static const char *take_folder(const char *option)
{
	struct stat status;
	if (stat(optarg, &status) != 0 || !S_ISDIR(status.st_mode))
		usp_notice("%s %s: there is no such folder", option, optarg);
	return optarg;
}

void usp_input_take_option(const struct usp_command *command, struct usp_input_options *options,
			   int option)
{
	static const char *const unwind_modes[] = { "auto", "dwarf", "fp", NULL };
	switch (option) {
	case USP_OPTION_FOCUS:
	case USP_OPTION_IGNORE:
		take_pattern(command, &options->filter, option == USP_OPTION_IGNORE);
		break;
	case USP_OPTION_LABEL:
		take_label(command, &options->filter);
		break;
	case USP_OPTION_LANGUAGE:
		take_languages(command, &options->filter);
		break;
	case USP_OPTION_SAMPLE_TYPE:
		options->filter.sample_type = optarg;
		break;
	case USP_OPTION_SKIP_UNREADABLE:
		options->skip_unreadable = true;
		break;
	case 'j':
		options->jobs = usp_parse_integer(command, "--jobs", optarg, 1, MAX_JOBS);
		break;
	case 'e':
		options->event = optarg;
		break;
	case USP_OPTION_SYSROOT:
		options->sysroot = take_folder("--sysroot");
		break;
	case USP_OPTION_DEBUG_DIR:
		*usp_vector_add(&options->debug_dirs) = take_folder("--debug-dir");
		break;
	case USP_OPTION_UNWIND:
		options->unwind = usp_parse_choice(command, "--unwind", optarg, unwind_modes);
		break;
	case USP_OPTION_NO_INLINE:
		options->no_inline = true;
		break;
	case USP_OPTION_MAX_DEPTH:
		options->max_depth =
			usp_parse_integer(command, "--max-depth", optarg, 1, MAX_DEPTH);
		break;
	}
}
