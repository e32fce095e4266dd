// `lives STORY [FILE]...` lives one of the stories at the end of this file.
#include "../../names/workloads/burn.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define PHASE_SECONDS 0.2
#define BRIEF_SECONDS 0.005

enum {
	HOPPERS = 200,
	RELAYS = 2,
	BYSTANDERS = 100,
	CROWD = 2000,
	CROWD_PER_WORKER = 100,
	FLOOD_MAPPINGS = 20000,
	SCATTERED_MAPPINGS = 1000,
	STACK_SIZE = 128 << 10,
};

static char **files;
static atomic_bool told_to_go;
static pthread_barrier_t barrier;

// The puts keeps the compiler from folding them into one.
#define PHASE(name) \
	OWN_FRAME static void name(void) \
	{ \
		burn(PHASE_SECONDS); \
		puts(#name); \
	}
PHASE(parent_work)
PHASE(forked_work)
PHASE(vforked_work)
PHASE(survivor_work)
PHASE(runner_work)
PHASE(daemon_work)

static void wait_for_go(void)
{
	puts("ready");
	getchar();
}

static pthread_t spawn(void *(*function)(void *), void *argument)
{
	pthread_attr_t attributes;
	pthread_t thread;
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, STACK_SIZE);
	if (pthread_create(&thread, &attributes, function, argument) != 0)
		abort();
	return thread;
}

static void *become(void *program)
{
	execl(program, program, "0.2", NULL);
	abort();
}

static void family(void)
{
	if (!fork()) {
		forked_work();
		_exit(0);
	}
	if (!vfork()) { // NOLINT: the child must run in its parent's memory.
		vforked_work(); // NOLINT
		become(files[0]); // NOLINT
	}
	while (wait(NULL) > 0)
		;
	parent_work();
	pthread_join(spawn(become, files[1]), NULL);
}

OWN_FRAME static void *hop(void *unused)
{
	cpu_set_t allowed, one;
	sched_getaffinity(0, sizeof(allowed), &allowed);
	burn(BRIEF_SECONDS / 2);
	one = allowed;
	CPU_CLR(sched_getcpu(), &one);
	sched_setaffinity(0, sizeof(one), &one);
	burn(BRIEF_SECONDS / 2);
	return unused;
}

static void hoppers(void)
{
	for (int i = 0; i < HOPPERS / 2; i++) {
		pthread_t first = spawn(hop, NULL), second = spawn(hop, NULL);
		pthread_join(first, NULL);
		pthread_join(second, NULL);
	}
}

// Each runner lives for a moment and hands on to a new thread. One missed loses all that follow.
static void *run_leg(void *unused)
{
	pthread_detach(pthread_self());
	if (told_to_go) {
		runner_work();
		pthread_barrier_wait(&barrier);
	} else {
		usleep(1000);
		spawn(run_leg, NULL);
	}
	return unused;
}

static void *stand_by(void *unused)
{
	pthread_barrier_wait(&barrier);
	return unused;
}

static void relay(void)
{
	pthread_barrier_init(&barrier, NULL, 1 + RELAYS + BYSTANDERS);
	for (int i = 0; i < BYSTANDERS + RELAYS; i++)
		spawn(i < BYSTANDERS ? stand_by : run_leg, NULL);
	wait_for_go();
	told_to_go = true;
	pthread_barrier_wait(&barrier);
}

static void *survive(void *leader)
{
	pthread_join((pthread_t)leader, NULL);
	if (!told_to_go)
		wait_for_go();
	void (*work)(double) = dlsym(dlopen(files[0], RTLD_NOW), "alpha_work");
	work(PHASE_SECONDS);
	survivor_work();
	return NULL;
}

static void leader_leaves_early(void)
{
	spawn(survive, (void *)pthread_self());
	pthread_exit(NULL);
}

static void leader_leaves_late(void)
{
	told_to_go = true;
	spawn(survive, (void *)pthread_self());
	wait_for_go();
	pthread_exit(NULL);
}

static void daemonize(void)
{
	wait_for_go();
	if (fork() || setsid() < 0 || fork())
		_exit(0);
	daemon_work();
}

OWN_FRAME static void *join_crowd(void *works)
{
	pthread_barrier_wait(&barrier);
	if (works)
		burn(PHASE_SECONDS * CROWD_PER_WORKER / CROWD);
	pthread_barrier_wait(&barrier);
	return NULL;
}

static void crowd(void)
{
	pthread_barrier_init(&barrier, NULL, 1 + CROWD);
	for (int i = 1; i <= CROWD; i++)
		spawn(join_crowd, i % CROWD_PER_WORKER ? NULL : &barrier);
	wait_for_go();
	pthread_barrier_wait(&barrier);
	pthread_barrier_wait(&barrier);
}

// Each calls one library, so a sample's caller tells which name its leaf must have.
#define CALLER(name) \
	OWN_FRAME static void call_##name(void *library, double seconds) \
	{ \
		void (*work)(double) = dlsym(library, #name "_work"); \
		work(seconds); \
		printf("%p\n", (void *)work); \
	}
CALLER(alpha)
CALLER(omega)

static void swap_libraries(void)
{
	for (int i = 0; i < 40; i++) {
		void *library = dlopen(files[i % 2], RTLD_NOW);
		(i % 2 ? call_omega : call_alpha)(library, 2 * BRIEF_SECONDS);
		dlclose(library);
	}
}

// As a JIT that compiles each function into a page of its own.
static void swap_in_a_crowd(void)
{
	for (int i = 0; i < SCATTERED_MAPPINGS; i++) {
		char *pages = mmap(NULL, 2L * getpagesize(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS,
				   -1, 0);
		mprotect(pages, getpagesize(), PROT_EXEC);
	}
	swap_libraries();
}

static void hold_library(void)
{
	void *library = dlopen(files[0], RTLD_NOW);
	wait_for_go();
	call_alpha(library, PHASE_SECONDS);
}

// The profiler is stopped during the flood, so it loses the record of the second library.
// The kernel reports a loss with the next record of that CPU.
static void flood(void)
{
	cpu_set_t here;
	CPU_ZERO(&here);
	CPU_SET(sched_getcpu(), &here);
	sched_setaffinity(0, sizeof(here), &here);
	void *library = dlopen(files[0], RTLD_NOW);
	wait_for_go();
	for (int i = 0; i < FLOOD_MAPPINGS; i++)
		munmap(mmap(NULL, 4096, PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 4096);
	dlclose(library);
	library = dlopen(files[1], RTLD_NOW);
	wait_for_go();
	call_omega(library, 5 * PHASE_SECONDS);
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*live)(void);
	} stories[] = {
		{ "family", family },
		{ "hoppers", hoppers },
		{ "relay", relay },
		{ "leader-leaves-early", leader_leaves_early },
		{ "leader-leaves-late", leader_leaves_late },
		{ "daemonize", daemonize },
		{ "crowd", crowd },
		{ "swap-libraries", swap_libraries },
		{ "swap-in-a-crowd", swap_in_a_crowd },
		{ "hold-library", hold_library },
		{ "flood", flood },
	};
	setlinebuf(stdout);
	files = argv + 2;
	for (size_t i = 0; argc > 1 && i < sizeof(stories) / sizeof(*stories); i++) {
		if (strcmp(argv[1], stories[i].name) == 0) {
			stories[i].live();
			return 0;
		}
	}
	return 2;
}
