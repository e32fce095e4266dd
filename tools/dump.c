#include "collector/dump.h"

#include "base/map.h"
#include "base/text.h"
#include "collector/host.h"
#include "command.h"
#include "table.h"
#include "target/proc.h"

#include <limits.h>
#include <signal.h>

enum { FLAG_JSON = 256, FLAG_MAX_DEPTH, FLAG_DEBUG_DIR, FLAG_HOLD };

struct thread {
	const struct usp_profile *profile;
	struct usp_profile_sample sample;
	long tid;
	const char *name, *state;
	bool truncated, unverified;
	USP_VECTOR(struct usp_line) frames; // Leaf first.
};

// Before any is disturbed.
static void read_states(pid_t pid, struct usp_map *states)
{
	USP_CLEANUP(usp_ids_deinit) struct usp_ids tids = { 0 };
	struct usp_proc_stat stat;
	usp_proc_threads(pid, &tids);
	usp_vector_each (tid, &tids)
		if (usp_proc_stat(pid, *tid, &stat))
			usp_map_put(states, *tid)->number = (uint8_t)stat.state;
}

static const char *state_name(const struct usp_map_entry *state, const char *activity)
{
	switch (state ? state->number : 0) {
	case 'D':
		return "uninterruptible";
	case 'T':
	case 't':
		return "stopped";
	default:
		return strcmp(activity, "off-cpu") == 0 ? "sleeping" : "running";
	}
}

static void describe(struct thread *thread, const struct usp_map *states)
{
	const struct usp_profile *profile = thread->profile;
	const struct usp_profile_sample *sample = &thread->sample;
	const char *name = usp_profile_label(profile, sample, "thread");
	thread->name = name ? name : "";
	thread->tid = strtol(usp_profile_label(profile, sample, "tid"), NULL, 10);
	thread->state = state_name(usp_map_find(states, thread->tid),
				   usp_profile_label(profile, sample, "state"));
	for (size_t i = 0; i < sample->depth; i++) {
		struct usp_location location = usp_profile_location(profile, sample->locations[i]);
		for (size_t j = 0; j < location.line_count; j++) {
			const struct usp_function *function =
				usp_profile_function(profile, location.lines[j].function);
			const char *marker = usp_profile_string(profile, function->name);
			if (function->language != USP_LANGUAGE_MARKER)
				*usp_vector_add(&thread->frames) = location.lines[j];
			else if (strcmp(marker, USP_TRUNCATED) == 0)
				thread->truncated = true;
			else if (strcmp(marker, USP_UNVERIFIED) == 0)
				thread->unverified = true;
		}
	}
}

static void print_safely(const char *style, const char *text)
{
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer safe = { 0 };
	usp_append_printable(&safe, text);
	usp_print_styled(style, "%s", usp_buffer_text(&safe));
}

static void print_thread(const struct thread *thread)
{
	const struct usp_profile *profile = thread->profile;
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer text = { 0 };
	const char *process = usp_profile_label(profile, &thread->sample, "erlang_process");
	usp_buffer_printf(&text, "thread %ld \"%s\" %s%s%s%s", thread->tid, thread->name,
			  thread->state, process ? ", Erlang process " : "", process ? process : "",
			  thread->unverified ? " " USP_UNVERIFIED : "");
	putchar('\n');
	print_safely(USP_STYLE_BOLD, usp_buffer_text(&text));
	putchar('\n');
	usp_vector_each (line, &thread->frames) {
		const struct usp_function *function = usp_profile_function(profile, line->function);
		bool is_native = !usp_language_is_interpreted(function->language);
		text.size = 0;
		usp_profile_frame_text(profile, *line, &text);
		if (is_native && line->line)
			usp_buffer_printf(&text, " (%s:%u)",
					  usp_profile_string(profile, function->file), line->line);
		printf("    ");
		print_safely(is_native ? "0" : USP_STYLE_GREEN, usp_buffer_text(&text));
		putchar('\n');
	}
	if (thread->truncated)
		puts("    " USP_TRUNCATED);
}

static void print_thread_json(const struct thread *thread)
{
	const struct usp_profile *profile = thread->profile;
	printf("\n  {\"tid\": %ld, ", thread->tid);
	usp_print_json_text("name", thread->name);
	printf(", \"state\": \"%s\", \"truncated\": %s, \"unverified\": %s, \"labels\": {",
	       thread->state, thread->truncated ? "true" : "false",
	       thread->unverified ? "true" : "false");
	for (size_t i = 0; i < thread->sample.label_count; i++) {
		printf("%s", i ? ", " : "");
		usp_print_json_text(usp_profile_string(profile, thread->sample.labels[i].key),
				    usp_profile_string(profile, thread->sample.labels[i].value));
	}
	printf("}, \"frames\": [");
	usp_vector_each (line, &thread->frames) {
		const struct usp_function *function = usp_profile_function(profile, line->function);
		printf("%s\n    {", line == thread->frames.items ? "" : ",");
		usp_print_json_text("name", usp_profile_string(profile, function->name));
		printf(", ");
		usp_print_json_text("file", usp_profile_string(profile, function->file));
		printf(", \"line\": %u, \"language\": \"%s\"}", line->line,
		       usp_language_names[function->language]);
	}
	printf("]}");
}

static void print_process(const struct usp_profile *profile, pid_t pid, bool json)
{
	const struct usp_profile_sample first = usp_profile_sample(profile, 0);
	const char *comm = usp_profile_label(profile, &first, "comm");
	const char *interpreter = usp_profile_label(profile, &first, "interpreter");
	if (json) {
		printf("{\"pid\": %d, ", pid);
		usp_print_json_text("comm", comm);
		printf(", \"threads\": [");
		return;
	}
	USP_CLEANUP(usp_freep)
	char *title = usp_format("process %d \"%s\"%s%s", pid, comm, interpreter ? ", " : "",
				 interpreter ? interpreter : "");
	print_safely(USP_STYLE_BOLD, title);
	putchar('\n');
}

static struct usp_error *dump(pid_t pid, const struct usp_profile_settings *settings,
			      enum usp_hold_mode hold, bool json)
{
	USP_CLEANUP(usp_profile_destroyp) struct usp_profile *profile = NULL;
	USP_CLEANUP(usp_map_deinit) struct usp_map states = { 0 };
	struct usp_error *error = usp_proc_find(&pid);
	if (error)
		return error;
	usp_host_avoid_fatal_calls();
	usp_block_child_signal();
	usp_ignore_write_signals();
	read_states(pid, &states);
	struct usp_pauses pauses;
	if ((error = usp_dump_process(pid, settings, hold, &profile, &pauses)))
		return error;
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer text = { 0 };
	if (pauses.count) {
		usp_pauses_append(&pauses, &text);
		usp_notice("%s", usp_buffer_text(&text));
	}
	print_process(profile, pid, json);
	for (uint32_t id = 0; id < usp_profile_sample_count(profile); id++) {
		struct thread thread = { .profile = profile,
					 .sample = usp_profile_sample(profile, id) };
		describe(&thread, &states);
		printf("%s", json && id ? "," : "");
		(json ? print_thread_json : print_thread)(&thread);
		free(thread.frames.items);
	}
	printf("%s", json ? "\n]}\n" : "");
	return usp_finish_stdout();
}

static int run(int argc, char **argv)
{
	const struct usp_command *self = &usp_command_dump;
	USP_CLEANUP(usp_freep) const char **debug_dirs = usp_zalloc(argc, sizeof(*debug_dirs));
	struct usp_profile_settings settings = { .stacks.max_depth = USP_DEFAULT_MAX_DEPTH,
						 .search.debug_dirs = debug_dirs };
	pid_t pid = 0;
	bool json = false;
	enum usp_hold_mode hold = USP_HOLD_AUTO;
	for (int option; (option = usp_next_option(self, argc, argv)) != -1;) {
		if (option == 'p')
			pid = (pid_t)usp_parse_integer(self, "-p", optarg, 1, INT_MAX);
		else if (option == FLAG_JSON)
			json = true;
		else if (option == FLAG_HOLD)
			hold = usp_parse_choice(self, "--hold", optarg, usp_hold_names);
		else if (option == FLAG_MAX_DEPTH)
			settings.stacks.max_depth = usp_parse_integer(self, "--max-depth", optarg,
								      1, USP_MAX_MAX_DEPTH);
		else
			debug_dirs[settings.search.debug_dir_count++] = optarg;
	}
	if (!pid || optind < argc)
		usp_usage_error(self, "name one process, with -p PID");
	struct usp_error *error = dump(pid, &settings, hold, json);
	return error ? usp_fail(error) : 0;
}

static const struct option long_options[] = {
	{ "pid", required_argument, NULL, 'p' },
	{ "json", no_argument, NULL, FLAG_JSON },
	{ "hold", required_argument, NULL, FLAG_HOLD },
	{ "max-depth", required_argument, NULL, FLAG_MAX_DEPTH },
	{ "debug-dir", required_argument, NULL, FLAG_DEBUG_DIR },
	{ 0 },
};

const struct usp_command usp_command_dump = {
	.name = "dump",
	.summary = "print every thread's stack, now",
	.help = "Usage: unspool dump -p PID [OPTION]...\n"
		"\n"
		"Print the state and the mixed stack of each thread, innermost frame first. The\n"
		"process goes on as it was, also if it is deadlocked or stopped.\n"
		"\n"
		"Options:\n"
		"  -p, --pid PID        the process\n"
		"      --json           print JSON\n"
		"      --hold MODE      auto (default), preempt, ptrace or none, as for record\n"
		"      --max-depth N    cut stacks at N frames (4096)\n"
		"      --debug-dir DIR  look for debug files here too\n"
		"\n"
		"Examples:\n"
		"  unspool dump -p 1234\n"
		"  unspool dump -p 1234 --json > stacks.json\n",
	.short_options = "p:",
	.long_options = long_options,
	.run = run,
};
