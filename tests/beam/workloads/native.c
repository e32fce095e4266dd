// NIFs that burn CPU time, sleep, or do so while their process's structures are overwritten.
#include <erl_nif.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static long cpu_us(void)
{
	struct timespec now;
	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

__attribute__((noinline)) void burn_leaf(long us)
{
	for (long end = cpu_us() + us; cpu_us() < end;) {
		for (volatile int i = 0; i < 30000; i++)
			continue;
	}
}

static long argument(ErlNifEnv *env, const ERL_NIF_TERM *argv)
{
	long value = 0;
	enif_get_long(env, argv[0], &value);
	return value;
}

static ERL_NIF_TERM burn_nif(ErlNifEnv *env, int argc, const ERL_NIF_TERM *argv)
{
	burn_leaf(argument(env, argv));
	return enif_make_int(env, argc);
}

// A sleep of a second or more is announced.
static ERL_NIF_TERM sleep_nif(ErlNifEnv *env, int argc, const ERL_NIF_TERM *argv)
{
	long us = argument(env, argv);
	if (us >= 1000000)
		dprintf(STDOUT_FILENO, "asleep\n");
	nanosleep(&(struct timespec){ us / 1000000, us % 1000000 * 1000 }, NULL);
	return enif_make_int(env, argc);
}

static void overwrite(uint64_t *words, size_t count, const uint64_t *others, size_t other_count)
{
	for (long left = 1 + random() % 8; left; left--) {
		uint64_t *word = &words[random() % count];
		const uint64_t values[] = { 0,
					    UINT64_MAX,
					    (uint64_t)random() << random() % 33,
					    (uintptr_t)word,
					    *word + random() % 64 - 32,
					    others[random() % other_count] };
		*word = values[random() % (sizeof(values) / sizeof(*values))];
	}
}

// The process is the second word of an ErlNifEnv, and `stop` its twelfth. Only the fields that no
// other thread looks at are touched, and all is put back.
static ERL_NIF_TERM scribble_nif(ErlNifEnv *env, int argc, const ERL_NIF_TERM *argv)
{
	long us = argument(env, argv);
	uint64_t *process = ((uint64_t **)env)[1], *stack = (uint64_t *)process[11];
	uint64_t saved_process[64], saved_stack[6];
	memcpy(saved_process, process, sizeof(saved_process));
	memcpy(saved_stack, stack, sizeof(saved_stack));
	if (random() % 2)
		overwrite(process, 64, saved_process, 64);
	else
		overwrite(stack, 6, saved_process, 64);
	burn_leaf(us);
	memcpy(process, saved_process, sizeof(saved_process));
	memcpy(stack, saved_stack, sizeof(saved_stack));
	return enif_make_int(env, argc);
}

static ErlNifFunc functions[] = {
	{ "burn", 1, burn_nif, 0 },
	{ "burn_dirty_cpu", 1, burn_nif, ERL_NIF_DIRTY_JOB_CPU_BOUND },
	{ "burn_dirty_io", 1, burn_nif, ERL_NIF_DIRTY_JOB_IO_BOUND },
	{ "sleep", 1, sleep_nif, 0 },
	{ "sleep_dirty", 1, sleep_nif, ERL_NIF_DIRTY_JOB_IO_BOUND },
	{ "scribble", 1, scribble_nif, 0 },
};

ERL_NIF_INIT(native, functions, NULL, NULL, NULL, NULL)
