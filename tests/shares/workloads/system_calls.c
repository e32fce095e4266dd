// system_calls SECONDS: makes system calls for that long, from a few frames down, and prints the
// size of its stack before and after.
#include "../../../tools/bench/workloads/truth.h"

#include <err.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char buffer[1 << 18];

static void print_stack_size(void)
{
	FILE *status = fopen("/proc/self/status", "r");
	while (status && fgets(buffer, sizeof(buffer), status))
		if (strncmp(buffer, "VmStk", strlen("VmStk")) == 0)
			fputs(buffer, stdout);
	if (status)
		fclose(status);
}

MEASURED static void read_random(int fd)
{
	if (read(fd, buffer, sizeof(buffer)) < 0)
		err(1, "cannot read");
}

int main(int argc, char **argv)
{
	int fd = open("/dev/urandom", O_RDONLY);
	print_stack_size();
	while (argc > 1 && thread_seconds() < strtod(argv[1], NULL))
		read_random(fd);
	print_stack_size();
	return 0;
}
