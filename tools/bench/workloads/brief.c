// brief roaming|threads|processes MILLISECONDS [SECONDS]: two thirds of that CPU time go to jobs,
// one after another, and the rest to one steady thread beside them. Each job has a new thread or
// process, and computes for 0.5 to 1.5 times MILLISECONDS. A roaming thread does so on each of
// several CPUs.
#include "truth.h"

#include <err.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { TRIAL_UNITS = 5000, MAX_VISITS = 4 };

// Shared with the job's process. Only one job runs at a time.
static struct account {
	double seconds, units;
} * jobs;
static double job_seconds, steady_seconds;
static cpu_set_t allowed;

MEASURED static void job(long units)
{
	spin(units);
}

MEASURED static void steady(long units)
{
	spin(units);
}

static void measure(void (*run)(long), long units, struct account *account)
{
	double start = thread_seconds();
	run(units);
	account->seconds += thread_seconds() - start;
	account->units += (double)units;
}

static void *run_steady(void *account)
{
	while (((struct account *)account)->seconds < steady_seconds)
		measure(steady, 4 * TRIAL_UNITS, account);
	return NULL;
}

static void *run_job(void *unused)
{
	// A new process faults its code in. That is not the job's time.
	job(0);
	measure(job, (long)(job_seconds * jobs->units / jobs->seconds), jobs);
	return unused;
}

static void *roam(void *unused)
{
	static int cpu;
	for (int visit = 0; visit < MAX_VISITS && visit < CPU_COUNT(&allowed); visit++) {
		do
			cpu = (cpu + 1) % CPU_SETSIZE;
		while (!CPU_ISSET(cpu, &allowed));
		cpu_set_t one;
		CPU_ZERO(&one);
		CPU_SET(cpu, &one);
		if (sched_setaffinity(0, sizeof(one), &one) != 0)
			err(1, "cannot move to CPU %d", cpu);
		run_job(NULL);
	}
	return unused;
}

static pthread_t start_thread(void *(*run)(void *), void *argument)
{
	pthread_t thread;
	if (pthread_create(&thread, NULL, run, argument) != 0)
		errx(1, "cannot start a thread");
	return thread;
}

static void run_in_process(void)
{
	pid_t child = fork();
	if (child == 0) {
		run_job(NULL);
		_exit(0);
	}
	if (child < 0 || waitpid(child, NULL, 0) < 0)
		err(1, "cannot run a process");
}

int main(int argc, char **argv)
{
	if (argc < 3)
		errx(2, "usage: brief roaming|threads|processes MILLISECONDS [SECONDS]");
	double mean_seconds = strtod(argv[2], NULL) / 1e3;
	steady_seconds = (argc > 3 ? strtod(argv[3], NULL) : 3) / 3;
	sched_getaffinity(0, sizeof(allowed), &allowed);
	jobs = mmap(NULL, sizeof(*jobs), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	measure(job, TRIAL_UNITS, jobs);

	struct account account = { 0 };
	pthread_t beside = start_thread(run_steady, &account);
	while (jobs->seconds < 2 * steady_seconds) {
		job_seconds = mean_seconds * (0.5 + drand48());
		if (strcmp(argv[1], "processes") == 0)
			run_in_process();
		else if (strcmp(argv[1], "roaming") == 0)
			pthread_join(start_thread(roam, NULL), NULL);
		else
			pthread_join(start_thread(run_job, NULL), NULL);
	}
	pthread_join(beside, NULL);
	print_truth("job", jobs->seconds);
	print_truth("steady", account.seconds);
	print_total();
	return 0;
}
