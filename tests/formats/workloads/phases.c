// phases PARSE_MS SOLVE_MS PRINT_MS: spends that much CPU time in each of three functions.
// With -DUSE_MPI, rank 1 solves for three times as long, and the ranks meet at the end.
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#ifdef USE_MPI
#include <mpi.h>
#endif

static volatile unsigned long sink;

static double cpu_ms(void)
{
	struct timespec now;
	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

#define PHASE(name) \
	__attribute__((noinline)) static void name(double ms) \
	{ \
		for (double end = cpu_ms() + ms; cpu_ms() < end;) { \
			for (int i = 0; i < 200000; i++) \
				sink += __LINE__; \
		} \
	}

#ifdef MOVED
#line 500
PHASE(added)
#endif
PHASE(parse)
PHASE(solve)
PHASE(print)

int main(int argc, char **argv)
{
	int rank = 0;
	if (argc != 4)
		return 2;
#ifdef USE_MPI
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
#endif
#ifdef MOVED
	added(0);
#endif
	parse(strtod(argv[1], NULL));
	puts("parsed");
	fflush(stdout);
	solve(strtod(argv[2], NULL) * (1 + 2 * rank));
	print(strtod(argv[3], NULL));
#ifdef USE_MPI
	MPI_Barrier(MPI_COMM_WORLD);
	MPI_Finalize();
#endif
	return 0;
}
