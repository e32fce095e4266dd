// Spends 60, 30 and 10% of its time in three callers of one leaf, and prints what each took.
#include <stdio.h>
#include <time.h>

#define FRAME __attribute__((noinline))

static volatile unsigned sink;

static double cpu_seconds(void)
{
	struct timespec now;
	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

FRAME static unsigned leaf(unsigned units)
{
	for (unsigned i = 0; i < units * 1000000; i++)
		sink = sink * 3 + i;
	return sink;
}

FRAME static void sixty(void)
{
	sink = leaf(6);
}

FRAME static void thirty(void)
{
	sink = leaf(3);
}

FRAME static void ten(void)
{
	sink = leaf(1);
}

int main(void)
{
	void (*const callers[])(void) = { sixty, thirty, ten };
	double spent[3] = { 0 };
	while (cpu_seconds() < 2) {
		for (int i = 0; i < 3; i++) {
			double start = cpu_seconds();
			callers[i]();
			spent[i] += cpu_seconds() - start;
		}
	}
	printf("%f %f %f\n", spent[0], spent[1], spent[2]);
	return 0;
}
