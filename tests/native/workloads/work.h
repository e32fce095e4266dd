// What the corpus's programs share. Each case runs in a child that is named after it, so that even
// a truncated stack shows which case it came from.
#pragma once

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

// A function that keeps its name and its frame.
#ifdef __clang__
#define FRAME __attribute__((noinline))
#else
#define FRAME __attribute__((noipa))
#endif
// After a call, so that it is no tail call.
#define KEEP_FRAME() __asm__ volatile("" ::: "memory")

struct work {
	const char *name;
	void (*run)(void);
};

static void end_case(int signal)
{
	(void)signal;
	_exit(0);
}

// With the arguments MILLISECONDS CASE..., repeats each case for that much time on a CPU.
// With the argument 0, runs each once in this process.
static inline __attribute__((always_inline)) int run_cases(int argc, char **argv,
							   const struct work *cases, size_t count)
{
	long ms = argc > 1 ? atol(argv[1]) : 0;
	for (int arg = 2; arg < argc; arg++) {
		const struct work *work = cases;
		while (strcmp(work->name, argv[arg]) != 0) {
			if (++work == cases + count)
				return 2;
		}
		if (!ms) {
			work->run();
			continue;
		}
		int status;
		if (fork() == 0) {
			struct itimerval timer = { .it_value = { ms / 1000, ms % 1000 * 1000 } };
			signal(SIGVTALRM, end_case);
			setitimer(ITIMER_VIRTUAL, &timer, NULL);
			prctl(PR_SET_NAME, work->name);
			for (;;)
				work->run();
		}
		if (wait(&status) < 0 || status != 0)
			return 1;
	}
	return 0;
}
