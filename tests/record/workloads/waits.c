// Waits in functions that time themselves, and prints "NAME SECONDS" for each.
// Usage: waits SECONDS THREAD...
// A THREAD is a list of steps, HOW:MICROSECONDS[:TIMES],... which it repeats. Step N of the whole
// command line runs in the function step_N. With "+" before it, each round has a new thread.
//   sleep   nanosleep, with the usual timer slack
//   exact   the same without slack
//   until   up to the next multiple of the time, by the clock
//   pipe, socket, lock   for a helper thread that takes that long to answer
//   spin    uses the CPU for that long
#include <pthread.h>
#include <semaphore.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

enum how { SLEEP, EXACT, UNTIL, PIPE, SOCKET, LOCK, SPIN };
enum { MAX_STEPS = 8 };

struct step {
	enum how how;
	long span_ns, times;
	int ask[2], answer[2];
	sem_t asked, answered;
	int64_t spent_ns;
};

struct thread {
	pthread_t id;
	int first, end;
	bool is_renewed;
};

static struct step steps[MAX_STEPS];
static int step_count;
static int64_t end_ns;

static int64_t now_ns(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static void sleep_on(int flags, int64_t ns)
{
	const struct timespec time = { ns / 1000000000, ns % 1000000000 };
	clock_nanosleep(CLOCK_MONOTONIC, flags, &time, NULL);
}

static void *helper(void *argument)
{
	struct step *step = argument;
	char byte;
	prctl(PR_SET_NAME, "helper");
	prctl(PR_SET_TIMERSLACK, 1);
	while (step->how == LOCK ? sem_wait(&step->asked) == 0
				 : read(step->ask[0], &byte, 1) == 1) {
		sleep_on(0, step->span_ns);
		if (step->how == LOCK)
			sem_post(&step->answered);
		else if (write(step->answer[1], &byte, 1) != 1)
			exit(1);
	}
	return NULL;
}

static inline __attribute__((always_inline)) void take_once(struct step *step)
{
	char byte = 0;
	switch (step->how) {
	case SLEEP:
	case EXACT:
		sleep_on(0, step->span_ns);
		break;
	case UNTIL:
		sleep_on(TIMER_ABSTIME, (now_ns() / step->span_ns + 1) * step->span_ns);
		break;
	case PIPE:
	case SOCKET:
		if (write(step->ask[1], &byte, 1) != 1 || read(step->answer[0], &byte, 1) != 1)
			exit(1);
		break;
	case LOCK:
		sem_post(&step->asked);
		sem_wait(&step->answered);
		break;
	case SPIN:
		for (int64_t until_ns = now_ns() + step->span_ns; now_ns() < until_ns;)
			continue;
	}
}

#define STEP(n) \
	static __attribute__((noipa)) void step_##n(void) \
	{ \
		int64_t start_ns = now_ns(); \
		if (steps[n].how == SLEEP || steps[n].how == EXACT) \
			prctl(PR_SET_TIMERSLACK, steps[n].how == EXACT ? 1 : 50000); \
		for (long i = 0; i < steps[n].times; i++) \
			take_once(&steps[n]); \
		steps[n].spent_ns += now_ns() - start_ns; \
	}
STEP(0)
STEP(1)
STEP(2)
STEP(3)
STEP(4)
STEP(5)
STEP(6)
STEP(7)

static void *take_round(void *argument)
{
	static void (*const functions[MAX_STEPS])(void) = { step_0, step_1, step_2, step_3,
							    step_4, step_5, step_6, step_7 };
	const struct thread *thread = argument;
	for (int i = thread->first; i < thread->end; i++)
		functions[i]();
	return NULL;
}

static void *repeat(void *argument)
{
	const struct thread *thread = argument;
	while (now_ns() < end_ns) {
		pthread_t id;
		if (!thread->is_renewed)
			take_round(argument);
		else if (pthread_create(&id, NULL, take_round, argument) || pthread_join(id, NULL))
			exit(1);
	}
	return NULL;
}

static void add_step(char *text)
{
	static const char *const names[] = { "sleep",  "exact", "until", "pipe",
					     "socket", "lock",	"spin" };
	if (step_count == MAX_STEPS)
		exit(2);
	struct step *step = &steps[step_count++];
	const char *name = strsep(&text, ":");
	while (strcmp(names[step->how], name) != 0)
		if (step->how++ == SPIN)
			exit(2);
	step->span_ns = atol(strsep(&text, ":")) * 1000;
	step->times = text ? atol(text) : 1;
	if (step->how == SOCKET ? socketpair(AF_UNIX, SOCK_STREAM, 0, step->ask) ||
					  socketpair(AF_UNIX, SOCK_STREAM, 0, step->answer)
				: pipe(step->ask) || pipe(step->answer))
		exit(1);
	sem_init(&step->asked, 0, 0);
	sem_init(&step->answered, 0, 0);
	pthread_t id;
	if (step->how >= PIPE && step->how <= LOCK && pthread_create(&id, NULL, helper, step))
		exit(1);
}

int main(int argc, char **argv)
{
	struct thread threads[MAX_STEPS];
	int count = argc - 2;
	if (count < 1 || count > MAX_STEPS)
		return 2;
	for (int i = 0; i < count; i++) {
		char *text = argv[2 + i];
		threads[i] = (struct thread){ .first = step_count, .is_renewed = *text == '+' };
		for (text += threads[i].is_renewed; text;)
			add_step(strsep(&text, ","));
		threads[i].end = step_count;
	}
	end_ns = now_ns() + (int64_t)(atof(argv[1]) * 1e9);
	for (int i = 1; i < count; i++)
		if (pthread_create(&threads[i].id, NULL, repeat, &threads[i]))
			return 1;
	repeat(&threads[0]);
	for (int i = 1; i < count; i++)
		pthread_join(threads[i].id, NULL);
	for (int i = 0; i < step_count; i++)
		printf("step_%d %f\n", i, (double)steps[i].spent_ns / 1e9);
	return 0;
}
