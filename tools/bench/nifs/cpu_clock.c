// The CPU clock for kernel_time.erl. Erlang's own counts milliseconds, and leaves out the kernel.
#include <erl_nif.h>
#include <time.h>

static ERL_NIF_TERM process_seconds(ErlNifEnv *env, int argc, const ERL_NIF_TERM argv[])
{
	(void)argc;
	(void)argv;
	struct timespec now;
	clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
	return enif_make_double(env, (double)now.tv_sec + (double)now.tv_nsec / 1e9);
}

static ErlNifFunc functions[] = { { "process_seconds", 0, process_seconds, 0 } };

ErlNifEntry *nif_init(void);
ERL_NIF_INIT(kernel_time, functions, NULL, NULL, NULL, NULL)
