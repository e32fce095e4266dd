// listener COMMAND: another profiler, which has asked for no build ids. It listens to its own
// mappings while the shell command runs, and prints how many it saw and how many claimed a build
// id.
#include <err.h>
#include <fcntl.h>
#include <linux/perf_event.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum { RING_SIZE = 128 << 10, BUILD_ID_FLAG = 1 << 14 };

int main(int argc, char **argv)
{
	struct perf_event_attr attr = { .size = sizeof(attr),
					.type = PERF_TYPE_SOFTWARE,
					.config = PERF_COUNT_SW_DUMMY,
					.exclude_kernel = 1,
					.mmap = 1,
					.mmap2 = 1 };
	const int event = (int)syscall(SYS_perf_event_open, &attr, 0, -1, -1, PERF_FLAG_FD_CLOEXEC);
	struct perf_event_mmap_page *ring =
		mmap(NULL, getpagesize() + RING_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, event, 0);
	if (argc != 2 || ring == MAP_FAILED)
		err(2, "cannot listen");
	if (fork() == 0)
		_exit(execlp("sh", "sh", "-c", argv[1], NULL));
	const int self = open("/proc/self/exe", O_RDONLY);
	int status, seen = 0, flagged = 0;
	while (waitpid(-1, &status, WNOHANG) == 0) {
		munmap(mmap(NULL, 1, PROT_READ | PROT_EXEC, MAP_PRIVATE, self, 0), 1);
		for (; ring->data_tail < __atomic_load_n(&ring->data_head, __ATOMIC_ACQUIRE);
		     seen++) {
			const struct perf_event_header *header =
				(void *)((char *)ring + ring->data_offset +
					 ring->data_tail % RING_SIZE);
			flagged += !!(header->misc & BUILD_ID_FLAG);
			ring->data_tail += header->size;
		}
		usleep(10000);
	}
	printf("%d %d\n", seen, flagged);
	return status != 0;
}
