// crowd KIND COUNT MILLISECONDS: shares that much CPU time among COUNT `processes` or `threads`,
// all alive at once, or among COUNT `stacks` 30 calls deep, or among a `churn` of COUNT programs
// that run one after another.
#include <err.h>
#include <pthread.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { DEPTH = 30 };

static volatile unsigned long sink;
static long count, share_ns;
static pthread_barrier_t *all_done;

static long cpu_time_ns(void)
{
	struct timespec now;
	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return now.tv_sec * 1000000000 + now.tv_nsec;
}

__attribute__((noinline)) static void leaf(void)
{
	for (long end_ns = cpu_time_ns() + share_ns; cpu_time_ns() < end_ns;) {
		unsigned long x = sink;
		for (int i = 0; i < 20000; i++)
			x = (x ^ x >> 7) * 31 + 1;
		sink = x;
	}
}

static void descend(int depth, long path);

__attribute__((noinline)) static void detour(int depth, long path)
{
	descend(depth, path);
	sink++;
}

// Each bit of `path` says whether a level takes the detour.
__attribute__((noinline)) static void descend(int depth, long path)
{
	if (depth == 1)
		leaf();
	else
		(path & 1 ? detour : descend)(depth - 1, path >> 1);
	sink++;
}

static void *take_part(void *unused)
{
	descend(DEPTH, 0);
	pthread_barrier_wait(all_done);
	return unused;
}

static void gather(int as_processes)
{
	pthread_barrierattr_t shared;
	pthread_barrierattr_init(&shared);
	pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
	all_done = mmap(NULL, sizeof(*all_done), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
			-1, 0);
	pthread_barrier_init(all_done, &shared, count + 1);
	for (long i = 0; i < count; i++) {
		pthread_t thread;
		pid_t child = as_processes ? fork() : 1;
		if (child == 0) {
			take_part(NULL);
			_exit(0);
		}
		if (child < 0 || (!as_processes && pthread_create(&thread, NULL, take_part, NULL)))
			errx(1, "cannot start %ld of them", count);
	}
	pthread_barrier_wait(all_done);
	while (wait(NULL) > 0)
		continue;
}

static void churn(char *self)
{
	char milliseconds[32];
	snprintf(milliseconds, sizeof(milliseconds), "%f", (double)share_ns / 1e6);
	char *const command[] = { self, "stacks", "1", milliseconds, NULL };
	for (long i = 0; i < count; i++)
		if (posix_spawn(NULL, self, NULL, NULL, command, environ) != 0 || wait(NULL) < 0)
			errx(1, "cannot run %s", self);
}

int main(int argc, char **argv)
{
	if (argc != 4 || (count = strtol(argv[2], NULL, 10)) < 1)
		errx(2, "usage: crowd KIND COUNT MILLISECONDS");
	share_ns = (long)(strtod(argv[3], NULL) * 1e6) / count;
	if (strcmp(argv[1], "churn") == 0)
		churn(argv[0]);
	else if (strcmp(argv[1], "stacks") != 0)
		gather(strcmp(argv[1], "processes") == 0);
	else
		for (long path = 0; path < count; path++)
			descend(DEPTH, path);
	return 0;
}
