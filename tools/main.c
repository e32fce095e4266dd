#include "command.h"

#include <errno.h>
#include <pthread.h>

static const struct usp_command *const commands[] = {
	&usp_command_record,
	&usp_command_report,
	&usp_command_diff,
	&usp_command_dump,
	&usp_command_top,
	&usp_command_doctor,
	NULL,
};

static void print_help(FILE *stream)
{
	fputs("unspool: a sampling profiler that shows native and interpreted frames together\n\n"
	      "Usage: unspool COMMAND [OPTION]...\n\n"
	      "Commands:\n",
	      stream);
	for (size_t i = 0; commands[i]; i++)
		fprintf(stream, "  %-8s%s\n", commands[i]->name, commands[i]->summary);
	fputs("\nOptions:\n"
	      "  -h, --help     show this help; 'unspool COMMAND --help' shows a command's\n"
	      "      --version  show the version\n\n"
	      "Examples:\n"
	      "  unspool record -- python3 job.py     then open unspool.html\n"
	      "  unspool record -p 1234 -d 30         profile a running process for 30 seconds\n",
	      stream);
}

static int dispatch(int argc, char **argv)
{
	const char *word = argv[0];
	if (strcmp(word, "--version") == 0) {
		puts("unspool " USP_VERSION);
		return 0;
	}
	if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0) {
		if (argc > 1 && argv[1][0] != '-')
			return dispatch(2, (char *[]){ argv[1], "--help", NULL });
		print_help(stdout);
		return 0;
	}
	const char *names[USP_COUNT(commands) + 1] = { "--help", "--version" };
	size_t count = 2;
	for (size_t i = 0; commands[i]; i++) {
		if (strcmp(word, commands[i]->name) == 0)
			return commands[i]->run(argc, argv);
		names[count++] = commands[i]->name;
	}
	usp_usage_error(NULL, "unknown %s '%s'%s", *word == '-' ? "option" : "command", word,
			usp_suggest(word, names, count));
}

// It would follow 'ulimit -s', which batch systems set to all of a job's memory or to very little.
static void fix_size_of_thread_stacks(void)
{
	pthread_attr_t attr;
	pthread_attr_init(&attr);
	pthread_attr_setstacksize(&attr, 8 << 20);
	pthread_setattr_default_np(&attr);
	pthread_attr_destroy(&attr);
}

int main(int argc, char **argv)
{
	if (argc < 2) {
		print_help(stderr);
		return USP_EXIT_USAGE;
	}
	usp_notice_set_handler(usp_say);
	fix_size_of_thread_stacks();
	int status = dispatch(argc - 1, argv + 1);
	if ((fflush(stdout) != 0 || ferror(stdout)) && !status)
		return usp_fail(usp_error_os(errno, "cannot write to standard output"));
	return status;
}
