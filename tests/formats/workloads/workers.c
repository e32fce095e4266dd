// A library that works on two threads of its own while its caller waits, as OpenMP and BLAS do.
#include <pthread.h>
#include <time.h>

static volatile unsigned long sink;

static void *work(void *seconds)
{
	for (struct timespec now = { 0 };
	     (double)now.tv_sec + (double)now.tv_nsec / 1e9 < *(double *)seconds;
	     clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now)) {
		for (int i = 0; i < 200000; i++)
			sink += i;
	}
	return NULL;
}

void run_workers(double seconds);

void run_workers(double seconds)
{
	pthread_t threads[2];
	for (int i = 0; i < 2; i++)
		pthread_create(&threads[i], NULL, work, &seconds);
	for (int i = 0; i < 2; i++)
		pthread_join(threads[i], NULL);
}
