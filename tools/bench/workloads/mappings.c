// mappings COUNT MILLISECONDS [unseen]: maps COUNT pages of code, then loads a library and works in
// it for that much CPU time. With `unseen` its parent is stopped during the mapping, so the kernel
// drops most of the records.
#include <dlfcn.h>
#include <err.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static volatile double sink;

static long cpu_time_ns(void)
{
	struct timespec now;
	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return now.tv_sec * 1000000000 + now.tv_nsec;
}

__attribute__((noinline)) static void map_pages(long count)
{
	const int fd = open("/proc/self/exe", O_RDONLY);
	for (long i = 0; i < count; i++)
		if (mmap(NULL, 1, PROT_READ | PROT_EXEC, MAP_PRIVATE, fd, 0) == MAP_FAILED)
			err(1, "cannot map page %ld", i);
}

__attribute__((noinline)) static void after_burst(double (*cosine)(double), long span_ns)
{
	for (const long end_ns = cpu_time_ns() + span_ns; cpu_time_ns() < end_ns;)
		for (int i = 0; i < 100000; i++)
			sink = cosine(sink + i);
}

int main(int argc, char **argv)
{
	if (argc < 3)
		errx(2, "usage: mappings COUNT MILLISECONDS [unseen]");
	if (argc > 3)
		kill(getppid(), SIGSTOP);
	map_pages(strtol(argv[1], NULL, 10));
	void *library = dlopen("libm.so.6", RTLD_NOW);
	if (argc > 3)
		kill(getppid(), SIGCONT);
	if (!library)
		errx(1, "%s", dlerror());
	after_burst(dlsym(library, "cos"), strtol(argv[2], NULL, 10) * 1000000);
	return 0;
}
