#pragma once

#include <stdint.h>
#include <time.h>

#define USP_US UINT64_C(1000)
#define USP_MS UINT64_C(1000000)
#define USP_SECOND UINT64_C(1000000000)

// 0 if the clock cannot be read, as a dead process's cannot.
static inline uint64_t usp_clock_ns(clockid_t clock)
{
	struct timespec now;
	if (clock_gettime(clock, &now) != 0)
		return 0;
	return (uint64_t)now.tv_sec * USP_SECOND + now.tv_nsec;
}

// The clock of every live record.
static inline uint64_t usp_now_ns(void)
{
	return usp_clock_ns(CLOCK_MONOTONIC);
}

static inline struct timespec usp_timespec(uint64_t ns)
{
	return (struct timespec){ .tv_sec = ns / USP_SECOND, .tv_nsec = ns % USP_SECOND };
}
