// Stacks of every shape that a compiler and a C library make. tests/harness/native.py has the right
// stack for each.
#include "work.h"

#include <alloca.h>
#include <malloc.h>
#include <pthread.h>
#include <setjmp.h>
#include <time.h>
#ifdef __GLIBC__
#include <ucontext.h>
#endif

static volatile unsigned long sink;
// A profile wants long loops. Single-stepping wants short ones.
static unsigned long scale = 1;

FRAME void leaf(void)
{
	for (unsigned long i = 0; i < 20 * scale; i++)
		sink += i;
}

FRAME void inner(void)
{
	leaf();
	KEEP_FRAME();
}

FRAME void chain(void)
{
	inner();
	KEEP_FRAME();
}

FRAME void recurse(int depth)
{
	volatile char locals[100];
	locals[0] = 1;
	if (depth > 1)
		recurse(depth - 1);
	else
		leaf();
	sink += locals[0];
}

FRAME void deep(void)
{
	recurse(1000);
	KEEP_FRAME();
}

FRAME void huge(void)
{
	volatile char locals[300 << 10];
	locals[0] = 1;
	leaf();
	sink += locals[0];
}

FRAME void on_signal(int signal)
{
	leaf();
	sink += signal;
}

FRAME void raise_with(int flags)
{
	struct sigaction action = { .sa_handler = on_signal, .sa_flags = flags };
	sigaction(SIGUSR1, &action, NULL);
	kill(getpid(), SIGUSR1);
	KEEP_FRAME();
}

FRAME void handler(void)
{
	raise_with(0);
	KEEP_FRAME();
}

FRAME void altstack(void)
{
	static char room[64 << 10];
	sigaltstack(&(stack_t){ .ss_sp = room, .ss_size = sizeof(room) }, NULL);
	raise_with(SA_ONSTACK);
	KEEP_FRAME();
}

static sigjmp_buf escape;

FRAME __attribute__((noreturn)) void never_returns(void)
{
	leaf();
	siglongjmp(escape, 1);
}

FRAME void ends_in_call(void)
{
	sink++;
	never_returns();
}

FRAME void noreturn(void)
{
	if (!sigsetjmp(escape, 0))
		ends_in_call();
	KEEP_FRAME();
}

FRAME void on_fault(int signal)
{
	if (signal == SIGSEGV)
		ends_in_call();
	KEEP_FRAME();
}

// It faults at its first instruction, so the byte before its pc is another function's.
FRAME void faults(volatile int *nowhere)
{
	*nowhere = 0; // NOLINT(clang-analyzer-core.NullDereference): the fault is the point.
}

FRAME void fault(void)
{
	sigaction(SIGSEGV, &(struct sigaction){ .sa_handler = on_fault, .sa_flags = SA_NODEFER },
		  NULL);
	if (!sigsetjmp(escape, 0))
		faults(NULL);
	KEEP_FRAME();
}

FRAME void plt(void)
{
	for (unsigned long i = 0; i < 2 * scale; i++)
		sink += malloc_usable_size(NULL);
}

FRAME void vdso(void)
{
	struct timespec now;
	for (unsigned long i = 0; i < scale; i++)
		clock_gettime(i % 2 ? CLOCK_MONOTONIC_COARSE : CLOCK_MONOTONIC, &now);
	KEEP_FRAME();
}

FRAME unsigned long tiny_leaf(unsigned long value)
{
	sink = value;
	return sink + 1;
}

// Hardly more than a prologue and an epilogue, which save and restore several registers.
FRAME unsigned long tiny(unsigned long a, unsigned long b, unsigned long c, unsigned long d)
{
	return ((tiny_leaf(a) ^ a) * b ^ c) * d;
}

FRAME void prologues(void)
{
	for (unsigned long i = 0; i < 2 * scale; i++)
		sink += tiny(i, sink, sink, sink);
}

// With both alloca and arguments on the stack, gcc finds the CFA by a DWARF expression.
FRAME void realigned(long size, long b, long c, long d, long e, long f, long g, long h, long i)
{
	_Alignas(128) volatile char aligned[128];
	volatile char *room = alloca(size);
	aligned[0] = room[0] = (char)(b + c + d + e + f + g + h);
	sink += tiny(i, i, i, i);
	sink += aligned[0] + room[0] + i;
}

FRAME void realign(void)
{
	for (unsigned long i = 0; i < 2 * scale; i++)
		realigned(1 + (long)(i * 24 % 512), 0, 0, 0, 0, 0, 0, 0, 0);
	KEEP_FRAME();
}

FRAME int compare(const void *left, const void *right)
{
	int a = *(const int *)left, b = *(const int *)right;
	return (a > b) - (a < b);
}

FRAME void sorting(void)
{
	int numbers[24];
	for (unsigned i = 0; i < 24; i++)
		numbers[i] = (int)((i + sink) * 2654435761u % 1000);
	qsort(numbers, 24, sizeof(*numbers), compare);
	sink += numbers[0];
}

FRAME void printing(void)
{
	char text[128];
	sink += snprintf(text, sizeof(text), "%d %s %8.3f %lx %c", (int)sink, "text",
			 (double)sink / 7, sink, 'c');
}

FRAME void allocating(void)
{
	static void *volatile blocks[16];
	for (unsigned i = 0; i < 16; i++) {
		free(blocks[i]);
		blocks[i] = malloc(16 + sink++ * 97 % 900);
	}
	KEEP_FRAME();
}

FRAME void *thread_main(void *argument)
{
	for (unsigned long i = 0; i < scale / 100 + 1; i++)
		inner();
	return argument;
}

FRAME void thread(void)
{
	pthread_t id;
	pthread_create(&id, NULL, thread_main, NULL);
	pthread_join(id, NULL);
}

#ifdef __GLIBC__
FRAME void fiber_main(void)
{
	for (int i = 0; i < 20; i++)
		inner();
	KEEP_FRAME();
}

FRAME void fiber(void)
{
	static char room[64 << 10];
	static ucontext_t resumer, context;
	getcontext(&context);
	context.uc_stack = (stack_t){ .ss_sp = room, .ss_size = sizeof(room) };
	context.uc_link = &resumer;
	makecontext(&context, fiber_main, 0);
	swapcontext(&resumer, &context);
	KEEP_FRAME();
}
#endif

int main(int argc, char **argv)
{
	static const struct work cases[] = {
		{ "chain", chain },	  { "deep", deep },
		{ "huge", huge },	  { "handler", handler },
		{ "altstack", altstack }, { "noreturn", noreturn },
		{ "fault", fault },	  { "plt", plt },
		{ "vdso", vdso },	  { "prologues", prologues },
		{ "realign", realign },	  { "sorting", sorting },
		{ "printing", printing }, { "allocating", allocating },
		{ "thread", thread },
#ifdef __GLIBC__
		{ "fiber", fiber },
#endif
	};
	if (argc > 1 && atol(argv[1]))
		scale = 20000;
	int status = run_cases(argc, argv, cases, sizeof(cases) / sizeof(*cases));
	KEEP_FRAME();
	return status;
}
