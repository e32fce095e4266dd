// kernel_time [phases|server] [SECONDS]: shares that much CPU time among functions that use the
// kernel in different ways. They run in long phases, or as a server's calls of 0.2 to 2 ms with a
// nap after each. The other files named kernel_time do the same with the first four functions.
//
// The mode `pointer` is `phases` with big_frame called from the same place as the others. Its frame
// then has room for theirs, and memory alone cannot tell which is in progress.
#include "truth.h"

#include <err.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

// A chunk is too small for a huge page.
enum { PAGE = 4096, CHUNK_PAGES = 256, MAX_UNITS = 16384, PHASE_ROUNDS = 6, NAP_US = 200 };

static int random_fd;

static char *untouched;

static char *map_pages(long pages)
{
	char *memory = mmap(NULL, pages * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
			    -1, 0);
	if (memory == MAP_FAILED)
		err(1, "cannot map %ld pages", pages);
	return memory;
}

MEASURED static void compute(long units)
{
	spin(units);
}

MEASURED static void long_calls(long pages)
{
	static char buffer[CHUNK_PAGES * PAGE];
	for (; pages > 0; pages -= CHUNK_PAGES)
		if (read(random_fd, buffer, MIN(pages, CHUNK_PAGES) * PAGE) < 0)
			err(1, "cannot read");
}

MEASURED static void short_calls(long count)
{
	struct stat status;
	while (count-- > 0)
		stat("/usr/bin/env", &status);
}

MEASURED static void page_faults(long pages)
{
	for (; pages > 0; pages -= CHUNK_PAGES) {
		volatile char *memory = map_pages(CHUNK_PAGES);
		for (long page = 0; page < MIN(pages, CHUNK_PAGES); page++)
			memory[page * PAGE] = 1;
		munmap((char *)memory, CHUNK_PAGES * PAGE);
	}
}

// This and the next leave the frame of a finished system call below the stack pointer.
MEASURED static void call_then_faults(long pages)
{
	volatile char *memory = untouched;
	getppid();
	for (long page = 0; page < pages; page++)
		memory[page * PAGE] = 1;
}

MEASURED static void call_then_compute(long units)
{
	getppid();
	spin(units);
}

// Its callers lie beyond any slice of the stack.
MEASURED static void big_frame(long pages)
{
	char buffer[16 * PAGE];
	for (; pages > 0; pages -= 16)
		if (read(random_fd, buffer, MIN(pages, 16) * PAGE) < 0)
			err(1, "cannot read");
}

MEASURED static void call_big_frame(long pages)
{
	big_frame(pages);
	__asm__ volatile(""); // No tail call.
}

static struct part {
	const char *name;
	void (*run)(long units);
	double share, seconds, units;
} parts[] = {
	{ .name = "compute", .run = compute, .share = 0.07 },
	{ .name = "long_calls", .run = long_calls, .share = 0.28 },
	{ .name = "short_calls", .run = short_calls, .share = 0.21 },
	{ .name = "page_faults", .run = page_faults, .share = 0.14 },
	{ .name = "call_then_faults", .run = call_then_faults, .share = 0.10 },
	{ .name = "call_then_compute", .run = call_then_compute, .share = 0.08 },
	{ .name = "big_frame", .run = call_big_frame, .share = 0.12 },
};

// Sizes the work by the speed so far, so that the function itself needs no clock.
MEASURED static double run_for(struct part *part, double seconds)
{
	double before = part->seconds;
	long left = 1 + (part->units ? (long)(seconds * part->units / part->seconds) : 0);
	for (; left > 0; left -= MAX_UNITS) {
		long units = MIN(left, MAX_UNITS);
		double start = thread_seconds();
		part->run(units);
		part->seconds += thread_seconds() - start;
		part->units += (double)units;
		if (part->run == call_then_faults)
			madvise(untouched, units * PAGE, MADV_DONTNEED);
	}
	return part->seconds - before;
}

int main(int argc, char **argv)
{
	const size_t count = sizeof(parts) / sizeof(*parts);
	bool server = argc > 1 && strcmp(argv[1], "server") == 0;
	if (argc > 1 && strcmp(argv[1], "pointer") == 0)
		parts[count - 1].run = big_frame;
	double seconds = argc > 2 ? strtod(argv[2], NULL) : 3;
	random_fd = open("/dev/urandom", O_RDONLY);
	untouched = map_pages(MAX_UNITS);
	madvise(untouched, MAX_UNITS * PAGE, MADV_NOHUGEPAGE);
	for (double spent = 0; spent < seconds;) {
		double phases = MIN(seconds / PHASE_ROUNDS, seconds - spent);
		for (size_t i = 0; i < count; i++) {
			double round = server ? 0.003 + 0.004 * drand48() : phases;
			spent += run_for(&parts[i], round * parts[i].share);
			if (server)
				nap(NAP_US);
		}
	}
	for (size_t i = 0; i < count; i++)
		print_truth(parts[i].name, parts[i].seconds);
	print_total();
	return 0;
}
