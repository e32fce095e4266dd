// rhythms periodic|waking SECONDS: work that a sampler can fall in step with, or come too late for.
// It prints the share of `first` in the time of `first` and `second`.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define SEPARATE __attribute__((noinline))

enum { PERIOD_NS = 1000000, EARLY_NS = 50000, LATE_NS = 100000, NAP_US = 200 };

static int64_t spent_ns[2];

static int64_t now_ns(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

// A leap of the clock is time in which something else had the CPU.
static inline void spin(int64_t until_ns, int64_t *sum_ns)
{
	const int64_t leap_ns = 5000;
	for (int64_t last_ns = now_ns(), next_ns; last_ns < until_ns; last_ns = next_ns) {
		next_ns = now_ns();
		if (next_ns - last_ns < leap_ns)
			*sum_ns += next_ns - last_ns;
	}
}

static SEPARATE void first(int64_t until_ns)
{
	spin(until_ns, &spent_ns[0]);
	__asm__ volatile(""); // No tail call.
}

static SEPARATE void second(int64_t until_ns)
{
	spin(until_ns, &spent_ns[1]);
	__asm__ volatile("");
}

int main(int argc, char **argv)
{
	if (argc != 3)
		return 2;
	const int64_t wanted_ns = (int64_t)(strtod(argv[2], NULL) * 1e9);
	while (spent_ns[0] + spent_ns[1] < wanted_ns) {
		if (strcmp(argv[1], "periodic") == 0) {
			const int64_t start_ns = now_ns() / PERIOD_NS * PERIOD_NS;
			first(start_ns + PERIOD_NS / 2);
			second(start_ns + PERIOD_NS);
		} else {
			usleep(NAP_US);
			first(now_ns() + EARLY_NS);
			second(now_ns() + LATE_NS);
		}
	}
	printf("%f\n", (double)spent_ns[0] / (double)(spent_ns[0] + spent_ns[1]));
	return 0;
}
