// Waits in one function at one depth of the stack, through two callers with frames of different
// sizes, and prints "NAME SECONDS" for each. Only the frame pointer leads out of that function.
// Usage: depths SECONDS
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define SEPARATE static __attribute__((noipa))

static uintptr_t bottom;

static double now(void)
{
	struct timespec time;
	clock_gettime(CLOCK_MONOTONIC, &time);
	return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

SEPARATE void wait_at_bottom(void)
{
	struct timespec *span = __builtin_alloca((uintptr_t)__builtin_frame_address(0) - bottom);
	*span = (struct timespec){ .tv_nsec = 5000000 };
	nanosleep(span, NULL);
}

// The other caller leaves its frames in place, unused.
SEPARATE void step_0(void)
{
	char padding[8192];
	wait_at_bottom();
	__asm__ volatile("" : : "r"(padding) : "memory");
}

SEPARATE void step_1(void)
{
	wait_at_bottom();
	__asm__ volatile("" : : : "memory");
}

int main(int argc, char **argv)
{
	if (argc != 2)
		return 2;
	bottom = (uintptr_t)__builtin_frame_address(0) - 16384;
	double spent[2] = { 0 };
	while (spent[0] + spent[1] < atof(argv[1])) {
		double start = now();
		step_0();
		double middle = now();
		step_1();
		spent[0] += middle - start;
		spent[1] += now() - middle;
	}
	printf("step_0 %f\nstep_1 %f\n", spent[0], spent[1]);
	return 0;
}
