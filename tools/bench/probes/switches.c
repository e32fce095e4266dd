// switches TID: watches a thread from outside. On SIGINT it prints a line for each time that the
// thread came back to a CPU: the nanoseconds it was away, whether it had been preempted, and
// whether it had moved. Nothing wakes meanwhile, so it sees only the first 20,000 or so.
#include "ring.h"

struct switch_record {
	struct perf_event_header header;
	uint64_t time_ns;
	uint32_t cpu, reserved;
};

int main(int argc, char **argv)
{
	if (argc != 2)
		errx(2, "usage: switches TID");
	const struct perf_event_attr attr = {
		.config = PERF_COUNT_SW_DUMMY,
		.sample_type = PERF_SAMPLE_TIME | PERF_SAMPLE_CPU,
		.sample_id_all = 1,
		.context_switch = 1,
	};
	sigset_t interrupt = block_interrupt();
	struct ring ring = ring_open(attr, (pid_t)strtol(argv[1], NULL, 10), -1);
	sigwaitinfo(&interrupt, NULL);
	// The tail never moves, so no record wraps, and none tells of a loss.
	const struct switch_record *records = (const void *)ring.data;
	size_t count = ring_head(&ring) / sizeof(*records);
	for (size_t i = 1; i < count; i++) {
		const struct switch_record *out = &records[i - 1], *in = &records[i];
		if (out->header.misc & PERF_RECORD_MISC_SWITCH_OUT)
			printf("%lu %d %d\n", (unsigned long)(in->time_ns - out->time_ns),
			       !!(out->header.misc & PERF_RECORD_MISC_SWITCH_OUT_PREEMPT),
			       in->cpu != out->cpu);
	}
	return 0;
}
