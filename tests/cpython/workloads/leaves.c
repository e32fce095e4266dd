// C functions for the workloads to call through ctypes.
#include <pthread.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static volatile long sink_a, sink_b;

void leaf_a(int rounds)
{
	for (int i = 0; i < rounds; i++)
		sink_a += i;
}

__attribute__((noinline)) void leaf_b(int rounds)
{
	for (int i = 0; i < rounds; i++)
		sink_b ^= i;
}

__attribute__((noinline)) void call_back(void (*callback)(int), int argument)
{
	callback(argument);
	sink_a = 0; // No tail call.
}

struct job {
	void (*callback)(int);
	int milliseconds;
};

static long cpu_milliseconds(void)
{
	struct timespec now;
	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

// Each callback makes and frees a thread state.
void *c_thread(void *argument)
{
	const struct job *job = argument;
	while (cpu_milliseconds() < job->milliseconds) {
		leaf_b(100000);
		if (job->callback)
			call_back(job->callback, 0);
	}
	return NULL;
}

void run_c_thread(void (*callback)(int), int milliseconds)
{
	struct job job = { callback, milliseconds };
	pthread_t thread;
	pthread_create(&thread, NULL, c_thread, &job);
	pthread_join(thread, NULL);
}

// The interpreter is not told of this fork.
void fork_and_call(void (*callback)(int))
{
	pid_t child = fork();
	if (child == 0) {
		callback(0);
		_exit(0);
	}
	waitpid(child, NULL, 0);
}

void work_while_damaged(volatile long *place, long damage, int milliseconds)
{
	long original = *place, end = cpu_milliseconds() + milliseconds;
	*place = damage;
	while (cpu_milliseconds() < end)
		leaf_b(200000);
	*place = original;
}

void forget_robust_list(void)
{
	syscall(SYS_set_robust_list, NULL, 3 * sizeof(long));
}

long announce_and_wait(void)
{
	char byte;
	return write(STDOUT_FILENO, "waiting\n", 8) + read(STDIN_FILENO, &byte, 1);
}
