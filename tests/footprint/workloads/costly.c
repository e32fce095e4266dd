// costly FIRST SECOND ROUNDS: a thread and an orphan each spend those CPU seconds in `first` and
// `second`, on stacks so deep that a sample takes hundreds of microseconds. They read their clocks
// after every ROUNDS million multiplications.
#include <pthread.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define SEPARATE __attribute__((noinline))

static volatile unsigned long sink;
static double spans[2];
static unsigned long rounds;

static double cpu_time(void)
{
	struct timespec now;
	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

SEPARATE static void work_until(double end)
{
	while (cpu_time() < end)
		for (unsigned long i = 0, x = 1; i < rounds; i++)
			__asm__ volatile("" : "=r"(x) : "0"(x * 3 + i));
}

SEPARATE static void first(void)
{
	work_until(spans[0]);
	sink += 1;
}

SEPARATE static void second(void)
{
	work_until(spans[0] + spans[1]);
	sink += 2;
}

SEPARATE static void descend(int depth)
{
	if (depth) {
		descend(depth - 1);
	} else {
		first();
		second();
	}
	sink++;
}

static void *run(void *name)
{
	prctl(PR_SET_NAME, name);
	descend(3800);
	return NULL;
}

int main(int argc, char **argv)
{
	int alive[2];
	if (argc != 4 || pipe(alive) != 0)
		return 2;
	spans[0] = strtod(argv[1], NULL);
	spans[1] = strtod(argv[2], NULL);
	rounds = strtoul(argv[3], NULL, 10) * 1000000;
	if (fork() == 0) {
		if (fork() == 0)
			run("orphan");
		_exit(0);
	}
	close(alive[1]);
	wait(NULL);
	pthread_t thread;
	char end;
	return pthread_create(&thread, NULL, run, "thread") || pthread_join(thread, NULL) ||
	       read(alive[0], &end, 1);
}
