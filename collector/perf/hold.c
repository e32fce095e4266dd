#include "hold.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/feature.h"

#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#define SLICE_HINT_NS (100 * USP_US)
// The limit while there are too few delays to go by, and the least that it ever is.
#define BASE_LIMIT_NS (100 * USP_US)
#define WAIVER_NS USP_MS

enum {
	FIRST_ESTIMATE = 3,
	ESTIMATE_EVERY = 16,
	LIMIT_FACTOR = 3,
	// A wake-up never takes longer than this many system calls.
	CEILING_CALLS = 1000,
	CEILING_CALLS_PER_EVENT = 3,
};

// The first version of struct sched_attr, which only some C libraries declare.
struct scheduling {
	uint32_t size, policy;
	uint64_t flags;
	int32_t nice;
	uint32_t priority;
	uint64_t runtime_ns, deadline_ns, period_ns;
};

bool usp_pin_to_cpu(int cpu)
{
	size_t size = CPU_ALLOC_SIZE(cpu + 1);
	USP_CLEANUP(usp_freep) cpu_set_t *set = usp_zalloc(1, size);
	CPU_SET_S(cpu, size, set);
	return sched_setaffinity(0, size, set) == 0;
}

void usp_ask_to_preempt(void)
{
	// Since Linux 6.12 a waking thread preempts one with a longer slice. Older ones ignore it.
	struct scheduling wish = {
		.size = sizeof(wish),
		.policy = SCHED_OTHER,
		.nice = getpriority(PRIO_PROCESS, 0),
		.runtime_ns = SLICE_HINT_NS,
	};
	if (!usp_feature_disabled("slice_hint"))
		syscall(SYS_sched_setattr, 0, &wish, 0);
}

bool usp_hold_has_short_slice(void)
{
	struct scheduling granted;
	return !usp_feature_disabled("slice_hint") &&
	       syscall(SYS_sched_getattr, 0, &granted, sizeof(granted), 0) == 0 &&
	       granted.runtime_ns == SLICE_HINT_NS;
}

enum usp_grip usp_hold_take_cpu(int cpu, bool wants_slack)
{
	if (!usp_pin_to_cpu(cpu)) {
		usp_notice(
			"the target may run on CPUs outside unspool's own cpuset; there a thread "
			"can be held only by a stop");
		return USP_GRIP_NONE;
	}
	usp_ask_to_preempt();
	struct scheduling wish = { .size = sizeof(wish), .policy = SCHED_FIFO, .priority = 1 };
	if (!(wants_slack && usp_hold_has_short_slice()) && !usp_feature_disabled("realtime") &&
	    syscall(SYS_sched_setattr, 0, &wish, 0) == 0)
		return USP_GRIP_REALTIME;
	return USP_GRIP_FAIR;
}

bool usp_hold_outranks(pid_t tid)
{
	int policy = sched_getscheduler(tid) & ~SCHED_RESET_ON_FORK;
	return policy == SCHED_OTHER || policy == SCHED_BATCH || policy == SCHED_IDLE;
}

// The machine's speed, which emulation lowers by orders of magnitude.
static uint64_t system_call_ns(void)
{
	uint64_t best_ns = UINT64_MAX;
	for (int round = 0; round < 8; round++) {
		uint64_t start_ns = usp_now_ns();
		getppid();
		uint64_t span_ns = usp_now_ns() - start_ns;
		best_ns = USP_MIN(best_ns, span_ns);
	}
	return best_ns;
}

void usp_promptness_init(struct usp_promptness *promptness, size_t events_on_ring)
{
	// Where every wake-up is late, the delays alone would make lateness look normal.
	*promptness = (struct usp_promptness){
		.ceiling_ns =
			BASE_LIMIT_NS + (CEILING_CALLS + CEILING_CALLS_PER_EVENT * events_on_ring) *
						system_call_ns(),
	};
}

static int compare_delays(const void *a, const void *b)
{
	return USP_COMPARE(*(const uint64_t *)a, *(const uint64_t *)b);
}

// A low quantile is a prompt wake-up's delay even when most were late.
static uint64_t prompt_delay(const struct usp_promptness *promptness)
{
	uint64_t sorted[USP_PROMPTNESS_WINDOW];
	size_t count = USP_MIN(promptness->count, USP_PROMPTNESS_WINDOW);
	memcpy(sorted, promptness->delays_ns, sizeof(sorted));
	qsort(sorted, count, sizeof(*sorted), compare_delays);
	return sorted[count / 8];
}

bool usp_promptness_judge(struct usp_promptness *promptness, uint64_t delay_ns)
{
	promptness->delays_ns[promptness->count++ % USP_PROMPTNESS_WINDOW] = delay_ns;
	if (promptness->count == FIRST_ESTIMATE || promptness->count % ESTIMATE_EVERY == 0)
		promptness->usual_ns = USP_MIN(prompt_delay(promptness), promptness->ceiling_ns);
	return delay_ns <= USP_MAX(promptness->usual_ns * LIMIT_FACTOR, BASE_LIMIT_NS) &&
	       delay_ns <= promptness->ceiling_ns;
}

bool usp_promptness_may_waive(const struct usp_promptness *promptness, uint64_t sample_ns,
			      uint64_t preempted_ns, uint64_t waited_ns)
{
	return waited_ns < sample_ns &&
	       preempted_ns - sample_ns <= USP_MAX(WAIVER_NS, promptness->ceiling_ns);
}
