// Plans a reader's sleep: whether it samples by probes, and when it must be awake.
#include "base/hash.h"
#include "ticks_private.h"

#include <sys/ioctl.h>

#define MAX_IDLE_NS USP_SECOND
#define EXPIRE_PERIOD_NS (500 * USP_MS)
// The scheduler gives a reader no more than its share of a busy CPU, and refuses it the CPU once
// that is spent. Probes then cost more holds than they gain, so they rest, for longer each time.
#define MIN_SUCCESS_TO_PROBE 0.85F
#define MIN_SUCCESS_TO_GO_ON 0.65F
// At a low rate the reader is far from its share, and the failures are not the probes' doing. They
// then go on for the sake of brief threads, which nothing else would sample.
#define LENIENCE_AT_LOW_RATES 0.3F
#define MIN_SUCCESS_TO_GAMBLE 0.97F
#define MIN_KERNEL_SHARE_TO_AIM 0.3F

enum {
	MIN_REST_PERIODS = 32,
	MAX_REST_PERIODS = 4096,
	MIN_REACHES_PER_PERIOD = 3,
	LOW_RATE_REACHES_PER_PERIOD = 25,
	NEWCOMER_PERIODS = 16,
	IDLE_PERIODS = 3,
	MAX_PROBE_TRIES = 6,
};

// One look in each period, at a random place in it, so that no rhythm of the target's can dodge
// them.
static void draw_next_look(struct usp_ticks *ticks)
{
	ticks->slot_ns += period(ticks);
	ticks->random = usp_hash_u64(ticks->random + ticks->slot_ns);
	ticks->due_ns = ticks->slot_ns + ticks->random % period(ticks);
}

uint32_t usp_ticks_pass_looks(struct usp_ticks *ticks, uint64_t time_ns)
{
	uint32_t count = 0;
	if (time_ns > ticks->slot_ns + 2 * period(ticks)) {
		count = (time_ns - ticks->slot_ns) / period(ticks) - 1;
		ticks->slot_ns += count * period(ticks);
	}
	for (; ticks->due_ns < time_ns; count++)
		draw_next_look(ticks);
	return count;
}

static void rest_probes(struct usp_ticks *ticks, uint64_t now_ns)
{
	if (now_ns - ticks->probing_since_ns > 8 * ticks->rest_ns)
		ticks->rest_ns = 0;
	ticks->rest_ns = USP_MIN(USP_MAX(4 * ticks->rest_ns, MIN_REST_PERIODS * period(ticks)),
				 MAX_REST_PERIODS * period(ticks));
	ticks->rest_until_ns = now_ns + ticks->rest_ns;
	usp_ticks_stop_probing(ticks);
}

static void choose_sampler(struct usp_ticks *ticks, uint64_t now_ns)
{
	bool is_lenient = period(ticks) >= LOW_RATE_REACHES_PER_PERIOD * reach(ticks) &&
			  now_ns < ticks->newcomer_ns + NEWCOMER_PERIODS * period(ticks);
	float success = ticks->hold_success + (is_lenient ? LENIENCE_AT_LOW_RATES : 0);
	if (ticks->wanted_ns <= 0 || !ticks->events->probes_per_cpu ||
	    period(ticks) < MIN_REACHES_PER_PERIOD * reach(ticks)) {
		ticks->probing_since_ns = 0;
	} else if (ticks->probing_since_ns) {
		if (success < MIN_SUCCESS_TO_GO_ON)
			rest_probes(ticks, now_ns);
	} else if (success >= MIN_SUCCESS_TO_PROBE && now_ns >= ticks->rest_until_ns) {
		ticks->probing_since_ns = now_ns;
		ticks->slot_ns = now_ns - period(ticks);
		draw_next_look(ticks);
	}
}

// The scheduler lets the reader preempt only once the thread has had as much time as it.
static uint64_t debt(const struct usp_ticks *ticks, uint64_t now_ns)
{
	return ticks->grip == USP_GRIP_FAIR ? now_ns - ticks->last.time_ns + PROMPT * latency(ticks)
					    : 0;
}

static bool arm(struct usp_ticks *ticks, struct usp_probe *probe, bool is_next)
{
	// The timer also runs while we take the thread's CPU, and while we give it back.
	uint64_t delay_ns =
		probe->tick_ns - USP_MIN(probe->tick_ns, probe->ran_ns) + latency(ticks);
	if (is_next)
		delay_ns = USP_MAX(delay_ns, debt(ticks, usp_now_ns()));
	return ++probe->tries <= MAX_PROBE_TRIES && usp_probe_arm(&ticks->probes, probe, delay_ns);
}

// Returns the probe of the thread that is about to run, if it is armed. The others ring when theirs
// do.
static struct usp_probe *tend_probes(struct usp_ticks *ticks, pid_t next_tid)
{
	struct usp_probe *next = NULL;
	usp_vector_each (probe, &ticks->probes.all) {
		if (!probe->count)
			continue;
		bool is_next = probe->tid == next_tid;
		bool is_armed = usp_probe_set_bell(&ticks->probes, probe, !is_next);
		if (!probe->is_armed || (is_next && probe->runs && !probe->spans_naps))
			is_armed &= arm(ticks, probe, is_next);
		if (!is_armed)
			usp_probe_disarm(&ticks->probes, probe);
		else if (is_next)
			next = probe;
	}
	return next;
}

void usp_ticks_set_doorbell(struct usp_ticks *ticks, bool is_on)
{
	const struct usp_ring *doorbell = &ticks->probes.rings->doorbell.ring;
	if (is_on != ticks->doorbell_is_on && doorbell->page)
		ioctl(doorbell->fd, PERF_EVENT_IOC_PAUSE_OUTPUT, !is_on);
	ticks->doorbell_is_on = is_on;
}

static struct usp_alarm alarm_at(uint64_t time_ns, bool for_samples)
{
	return (struct usp_alarm){ time_ns, time_ns, for_samples };
}

// A thread that has not run on for long will hardly do so until its next tick, and the reader would
// wake in vain.
static bool is_worth_aiming(const struct usp_ticks *ticks, const struct usp_timer *timer)
{
	// The reader's timer would add a quarter to the cost of each sample.
	if (usp_timer_is_calm(timer))
		return false;
	return timer->steady_ns >= period(ticks) || ticks->hold_success >= MIN_SUCCESS_TO_GAMBLE ||
	       timer->kernel_share >= MIN_KERNEL_SHARE_TO_AIM;
}

static struct usp_alarm choose_alarm(struct usp_ticks *ticks, const struct usp_timer *next,
				     const struct usp_probe *probe, uint64_t now_ns)
{
	if (probe) {
		uint64_t tick_ns =
			now_ns + probe->tick_ns - USP_MIN(probe->tick_ns, most_run(ticks, probe));
		// A timer that has ticked starts again, and would hide a later one of the reader's.
		if (probe->spans_naps && drops_ticks(ticks))
			return (struct usp_alarm){ now_ns + (tick_ns - now_ns) / 2,
						   now_ns + (tick_ns - now_ns) / 2 + probe->tick_ns,
						   true };
		return (struct usp_alarm){ tick_ns + (drops_ticks(ticks) ? 0
									 : PROMPT * latency(ticks)),
					   tick_ns + (PROMPT + 1) * latency(ticks), true };
	}
	// A thread that was enabled as it ran, and stays in the kernel, rings no doorbell.
	if (ticks->doorbell_is_on) {
		ticks->idle_ns = USP_MIN(2 * USP_MAX(ticks->idle_ns, period(ticks)), MAX_IDLE_NS);
		return alarm_at(now_ns + ticks->idle_ns, true);
	}
	ticks->idle_ns = 0;
	if (ticks->probing_since_ns)
		return alarm_at(ticks->due_ns, !drops_ticks(ticks));
	if (!drops_ticks(ticks) || !next || !is_worth_aiming(ticks, next))
		return alarm_at(now_ns + IDLE_PERIODS * period(ticks), true);
	usp_timers_aim(&ticks->timers, ticks->last.stream_id, now_ns, latency(ticks));
	return (struct usp_alarm){ ticks->timers.aim.from_ns, ticks->timers.aim.until_ns, true };
}

struct usp_alarm usp_ticks_plan(struct usp_ticks *ticks)
{
	if (!ticks->grip)
		return alarm_at(UINT64_MAX, true);
	uint64_t now_ns = usp_now_ns();
	// The thread that we have just preempted is likely to get the CPU back.
	// A wake-up that was pending ends the reader's sleep before that thread has had its turn.
	bool is_waiting = ticks->last.was_preempted &&
			  (ticks->last.time_ns > ticks->slept_ns ||
			   (ticks->expects_last && now_ns < ticks->slept_ns + 2 * latency(ticks)));
	const struct usp_timer *next = usp_timers_find(&ticks->timers, ticks->last.stream_id);
	if (!is_waiting && !(is_fitful(ticks, next) &&
			     now_ns < ticks->last.time_ns + FITFUL_REACHES * reach(ticks)))
		next = NULL;
	ticks->expects_last = next && ticks->last.time_ns > ticks->slept_ns;
	if (now_ns >= ticks->expire_ns) {
		usp_probes_expire(&ticks->probes, now_ns);
		ticks->expire_ns = now_ns + EXPIRE_PERIOD_NS;
	}
	choose_sampler(ticks, now_ns);
	const struct usp_probe *probe = tend_probes(ticks, next ? next->tid : 0);
	usp_ticks_set_doorbell(ticks, !next && now_ns >= ticks->last.time_ns +
								 IDLE_PERIODS * period(ticks));
	ticks->timers.aim.id = 0;
	ticks->slept_ns = now_ns = usp_now_ns();
	if (ticks->probing_since_ns)
		usp_ticks_pass_looks(ticks, now_ns);
	// A look that is refused would pass for one that a system call has delayed.
	if (is_waiting)
		ticks->due_ns = USP_MAX(ticks->due_ns,
					now_ns + USP_MIN(debt(ticks, now_ns), 2 * reach(ticks)));
	return ticks->alarm = choose_alarm(ticks, next, probe, now_ns);
}
