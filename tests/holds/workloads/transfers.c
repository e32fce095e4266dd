// transfers SECONDS: makes the system calls that a stop can disturb, between spells of work.
//
// It handles no signal, so alone it sees no short count and no EINTR. Its stacks are deeper than a
// sample's slice, so that they need a hold. It prints "ready", and at the end what harm it saw.
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#define SEPARATE __attribute__((noinline))

enum { LARGE = 1 << 20, CHUNK = 1 << 16, DEPTH = 48, FRAME = 1024 };

static char zeros[LARGE];
static int pipe_ends[2], sockets[2], silent[2], event_set, random_fd;
static atomic_long short_counts, interruptions, calls;
static atomic_bool is_over;

static void judge(ssize_t result, ssize_t wanted)
{
	calls++;
	if (result < 0 && errno == EINTR)
		interruptions++;
	else if (result != wanted)
		short_counts++;
}

static SEPARATE void work(void)
{
	for (volatile int i = 0; i < 400000; i++)
		continue;
}

static void write_to_pipe(void)
{
	const struct iovec halves[] = { { zeros, LARGE / 2 }, { zeros, LARGE / 2 } };
	judge(write(pipe_ends[1], zeros, LARGE), LARGE);
	work();
	judge(writev(pipe_ends[1], halves, 2), LARGE);
}

static void send_to_socket(void)
{
	judge(send(sockets[0], zeros, LARGE, 0), LARGE);
}

static void receive_all(void)
{
	static char room[LARGE];
	judge(recv(sockets[1], room, LARGE, MSG_WAITALL), LARGE);
}

static void read_random_bytes(void)
{
	char room[4 * CHUNK];
	judge(getrandom(room, sizeof(room), 0), sizeof(room));
	work();
	judge(read(random_fd, room, sizeof(room)), sizeof(room));
}

static void wait_in_vain(void)
{
	struct epoll_event event;
	char byte;
	judge(epoll_wait(event_set, &event, 1, 1), 0);
	work();
	judge(recv(silent[0], &byte, 1, 0), -1);
}

struct job {
	void (*step)(void);
};

static SEPARATE int descend(const struct job *job, int depth)
{
	volatile char frame[FRAME];
	frame[0] = 0;
	if (depth)
		return descend(job, depth - 1) + frame[0];
	while (!is_over) {
		job->step();
		work();
	}
	return frame[0];
}

static void *repeat(void *job)
{
	descend(job, DEPTH);
	return NULL;
}

static void *drain(void *unused)
{
	static char room[CHUNK];
	while (read(pipe_ends[0], room, sizeof(room)) > 0)
		continue;
	return unused;
}

int main(int argc, char **argv)
{
	static struct job jobs[] = {
		{ write_to_pipe },     { send_to_socket }, { receive_all },
		{ read_random_bytes }, { wait_in_vain },
	};
	const struct timeval patience = { .tv_usec = 2000 };
	event_set = epoll_create1(0);
	random_fd = open("/dev/urandom", O_RDONLY);
	if (argc != 2 || event_set < 0 || random_fd < 0 || pipe(pipe_ends) ||
	    socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) ||
	    socketpair(AF_UNIX, SOCK_STREAM, 0, silent) ||
	    setsockopt(silent[0], SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience)))
		return 2;
	pthread_t thread;
	pthread_create(&thread, NULL, drain, NULL);
	for (size_t i = 0; i < sizeof(jobs) / sizeof(*jobs); i++)
		pthread_create(&thread, NULL, repeat, &jobs[i]);
	puts("ready");
	fflush(stdout);
	// With 0, until its input ends.
	const double seconds = strtod(argv[1], NULL);
	if (seconds > 0)
		usleep((useconds_t)(seconds * 1e6));
	else
		while (getchar() != EOF)
			continue;
	printf("calls %ld short %ld interrupted %ld\n", calls, short_counts, interruptions);
	fflush(stdout);
	_exit(0);
}
