// floor TID HZ: the least that a profiler which holds its target can do. A reader pinned to each
// CPU wakes for each sample and discards it. On SIGINT it prints how many there were.
#include "ring.h"

#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

enum {
	SLICE_SIZE = 8192,
	TIME_SLICE_NS = 100000,
	// Any few will do: the kernel's cost hardly depends on which.
	REGISTERS = 0x1ff,
};

struct reader {
	int cpu;
	struct ring ring;
};

static atomic_ulong samples;

static void take_cpu(int cpu)
{
	cpu_set_t only;
	CPU_ZERO(&only);
	CPU_SET(cpu, &only);
	// struct sched_attr, which only some C libraries declare.
	const struct {
		uint32_t size, policy;
		uint64_t flags, priorities, runtime_ns, deadline_ns, period_ns;
	} wish = { .size = sizeof(wish), .runtime_ns = TIME_SLICE_NS };
	if (sched_setaffinity(0, sizeof(only), &only) != 0 ||
	    syscall(SYS_sched_setattr, 0, &wish, 0) != 0)
		err(1, "cannot take CPU %d", cpu);
}

static void *discard(void *argument)
{
	struct reader *reader = argument;
	struct ring *ring = &reader->ring;
	struct pollfd wanted = { .fd = ring->fd, .events = POLLIN };
	take_cpu(reader->cpu);
	uint64_t tail = 0;
	while (poll(&wanted, 1, -1) > 0 && !(wanted.revents & POLLHUP)) {
		for (uint64_t head = ring_head(ring); tail < head;) {
			const struct perf_event_header *header =
				(const void *)(ring->data + tail % RING_SIZE);
			samples += header->type == PERF_RECORD_SAMPLE;
			tail += header->size;
		}
		__atomic_store_n(&ring->page->data_tail, tail, __ATOMIC_RELEASE);
	}
	return NULL;
}

int main(int argc, char **argv)
{
	static struct reader readers[CPU_SETSIZE];
	if (argc != 3)
		errx(2, "usage: floor TID HZ");
	const struct perf_event_attr attr = {
		.config = PERF_COUNT_SW_CPU_CLOCK,
		.sample_period = 1000000000 / strtoul(argv[2], NULL, 10),
		.sample_type = PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER,
		.sample_regs_user = REGISTERS,
		.sample_stack_user = SLICE_SIZE,
		.wakeup_events = 1,
	};
	sigset_t interrupt = block_interrupt();
	cpu_set_t allowed;
	sched_getaffinity(0, sizeof(allowed), &allowed);
	for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
		if (!CPU_ISSET(cpu, &allowed))
			continue;
		pthread_t thread;
		readers[cpu].cpu = cpu;
		readers[cpu].ring = ring_open(attr, (pid_t)strtol(argv[1], NULL, 10), cpu);
		if (pthread_create(&thread, NULL, discard, &readers[cpu]) != 0)
			errx(1, "cannot start a thread");
	}
	sigwaitinfo(&interrupt, NULL);
	printf("%lu\n", samples);
	return 0;
}
