// ping_pong SECONDS: two processes pass a byte to and fro, each awake for some microseconds at a
// time, until the first has used that much CPU time.
#include "../../../tools/bench/workloads/truth.h"

#include <err.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

MEASURED static int pass(int to_fd, int from_fd)
{
	char byte = 0;
	return write(to_fd, &byte, 1) == 1 && read(from_fd, &byte, 1) == 1;
}

int main(int argc, char **argv)
{
	int there[2], back[2];
	if (argc < 2 || pipe(there) != 0 || pipe(back) != 0)
		errx(1, "usage: ping_pong SECONDS");
	if (fork() == 0) {
		close(there[1]);
		while (pass(back[1], there[0]))
			continue;
		return 0;
	}
	while (thread_seconds() < strtod(argv[1], NULL))
		for (int i = 0; i < 100; i++)
			pass(there[1], back[0]);
	close(there[1]);
	wait(NULL);
	print_total();
	return 0;
}
