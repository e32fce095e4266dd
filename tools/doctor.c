#include "collector/host.h"
#include "command.h"
#include "table.h"
#include "target/proc.h"

#include <limits.h>
#include <signal.h>
#include <sys/utsname.h>

static void print_note(const char *topic, const char *text)
{
	if (text)
		printf("%28s%s: %s\n", "", topic, text);
}

static void print_finding(const struct usp_finding *finding)
{
	printf("%-21s", finding->facility);
	usp_print_styled(finding->allowed ? USP_STYLE_GREEN : USP_STYLE_RED, "%-7s",
			 finding->allowed ? "yes" : "no");
	puts(finding->detail);
	if (finding->allowed)
		return;
	print_note("so", finding->consequence);
	print_note("on a host", finding->remedy);
	print_note("in a container", finding->container_remedy);
}

static int run(int argc, char **argv)
{
	const struct usp_command *self = &usp_command_doctor;
	pid_t pid = 0;
	while (usp_next_option(self, argc, argv) != -1)
		pid = (pid_t)usp_parse_integer(self, "-p", optarg, 1, INT_MAX);
	if (optind < argc)
		usp_usage_error(self, "unexpected argument '%s'", argv[optind]);
	struct usp_error *error = pid ? usp_proc_find(&pid) : usp_proc_check();
	if (error)
		return usp_fail(error);

	// What the trials would announce is all in the table.
	usp_notice_set_handler(NULL);
	signal(SIGCHLD, SIG_DFL);
	usp_host_avoid_fatal_calls();
	struct utsname system;
	uname(&system);
	printf("Linux %s on %s, %ld CPUs, user %u\n\n", system.release, system.machine,
	       sysconf(_SC_NPROCESSORS_ONLN), geteuid());
	struct usp_diagnosis diagnosis;
	usp_diagnosis_init(&diagnosis, pid);
	for (size_t i = 0; i < diagnosis.count; i++)
		print_finding(&diagnosis.findings[i]);
	printf("\nunspool %s profile %s.\n", diagnosis.can_sample ? "can" : "cannot",
	       pid ? "that process" : "here");
	usp_diagnosis_deinit(&diagnosis);
	return diagnosis.can_sample ? 0 : USP_EXIT_ERROR;
}

static const struct option long_options[] = { { "pid", required_argument, NULL, 'p' }, { 0 } };

const struct usp_command usp_command_doctor = {
	.name = "doctor",
	.summary = "show what this host allows, why not more, and the remedy",
	.help = "Usage: unspool doctor [-p PID]\n"
		"\n"
		"Try each facility that unspool can use. For each that is refused, name the cause,\n"
		"what it costs, and the smallest remedy. Exits 1 if no way of sampling is left.\n"
		"\n"
		"Options:\n"
		"  -p, --pid PID  also try this process\n"
		"\n"
		"Examples:\n"
		"  unspool doctor\n"
		"  unspool doctor -p 1234\n",
	.short_options = "p:",
	.long_options = long_options,
	.run = run,
};
