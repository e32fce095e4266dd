// On a shared host, a CPU slows down while another tenant uses the other half of its core. That
// comes and goes within a second, and the next CPU knows nothing of it. So the reference
// computation runs in many short slices, each on a CPU that the target is using.
#include "speed_meter.h"

#include "base/clock.h"
#include "busy_cpu.h"

#include <pthread.h>

// Change it with the computation. Another compiler makes other code of it too.
#ifdef __OPTIMIZE__
#define REFERENCE_NAME "1 optimised " __VERSION__
#else
#define REFERENCE_NAME "1 " __VERSION__
#endif

// A slice takes about 45 µs.
enum { WARM_UP_STEPS = 4000, SLICE_STEPS = 40000 };

// A pause is this many times the cost of the turn before it. A short recording needs its slices
// close together, so the factor starts low, and rises by 1 every 10 ms.
enum { FIRST_PAUSE_FACTOR = 200, LAST_PAUSE_FACTOR = 2500 };
#define PAUSE_FACTOR_STEP_NS (10 * USP_MS)
#define MIN_PAUSE_NS (20 * USP_MS)

struct usp_speed_meter {
	pthread_t thread;
	struct usp_busy_cpu busy_cpu; // The thread's own.

	// The caller's own. A speed is in steps a nanosecond.
	uint64_t used_ns, time_ns;
	double latest_speed, steps;

	pthread_mutex_t lock; // Guards the rest.
	pthread_cond_t wake;
	bool stopping;
	double speed_sum; // Of the slices since the last update.
	unsigned slice_count;
};

// Four chains that interlock keep a core about as busy as an interpreter does. A single chain would
// not notice a neighbour on the core, and loads and stores notice one far more than programs do.
__attribute__((noinline, aligned(64))) static void compute(uint64_t steps)
{
	uint64_t a = 1, b = 2, c = 3, d = 4;
	for (uint64_t i = 0; i < steps; i++) {
		a += b ^ i;
		b = (b << 7 | b >> 57) + c;
		c ^= d + i;
		d = (d << 13 | d >> 51) ^ a;
		// Keeps the compiler from dropping or vectorising the steps.
		__asm__ volatile("" : "+r"(a), "+r"(b), "+r"(c), "+r"(d));
	}
}

// 0 where the thread's clock is too coarse, as in some sandboxes.
static double time_slice(void)
{
	compute(WARM_UP_STEPS);
	uint64_t start_ns = usp_now_ns(), cpu_start_ns = usp_clock_ns(CLOCK_THREAD_CPUTIME_ID);
	compute(SLICE_STEPS);
	uint64_t cpu_ns = usp_clock_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_start_ns;
	bool is_plausible = cpu_ns && cpu_ns <= 2 * (usp_now_ns() - start_ns);
	return is_plausible ? SLICE_STEPS / (double)cpu_ns : 0;
}

// Returns whether to go on.
static bool deliver_and_pause(struct usp_speed_meter *meter, double speed, uint64_t pause_ns)
{
	const struct timespec due = usp_timespec(usp_now_ns() + USP_MAX(pause_ns, MIN_PAUSE_NS));
	pthread_mutex_lock(&meter->lock);
	meter->speed_sum += speed;
	meter->slice_count += speed > 0;
	while (!meter->stopping && pthread_cond_timedwait(&meter->wake, &meter->lock, &due) == 0)
		continue;
	bool goes_on = !meter->stopping;
	pthread_mutex_unlock(&meter->lock);
	return goes_on;
}

static void *measure(void *argument)
{
	struct usp_speed_meter *meter = argument;
	pthread_setname_np(pthread_self(), "usp-speed");
	// The first slice runs wherever we are, so that the briefest recording has one and does not
	// wait for it. Finding a CPU costs the most the first time, which says little of the later.
	uint64_t start_ns = usp_now_ns(), pause_ns = 0, cpu_ns = 0;
	while (deliver_and_pause(meter, time_slice(), pause_ns)) {
		usp_busy_cpu_follow(&meter->busy_cpu);
		uint64_t cost_ns = usp_clock_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_ns;
		uint64_t factor =
			FIRST_PAUSE_FACTOR + (usp_now_ns() - start_ns) / PAUSE_FACTOR_STEP_NS;
		pause_ns = cpu_ns ? cost_ns * USP_MIN(factor, LAST_PAUSE_FACTOR) : 0;
		cpu_ns += cost_ns;
	}
	return NULL;
}

static void free_meter(struct usp_speed_meter *meter)
{
	pthread_cond_destroy(&meter->wake);
	pthread_mutex_destroy(&meter->lock);
	free(meter);
}

struct usp_speed_meter *usp_speed_meter_create(pid_t pid)
{
	struct usp_speed_meter *meter = usp_zalloc(1, sizeof(*meter));
	meter->busy_cpu.root = pid;
	pthread_mutex_init(&meter->lock, NULL);
	pthread_condattr_t attributes;
	pthread_condattr_init(&attributes);
	pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
	pthread_cond_init(&meter->wake, &attributes);
	pthread_condattr_destroy(&attributes);
	if (pthread_create(&meter->thread, NULL, measure, meter) == 0)
		return meter;
	free_meter(meter);
	return NULL;
}

void usp_speed_meter_destroy(struct usp_speed_meter *meter)
{
	if (!meter)
		return;
	pthread_mutex_lock(&meter->lock);
	meter->stopping = true;
	pthread_cond_signal(&meter->wake);
	pthread_mutex_unlock(&meter->lock);
	usp_busy_cpu_join(meter->thread);
	free_meter(meter);
}

void usp_speed_meter_update(struct usp_speed_meter *meter, uint64_t used_ns)
{
	if (!meter)
		return;
	pthread_mutex_lock(&meter->lock);
	if (meter->slice_count)
		meter->latest_speed = meter->speed_sum / meter->slice_count;
	meter->speed_sum = meter->slice_count = 0;
	pthread_mutex_unlock(&meter->lock);
	if (!meter->latest_speed || used_ns <= meter->used_ns)
		return;
	meter->time_ns += used_ns - meter->used_ns;
	meter->steps += (double)(used_ns - meter->used_ns) * meter->latest_speed;
	meter->used_ns = used_ns;
}

struct usp_speed usp_speed_meter_read(struct usp_speed_meter *meter, bool restart)
{
	if (!meter)
		return (struct usp_speed){ 0 };
	static const char name[] = REFERENCE_NAME;
	uint64_t reference = 0;
	// Not usp_hash_bytes, which may change from one release to the next.
	for (const char *at = name; *at; at++)
		reference = (reference * 31 + (unsigned char)*at) % UINT32_MAX;
	struct usp_speed speed = { reference + 1, meter->time_ns, (uint64_t)meter->steps };
	if (restart)
		meter->steps = meter->time_ns = 0;
	return speed;
}
