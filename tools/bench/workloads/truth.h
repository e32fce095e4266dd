// What the workloads that time themselves share. suite/truth.py describes their output.
#pragma once

#include <stdio.h>
#include <sys/resource.h>
#include <time.h>

// A function with a frame and a name of its own: neither inlined, cloned nor merged.
#ifdef __clang__
#define MEASURED __attribute__((noinline))
#else
#define MEASURED __attribute__((noipa))
#endif

// A system call, which also lets the scheduler preempt. Keep it outside what is measured.
static inline double thread_seconds(void)
{
	struct timespec now;
	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static inline void nap(long microseconds)
{
	nanosleep(&(struct timespec){ .tv_nsec = microseconds * 1000 }, NULL);
}

// A unit takes about a microsecond, and touches no memory.
__attribute__((always_inline)) static inline void spin(long units)
{
	unsigned long x = 1;
	for (long i = 0; i < units * 500; i++) {
		x = (x ^ x >> 7) * 31 + 1;
		__asm__ volatile("" : "+r"(x));
	}
}

static inline void print_truth(const char *name, double seconds)
{
	printf("truth %s %.6f\n", name, seconds);
}

static inline double used_seconds(int who)
{
	struct rusage usage;
	getrusage(who, &usage);
	return (double)(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) +
	       (double)(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) / 1e6;
}

static inline void print_total(void)
{
	print_truth("total", used_seconds(RUSAGE_SELF) + used_seconds(RUSAGE_CHILDREN));
}
