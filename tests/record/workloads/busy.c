// busy MODE SECONDS: ways of spending time whose right profile is known.
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define SEPARATE __attribute__((noinline))
// Keeps the call before it from becoming a jump.
#define STAY() __asm__ volatile("" ::: "memory")

static double seconds;

static double now(clockid_t clock)
{
	struct timespec time;
	clock_gettime(clock, &time);
	return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static int has_time_left(void)
{
	return now(CLOCK_PROCESS_CPUTIME_ID) < seconds;
}

SEPARATE void spin(long rounds);
SEPARATE void spin(long rounds)
{
	for (volatile long i = 0; i < rounds; i++)
		continue;
}

SEPARATE void work(double span);
SEPARATE void work(double span)
{
	for (double end = now(CLOCK_MONOTONIC) + span; now(CLOCK_MONOTONIC) < end;)
		spin(2000);
	STAY();
}

SEPARATE void rest(double span);
SEPARATE void rest(double span)
{
	usleep((useconds_t)(span * 1e6));
	STAY();
}

SEPARATE void make_system_calls(void);
SEPARATE void make_system_calls(void)
{
	while (has_time_left())
		for (int i = 0; i < 1000; i++)
			syscall(SYS_getppid);
}

SEPARATE void touch_pages(void);
SEPARATE void touch_pages(void)
{
	const size_t size = 1 << 20;
	while (has_time_left()) {
		volatile char *pages = mmap(NULL, size, PROT_READ | PROT_WRITE,
					    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		for (size_t i = 0; i < size; i += 4096)
			pages[i] = 1;
		munmap((void *)pages, size);
	}
}

static void burn(void)
{
	while (has_time_left())
		work(0.002);
}

// Works a quarter of the time, and prints the share that it slept by its own clock.
static void doze(double span)
{
	double start = now(CLOCK_MONOTONIC), asleep = 0;
	while (now(CLOCK_MONOTONIC) < start + seconds) {
		work(span);
		double before = now(CLOCK_MONOTONIC);
		rest(3 * span);
		asleep += now(CLOCK_MONOTONIC) - before;
	}
	printf("%f\n", asleep / (now(CLOCK_MONOTONIC) - start));
}

static volatile long interruptions;

// Its frame can be found only through the frame pointer, which a blocked thread does not show.
SEPARATE void *wait_with_alloca(void *size);
SEPARATE void *wait_with_alloca(void *size)
{
	struct epoll_event *event = __builtin_alloca(*(size_t *)size);
	int set = epoll_create1(0);
	while (epoll_wait(set, event, 1, -1) < 0 && errno == EINTR)
		interruptions++;
	return NULL;
}

SEPARATE void *wait_plainly(void *unused);
SEPARATE void *wait_plainly(void *unused)
{
	struct epoll_event event;
	int set = epoll_create1(0);
	while (epoll_wait(set, &event, 1, -1) < 0 && errno == EINTR)
		interruptions++;
	return unused;
}

// Prints how often the waits were interrupted.
static void idle(void *(*wait)(void *), int count)
{
	static size_t size = 64;
	pthread_attr_t small;
	pthread_attr_init(&small);
	pthread_attr_setstacksize(&small, 256 << 10);
	for (pthread_t thread; count--;)
		if (pthread_create(&thread, &small, wait, &size) != 0)
			exit(1);
	puts("ready");
	fflush(stdout);
	rest(seconds);
	printf("%ld\n", interruptions);
}

static volatile long signals_seen;

static void count_signal(int number)
{
	signals_seen += number != 0;
}

// Answers each line on stdin with the number of SIGRTMINs so far, and is busy meanwhile.
static void *answer(void *unused)
{
	sigset_t all;
	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, NULL);
	for (char line[16]; fgets(line, sizeof(line), stdin); fflush(stdout))
		printf("%ld\n", signals_seen);
	exit(7);
	return unused;
}

static void serve(void)
{
	pthread_t thread;
	signal(SIGRTMIN, count_signal);
	pthread_create(&thread, NULL, answer, NULL);
	burn();
}

int main(int argc, char **argv)
{
	if (argc < 3)
		return 2;
	const char *mode = argv[1];
	seconds = strtod(argv[2], NULL);
	double argument = argc > 3 ? strtod(argv[3], NULL) : 1;
	if (strcmp(mode, "syscalls") == 0)
		make_system_calls();
	else if (strcmp(mode, "faults") == 0)
		touch_pages();
	else if (strcmp(mode, "doze") == 0)
		doze(argument);
	else if (strcmp(mode, "idle") == 0)
		idle(wait_plainly, (int)argument);
	else if (strcmp(mode, "alloca") == 0)
		idle(wait_with_alloca, (int)argument);
	else if (strcmp(mode, "serve") == 0)
		serve();
	else
		burn();
	return 0;
}
