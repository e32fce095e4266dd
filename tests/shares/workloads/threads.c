// threads SECONDS: after a line on stdin, a busy thread, a napping one and one that lives in the
// kernel each use that much CPU time, and print their name, id and clock. They end when stdin does.
#include "../../../tools/bench/workloads/truth.h"

#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

static double seconds;
static int random_fd;
static pthread_barrier_t together;

static void busy(void)
{
	spin(2000);
}

static void napping(void)
{
	spin(300);
	nap(200);
}

static void in_kernel(void)
{
	static char buffer[1 << 20];
	if (read(random_fd, buffer, sizeof(buffer)) < 0)
		err(1, "cannot read");
}

static struct kind {
	const char *name;
	void (*step)(void);
	pthread_t thread;
} kinds[] = {
	{ .name = "busy", .step = busy },
	{ .name = "napping", .step = napping },
	{ .name = "in_kernel", .step = in_kernel },
};

static void *run(void *argument)
{
	const struct kind *kind = argument;
	pthread_barrier_wait(&together);
	while (thread_seconds() < seconds)
		kind->step();
	printf("%s %d %.6f\n", kind->name, gettid(), thread_seconds());
	pthread_barrier_wait(&together);
	return NULL;
}

int main(int argc, char **argv)
{
	const size_t count = sizeof(kinds) / sizeof(*kinds);
	char line[16];
	seconds = argc > 1 ? strtod(argv[1], NULL) : 1;
	random_fd = open("/dev/urandom", O_RDONLY);
	setlinebuf(stdout);
	pthread_barrier_init(&together, NULL, count + 1);
	for (size_t i = 0; i < count; i++)
		if (pthread_create(&kinds[i].thread, NULL, run, &kinds[i]) != 0)
			errx(1, "cannot start a thread");
	puts("ready");
	if (!fgets(line, sizeof(line), stdin))
		return 1;
	pthread_barrier_wait(&together);
	while (fgets(line, sizeof(line), stdin))
		continue;
	pthread_barrier_wait(&together);
	for (size_t i = 0; i < count; i++)
		pthread_join(kinds[i].thread, NULL);
	return 0;
}
