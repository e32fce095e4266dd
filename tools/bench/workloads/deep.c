// deep DEPTH [IDLE_THREADS]: for each number on stdin, does that many units of work DEPTH calls
// down, and then prints the clock's nanoseconds at their bounds. For 0 it works for ever. A unit
// takes about 0.1 ms. The other files named deep do the same in their languages.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static volatile unsigned long sink;

__attribute__((noinline)) static void leaf(void)
{
	unsigned long x = sink;
	for (int i = 0; i < 40000; i++)
		x = (x ^ x >> 7) * 31 + 1;
	sink = x;
}

__attribute__((noinline)) static void descend(long depth)
{
	if (depth > 1)
		descend(depth - 1);
	else
		leaf();
	sink++;
}

static long now_ns(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000000 + now.tv_nsec;
}

static void work(long units, long depth)
{
	if (!units)
		for (;;)
			descend(depth);
	long *times = calloc(units + 1, sizeof(*times));
	times[0] = now_ns();
	for (long i = 1; i <= units; i++) {
		descend(depth);
		times[i] = now_ns();
	}
	for (long i = 0; i <= units; i++)
		printf("%ld%c", times[i], i < units ? ' ' : '\n');
	fflush(stdout);
	free(times);
}

static void *idle(void *unused)
{
	pause();
	return unused;
}

int main(int argc, char **argv)
{
	char line[32];
	pthread_t thread;
	for (long left = argc > 2 ? strtol(argv[2], NULL, 10) : 0; left > 0; left--)
		if (pthread_create(&thread, NULL, idle, NULL) != 0)
			return 1;
	while (argc > 1 && fgets(line, sizeof(line), stdin))
		work(strtol(line, NULL, 10), strtol(argv[1], NULL, 10));
	return 0;
}
