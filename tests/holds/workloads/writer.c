// writer SECONDS: is never more than a moment from a large write. It fails at a short count.
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static char zeros[1 << 18];

static __attribute__((noinline)) void work(void)
{
	for (volatile int i = 0; i < 60000; i++)
		continue;
}

int main(int argc, char **argv)
{
	const time_t end = time(NULL) + (argc > 1 ? strtol(argv[1], NULL, 10) : 0);
	while (time(NULL) < end) {
		work();
		if (write(STDOUT_FILENO, zeros, sizeof(zeros)) != sizeof(zeros))
			return 1;
	}
	return 0;
}
