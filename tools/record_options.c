#include "profile/output.h"
#include "record.h"
#include "target/proc.h"

#include <limits.h>

enum {
	FLAG_CGROUP = 256,
	FLAG_HOLD,
	FLAG_UNWIND,
	FLAG_MAX_DEPTH,
	FLAG_WALL,
	FLAG_LABEL,
	FLAG_KEEP,
	FLAG_DROP,
	FLAG_EVERY,
	FLAG_DEBUG_DIR,
	FLAG_LOCKED_MEMORY,
};

static const struct option long_options[] = {
	{ "output", required_argument, NULL, 'o' },
	{ "pid", required_argument, NULL, 'p' },
	{ "all", no_argument, NULL, 'a' },
	{ "cgroup", required_argument, NULL, FLAG_CGROUP },
	{ "frequency", required_argument, NULL, 'F' },
	{ "duration", required_argument, NULL, 'd' },
	{ "event", required_argument, NULL, 'e' },
	{ "hold", required_argument, NULL, FLAG_HOLD },
	{ "unwind", required_argument, NULL, FLAG_UNWIND },
	{ "max-depth", required_argument, NULL, FLAG_MAX_DEPTH },
	{ "wall", no_argument, NULL, FLAG_WALL },
	{ "label", required_argument, NULL, FLAG_LABEL },
	{ "keep", required_argument, NULL, FLAG_KEEP },
	{ "drop", required_argument, NULL, FLAG_DROP },
	{ "every", required_argument, NULL, FLAG_EVERY },
	{ "debug-dir", required_argument, NULL, FLAG_DEBUG_DIR },
	{ "locked-memory", required_argument, NULL, FLAG_LOCKED_MEMORY },
	{ 0 },
};

static const char help[] =
	"Usage: unspool record [OPTION]... [-o FILE]... -- COMMAND [ARG]...\n"
	"       unspool record [OPTION]... [-o FILE]... (-p PID | -a | --cgroup PATH)\n"
	"\n"
	"Sample a program, its threads and its children, and write a profile. A command keeps\n"
	"its own stdin, stdout and exit status.\n"
	"\n"
	"Target:\n"
	"  -p, --pid PID           a running process\n"
	"  -a, --all               every process (needs privilege)\n"
	"      --cgroup PATH       every process in a control group (needs privilege)\n"
	"  -d, --duration SECONDS  stop after this long; otherwise at the target's end, or on\n"
	"                          SIGINT, SIGTERM or SIGHUP\n"
	"Sampling:\n"
	"  -F, --frequency HZ      samples a second (999 for a command, otherwise 99, and\n"
	"                          lower while the overhead is over 5%)\n"
	"      --wall              count time off the CPU too\n"
	"  -e, --event NAME        cpu-clock (default), task-clock, page-faults, minor-faults,\n"
	"                          major-faults, cycles, instructions, cache-misses, branch-misses\n"
	"      --hold MODE         how a thread is kept still while it is read: auto (default),\n"
	"                          preempt (no stops), ptrace (any stop) or none (no reads)\n"
	"      --unwind METHOD     auto (default), dwarf or fp\n"
	"      --max-depth N       cut stacks at N frames (4096)\n"
	"      --locked-memory KIB the most for perf rings, even if the user's other programs\n"
	"                          then have none\n"
	"Output:\n"
	"  -o, --output FILE       .pb.gz, .folded, .svg, .html, .speedscope.json or .firefox.json\n"
	"                          (unspool.pb.gz and unspool.html). In the name, %h is the host,\n"
	"                          %r the rank, %j the job, %a the array task, %p the pid and %t\n"
	"                          the time\n"
	"      --every SECONDS     start new files each period; their names need %t\n"
	"      --label KEY=VALUE   label every sample\n"
	"      --keep KEY=REGEX    keep only samples whose label matches\n"
	"      --drop KEY=REGEX    leave out samples whose label matches\n"
	"      --debug-dir DIR     look for debug files here too\n"
	"\n"
	"Examples:\n"
	"  unspool record -o out.html -o out.pb.gz -- python3 job.py\n"
	"  unspool record -p 1234 -d 30 --wall\n"
	"  unspool record -a --every 60 --drop comm=^kworker -o '/var/lib/unspool/%t.pb.gz'\n"
	"  srun unspool record -o 'prof/%h-%r.pb.gz' -- ./job\n";

const struct usp_command usp_command_record = {
	.name = "record",
	.summary = "sample a command or a running process, and write a profile",
	.help = help,
	.short_options = "+o:p:aF:d:e:",
	.long_options = long_options,
	.run = usp_record_run,
};

static const struct usp_command *const self = &usp_command_record;

// Returns the value, and the key through `key_ret`.
static const char *split_pair(struct usp_record_options *options, const char *option,
			      const char *text, const char **key_ret)
{
	const char *equals = strchr(text, '=');
	if (!equals || equals == text)
		usp_usage_error(self, "%s takes KEY=%s, not '%s'", option,
				strcmp(option, "--label") == 0 ? "VALUE" : "REGEX", text);
	*key_ret = usp_arena_copy(&options->keys, text, equals - text);
	return equals + 1;
}

// A later label replaces an earlier one.
static void set_label(struct usp_record_options *options, const char *key, const char *value)
{
	size_t kept = 0;
	usp_vector_each (label, &options->labels)
		if (strcmp(label->key, key) != 0)
			options->labels.items[kept++] = *label;
	options->labels.count = kept;
	if (*value)
		*usp_vector_add(&options->labels) = (struct usp_fixed_label){ key, value };
}

static void add_rule(struct usp_record_options *options, bool keep, const char *text)
{
	const char *option = keep ? "--keep" : "--drop";
	struct usp_sample_rule rule = { .keep = keep };
	const char *pattern = split_pair(options, option, text, &rule.key);
	int code = regcomp(&rule.pattern, pattern, REG_EXTENDED | REG_NOSUB);
	if (code) {
		char cause[128];
		regerror(code, &rule.pattern, cause, sizeof(cause));
		usp_usage_error(self, "%s: '%s' is no regular expression: %s", option, pattern,
				cause);
	}
	*usp_vector_add(&options->rules) = rule;
}

static const struct usp_event *parse_event(const char *text)
{
	const char *names[32] = { 0 };
	for (size_t i = 0; usp_events[i].name && i + 1 < USP_COUNT(names); i++)
		names[i] = usp_events[i].name;
	return &usp_events[usp_parse_choice(self, "-e", text, names)];
}

static void set_target(struct usp_record_options *options, enum usp_target_kind kind, int *count)
{
	options->session.target = kind;
	if (++*count > 1)
		usp_usage_error(self, "give only one of a command, -p, -a and --cgroup");
}

static void parse_option(struct usp_record_options *options, int option, int *target_count)
{
	static const char *const methods[] = { "auto", "dwarf", "fp", NULL };
	struct usp_session_options *session = &options->session;
	const char *key, *value;
	switch (option) {
	case 'o':
		*usp_vector_add(&options->outputs) = optarg;
		break;
	case 'p':
		set_target(options, USP_TARGET_PROCESS, target_count);
		session->pid = (pid_t)usp_parse_integer(self, "-p", optarg, 1, INT_MAX);
		break;
	case 'a':
		set_target(options, USP_TARGET_SYSTEM, target_count);
		break;
	case FLAG_CGROUP:
		set_target(options, USP_TARGET_CGROUP, target_count);
		session->cgroup_path = optarg;
		break;
	case 'F':
		session->rate_hz = usp_parse_integer(self, "-F", optarg, 1, USP_MAX_RATE_HZ);
		break;
	case 'd':
		options->duration_ns = usp_parse_seconds(self, "-d", optarg, 0.001);
		break;
	case 'e':
		session->event = parse_event(optarg);
		break;
	case FLAG_HOLD:
		session->hold = usp_parse_choice(self, "--hold", optarg, usp_hold_names);
		break;
	case FLAG_UNWIND:
		session->profile.stacks.method =
			usp_parse_choice(self, "--unwind", optarg, methods);
		break;
	case FLAG_MAX_DEPTH:
		session->profile.stacks.max_depth =
			usp_parse_integer(self, "--max-depth", optarg, 1, USP_MAX_MAX_DEPTH);
		break;
	case FLAG_LOCKED_MEMORY:
		session->locked_bytes = usp_parse_kib(self, "--locked-memory", optarg);
		break;
	case FLAG_WALL:
		session->profile.wall = true;
		break;
	case FLAG_LABEL:
		value = split_pair(options, "--label", optarg, &key);
		set_label(options, key, value);
		break;
	case FLAG_KEEP:
	case FLAG_DROP:
		add_rule(options, option == FLAG_KEEP, optarg);
		break;
	case FLAG_EVERY:
		options->every_ns = usp_parse_seconds(self, "--every", optarg, 1);
		break;
	default:
		*usp_vector_add(&options->debug_dirs) = optarg;
	}
}

static void settle_outputs(struct usp_record_options *options)
{
	if (!options->outputs.count && options->every_ns) {
		*usp_vector_add(&options->outputs) = "unspool-%t.pb.gz";
	} else if (!options->outputs.count) {
		*usp_vector_add(&options->outputs) = "unspool.pb.gz";
		*usp_vector_add(&options->outputs) = "unspool.html";
	}
	usp_vector_each (pattern, &options->outputs) {
		USP_CLEANUP(usp_freep) char *path = NULL;
		enum usp_format format;
		struct usp_error *error =
			usp_naming_expand(&options->naming, *pattern, 1, 0, &path);
		if (error || (error = usp_format_from_path(path, &format)))
			usp_usage_error(self, "%s", error->message);
		if (options->every_ns && !usp_naming_uses(*pattern, 't'))
			usp_usage_error(self,
					"with --every, each period would replace '%s'; put %%t, "
					"the period's start, in the name",
					*pattern);
		options->session.profile.timeline |= usp_format_wants_timeline(format);
	}
}

static void check_combination(const struct usp_record_options *options)
{
	const struct usp_session_options *session = &options->session;
	bool whole_cpus = !options->command && !session->pid;
	if (session->profile.wall && whole_cpus)
		usp_usage_error(self, "--wall needs a command or -p");
	if (!session->event->is_clock &&
	    (session->profile.wall || session->hold == USP_HOLD_PTRACE))
		usp_usage_error(self, "%s works only with a clock, not with -e %s",
				session->profile.wall ? "--wall" : "--hold=ptrace",
				session->event->name);
}

static void add_batch_labels(struct usp_record_options *options)
{
	const struct usp_naming *naming = &options->naming;
	if (!*naming->rank && !*naming->job)
		return;
	set_label(options, "host", naming->host);
	set_label(options, "rank", naming->rank);
	set_label(options, "job", naming->job);
	set_label(options, "task", naming->task);
}

// How many ranks of our job run on this node.
static unsigned local_ranks(void)
{
	static const char *const variables[] = { "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS",
						 "SLURM_STEP_TASKS_PER_NODE",
						 "SLURM_TASKS_PER_NODE" };
	for (size_t i = 0; i < USP_COUNT(variables); i++) {
		const char *value = getenv(variables[i]);
		long count = value ? strtol(value, NULL, 10) : 0;
		if (count > 0 && count <= INT_MAX)
			return count;
	}
	return 1;
}

// The path of the folder, or as /proc/PID/cgroup gives it.
static char *locate_cgroup(const char *path)
{
	static const char *const roots[] = { "", "/sys/fs/cgroup/", "/sys/fs/cgroup/unified/",
					     "/sys/fs/cgroup/perf_event/" };
	for (size_t i = 0; i < USP_COUNT(roots); i++) {
		USP_CLEANUP(usp_freep)
		char *members = usp_format("%s%s/cgroup.procs", roots[i], path);
		if (access(members, F_OK) == 0)
			return usp_format("%s%s", roots[i], path);
	}
	return NULL;
}

struct usp_error *usp_record_options_init(struct usp_record_options *options, int argc, char **argv)
{
	*options = (struct usp_record_options){ 0 };
	struct usp_session_options *session = &options->session;
	session->event = usp_events;
	session->profile.stacks.max_depth = USP_DEFAULT_MAX_DEPTH;
	session->sharers = local_ranks();
	usp_naming_init(&options->naming);
	add_batch_labels(options);

	int target_count = 0;
	for (int option; (option = usp_next_option(self, argc, argv)) != -1;)
		parse_option(options, option, &target_count);
	if (optind < argc) {
		set_target(options, USP_TARGET_COMMAND, &target_count);
		options->command = argv + optind;
	}
	if (!target_count)
		usp_usage_error(self,
				"nothing to record: give a command after --, or -p PID, -a or "
				"--cgroup PATH");
	session->may_lower_rate = !session->rate_hz;
	if (!session->rate_hz)
		session->rate_hz = options->command ? USP_COMMAND_RATE_HZ : USP_ATTACH_RATE_HZ;
	check_combination(options);
	settle_outputs(options);

	session->profile.labels = options->labels.items;
	session->profile.label_count = options->labels.count;
	session->profile.rules = options->rules.items;
	session->profile.rule_count = options->rules.count;
	session->profile.search.debug_dirs = options->debug_dirs.items;
	session->profile.search.debug_dir_count = options->debug_dirs.count;
	if (session->cgroup_path && !(options->cgroup_path = locate_cgroup(session->cgroup_path)))
		return usp_error_format("there is no cgroup %s; /proc/PID/cgroup names a process's",
					session->cgroup_path);
	session->cgroup_path = options->cgroup_path;
	return session->pid ? usp_proc_find(&session->pid) : usp_proc_check();
}

void usp_record_options_deinit(struct usp_record_options *options)
{
	usp_vector_each (rule, &options->rules)
		regfree(&rule->pattern);
	free(options->rules.items);
	free(options->outputs.items);
	free(options->labels.items);
	free(options->debug_dirs.items);
	free(options->cgroup_path);
	usp_arena_deinit(&options->keys);
}
