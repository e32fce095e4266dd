// Work that lasts a fixed CPU time, and stays in the function that asks for it.
#pragma once

#include <time.h>

static inline double thread_seconds(void)
{
	struct timespec now;
	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

// Inlined, so that the time is its caller's.
static inline __attribute__((always_inline)) void burn(double seconds)
{
	for (double end = thread_seconds() + seconds; thread_seconds() < end;)
		for (int round = 0; round < 500000; round++)
			__asm__ volatile("");
}

#define OWN_FRAME __attribute__((noinline, used))
