// Two threads go through three functions, one after another, in opposite orders. Each function
// calls one leaf; together they take 60, 30 and 10% of the CPU time in milliseconds that is given.
#include <pthread.h>
#include <stdlib.h>
#include <time.h>

#define FUNCTION __attribute__((noinline)) static void

static long total_ms;
static _Thread_local volatile unsigned long sink;

static long thread_ms(void)
{
	struct timespec now;
	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

FUNCTION leaf(long percent)
{
	for (long end = thread_ms() + total_ms * percent / 200; thread_ms() < end;)
		for (int i = 0; i < 100000; i++)
			sink += i;
}

// The work after each call keeps it from becoming a jump.
FUNCTION large(void)
{
	leaf(60);
	sink++;
}

FUNCTION medium(void)
{
	leaf(30);
	sink++;
}

FUNCTION small(void)
{
	leaf(10);
	sink++;
}

static void *backward(void *unused)
{
	pthread_setname_np(pthread_self(), "</script><i>;");
	small();
	medium();
	large();
	return unused;
}

int main(int argc, char **argv)
{
	pthread_t thread;
	total_ms = argc > 1 ? atol(argv[1]) : 0;
	if (pthread_create(&thread, NULL, backward, NULL) != 0)
		return 1;
	large();
	medium();
	small();
	return pthread_join(thread, NULL);
}
