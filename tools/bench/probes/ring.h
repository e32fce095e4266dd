// What the probes share: a perf event with its ring, and a wait for the order to stop.
#pragma once

#include <err.h>
#include <linux/perf_event.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { RING_SIZE = 1 << 20 };

struct ring {
	int fd;
	struct perf_event_mmap_page *page;
	const uint8_t *data;
};

static inline struct ring ring_open(struct perf_event_attr attr, pid_t tid, int cpu)
{
	attr.size = sizeof(attr);
	attr.type = PERF_TYPE_SOFTWARE;
	attr.exclude_kernel = 1;
	int fd = (int)syscall(SYS_perf_event_open, &attr, tid, cpu, -1, 0);
	if (fd < 0)
		err(1, "cannot open a perf event");
	uint8_t *mapping =
		mmap(NULL, getpagesize() + RING_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (mapping == MAP_FAILED)
		err(1, "cannot map a ring");
	return (struct ring){ fd, (void *)mapping, mapping + getpagesize() };
}

static inline uint64_t ring_head(const struct ring *ring)
{
	return __atomic_load_n(&ring->page->data_head, __ATOMIC_ACQUIRE);
}

// Call before any thread starts.
static inline sigset_t block_interrupt(void)
{
	sigset_t signals;
	sigemptyset(&signals);
	sigaddset(&signals, SIGINT);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	return signals;
}
