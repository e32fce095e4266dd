#include "ticks.h"

#include "base/clock.h"
#include "base/hash.h"

#include <sys/ioctl.h>

// The least that it takes a thread to get back to its code, and the kernel's shortest period.
#define MIN_LATENCY_NS (10 * USP_US)
#define MAX_IDLE_NS USP_SECOND
#define EXPIRE_PERIOD_NS (500 * USP_MS)
#define HOLD_WEIGHT (1.0F / 32)
// The scheduler gives a reader no more than its share of a busy CPU, and refuses it the CPU once
// that is spent. Probes then cost more holds than they gain, so they rest, for longer each time.
#define MIN_SUCCESS_TO_PROBE 0.85F
#define MIN_SUCCESS_TO_GO_ON 0.65F
#define MIN_SUCCESS_TO_GAMBLE 0.97F
#define MIN_KERNEL_SHARE_TO_AIM 0.3F
#define MIN_SUCCESS_TO_EXCUSE 0.85F
#define MIN_FAILURE_RATE 0.005F

enum {
	// A tick that the kernel's timers would miss calls for this many periods of probes. So
	// they miss less than 1% of the time before probes take over for good.
	PERIODS_PER_MISS = 32,
	MAX_PERIODS_WANTED = 256,
	MIN_REST_PERIODS = 32,
	MAX_REST_PERIODS = 4096,
	// From a look to its probe's tick, in latencies. A system call that delays the look by less
	// than this leaves the tick where it is.
	REACH = 10,
	FITFUL_REACHES = 3,
	PROMPT = 3, // Nearly every wake-up takes fewer latencies.
	MIN_LATENCIES_PER_PERIOD = 16,
	IDLE_PERIODS = 3,
	OVERDUE_PERIODS = 2,
	MAX_PROBE_TRIES = 6,
	// A late look is put down to the kernel only if that is this much likelier than the
	// scheduler.
	KERNEL_ODDS = 4,
};

void usp_ticks_init(struct usp_ticks *ticks, const struct usp_perf_events *events,
		    struct usp_cpu_rings *rings, struct usp_tick_sink *sink)
{
	*ticks = (struct usp_ticks){
		.events = events,
		.sink = sink,
		.probes = { .events = events, .rings = rings },
		.hold_success = 1,
		.random = usp_hash_mix(usp_now_ns(), rings->cpu),
	};
	usp_timers_init(&ticks->timers, events->sample_attr.sample_period);
	usp_promptness_init(&ticks->promptness, 0);
	ticks->wanted_ns = PERIODS_PER_MISS * ticks->timers.period_ns;
}

void usp_ticks_deinit(struct usp_ticks *ticks)
{
	usp_timers_deinit(&ticks->timers);
	usp_probes_deinit(&ticks->probes);
}

static uint64_t period(const struct usp_ticks *ticks)
{
	return ticks->timers.period_ns;
}

static uint64_t latency(const struct usp_ticks *ticks)
{
	return USP_MAX(ticks->promptness.usual_ns, MIN_LATENCY_NS);
}

static uint64_t reach(const struct usp_ticks *ticks)
{
	return REACH * latency(ticks);
}

static bool drops_ticks(const struct usp_ticks *ticks)
{
	return ticks->events->sample_attr.exclude_kernel;
}

static void want_probes(struct usp_ticks *ticks)
{
	ticks->wanted_ns =
		USP_MIN(USP_MAX(ticks->wanted_ns, 0) + PERIODS_PER_MISS * ticks->timers.period_ns,
			MAX_PERIODS_WANTED * ticks->timers.period_ns);
}

// Whether probes stand in for the timer of the record's thread. Not once a look is long overdue.
static bool is_probing(const struct usp_ticks *ticks, const struct usp_record *record)
{
	if (!ticks->probing_since_ns || record->time_ns < ticks->probing_since_ns ||
	    record->time_ns >= USP_MAX(ticks->due_ns, ticks->running_since_ns) +
				       OVERDUE_PERIODS * period(ticks))
		return false;
	const struct usp_probe *probe = usp_probes_find(&ticks->probes, record->tid);
	return !probe || !probe->is_refused;
}

// One look in each period, at a random place in it, so that no rhythm of the target's can dodge
// them.
static void draw_next_look(struct usp_ticks *ticks)
{
	ticks->slot_ns += period(ticks);
	ticks->random = usp_hash_u64(ticks->random + ticks->slot_ns);
	ticks->due_ns = ticks->slot_ns + ticks->random % period(ticks);
}

// Returns how many looks were due before that time.
static uint32_t pass_looks(struct usp_ticks *ticks, uint64_t time_ns)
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

static struct usp_kernel_tick tick_at(const struct usp_record *record, uint32_t count)
{
	return (struct usp_kernel_tick){
		.pid = record->pid, .tid = record->tid, .time_ns = record->time_ns, .count = count
	};
}

// For a tick whose thread has run from `in_ns` to the tick's time, and has not run since.
static bool take_held(struct usp_ticks *ticks, struct usp_kernel_tick tick, uint64_t in_ns)
{
	struct usp_probe *probe = usp_probes_get(&ticks->probes, tick.tid, tick.time_ns);
	tick.is_held = true;
	// A real-time thread's timer has no slack, so it cannot expire with the tick's.
	tick.needs_proof |= ticks->grip == USP_GRIP_REALTIME;
	tick.entry = usp_probe_find_entry(&ticks->probes, probe, in_ns, tick.time_ns,
					  2 * latency(ticks), &tick.regs);
	bool was_taken = ticks->sink->take(ticks->sink, &tick);
	if (probe)
		usp_probe_watch_faults(&ticks->probes, probe);
	return was_taken;
}

static bool can_hold(const struct usp_ticks *ticks, pid_t tid)
{
	return ticks->grip && ticks->sink->is_still(ticks->sink, tid);
}

static bool was_preempted(const struct usp_record *record)
{
	return record->misc & PERF_RECORD_MISC_SWITCH_OUT_PREEMPT;
}

static void take_dropped(struct usp_ticks *ticks, const struct usp_record *record, uint64_t in_ns,
			 struct usp_dropped_ticks dropped)
{
	if (!drops_ticks(ticks) || !(dropped.foreseen + dropped.unforeseen))
		return;
	if (dropped.unforeseen && (dropped.were_unsteady || !ticks->probing_since_ns))
		want_probes(ticks);
	if (is_probing(ticks, record))
		return;
	if (dropped.foreseen && can_hold(ticks, record->tid)) {
		struct usp_kernel_tick tick = tick_at(record, dropped.foreseen);
		tick.needs_proof = !usp_promptness_judge(&ticks->promptness,
							 record->time_ns - dropped.time_ns);
		if (!tick.needs_proof ||
		    (was_preempted(record) && ticks->hold_success >= MIN_SUCCESS_TO_EXCUSE)) {
			take_held(ticks, tick, in_ns);
			dropped.foreseen = 0;
		}
	}
	const struct usp_kernel_tick missed =
		tick_at(record, dropped.foreseen + dropped.unforeseen);
	if (missed.count)
		ticks->sink->take(ticks->sink, &missed);
}

// Such a thread naps several times before its probe ticks. If the reader came each time that it
// woke, no tick could fall in the first part of its work.
static bool is_fitful(const struct usp_ticks *ticks, const struct usp_timer *timer)
{
	return timer && timer->burst_ns && timer->burst_ns < (float)reach(ticks) &&
	       timer->awake_ns < 2 * reach(ticks);
}

// A timer runs for a moment before each switch in, and after each switch out.
static uint64_t most_run(const struct usp_ticks *ticks, const struct usp_probe *probe)
{
	return probe->ran_ns + probe->naps * latency(ticks) / 2;
}

// Whether a tick of the record's thread can be what has woken the reader. Only another timer ends
// its sleep before its slack is over.
static bool may_have_woken(const struct usp_ticks *ticks, const struct usp_record *record)
{
	return record->time_ns >= ticks->alarm.from_ns && record->time_ns < ticks->alarm.until_ns &&
	       (was_preempted(record) ||
		usp_now_ns() <
			USP_MIN(record->time_ns + 2 * latency(ticks), ticks->alarm.until_ns)) &&
	       can_hold(ticks, record->tid);
}

// A probe's timer repeats, so a thread that went back to its code after the tick would have a
// sample.
static void follow_probe(struct usp_ticks *ticks, const struct usp_record *record, uint64_t in_ns)
{
	struct usp_probe *probe = usp_probes_find(&ticks->probes, record->tid);
	if (!probe || !probe->is_armed || record->time_ns <= probe->used_ns)
		return;
	probe->ran_ns += record->time_ns - in_ns;
	probe->naps += !was_preempted(record);
	const bool woke_us =
		probe->spans_naps && drops_ticks(ticks) && may_have_woken(ticks, record);
	if ((woke_us ? most_run(ticks, probe) : probe->ran_ns) <
	    probe->tick_ns + (drops_ticks(ticks) ? 0 : PROMPT * latency(ticks)))
		return;
	struct usp_kernel_tick tick = tick_at(record, probe->count);
	tick.is_probe = true;
	// Between two ticks it may have gone on to another system call, and waits in that.
	uint64_t late_ns = probe->ran_ns - USP_MIN(probe->ran_ns, probe->tick_ns);
	bool is_held = was_preempted(record) || late_ns < PROMPT * latency(ticks);
	if (probe->spans_naps)
		is_held = woke_us;
	usp_probe_disarm(&ticks->probes, probe);
	if (!drops_ticks(ticks))
		return;
	if (!probe->spans_naps || is_held)
		usp_ticks_note_hold(ticks, is_held && can_hold(ticks, record->tid));
	if (is_held && can_hold(ticks, record->tid))
		take_held(ticks, tick, in_ns);
	else
		ticks->sink->take(ticks->sink, &tick);
}

// It is armed when the reader is about to sleep.
static void start_probe(struct usp_ticks *ticks, const struct usp_lane *lane, pid_t tid,
			uint64_t delay_ns, uint32_t count)
{
	struct usp_probe *probe = usp_probes_get(&ticks->probes, tid, usp_now_ns());
	if (probe->is_refused)
		return;
	usp_probe_watch_faults(&ticks->probes, probe);
	if (!probe->count) {
		probe->spans_naps =
			is_fitful(ticks, usp_timers_find(&ticks->timers, ticks->last.stream_id));
		probe->tick_ns = delay_ns + probe->spans_naps * FITFUL_REACHES * reach(ticks);
		probe->ran_ns = 0;
		probe->lane = lane;
	}
	probe->count += count;
}

static bool may_excuse_lateness(const struct usp_ticks *ticks, const struct usp_timer *timer)
{
	return ticks->hold_success >= MIN_SUCCESS_TO_EXCUSE &&
	       timer->kernel_share >=
		       KERNEL_ODDS * USP_MAX(1 - ticks->hold_success, MIN_FAILURE_RATE);
}

// The thread has run from `in_ns` until this record.
static void look(struct usp_ticks *ticks, const struct usp_lane *lane,
		 const struct usp_record *record, uint64_t in_ns)
{
	if (!ticks->probing_since_ns || ticks->due_ns >= record->time_ns)
		return;
	pass_looks(ticks, in_ns);
	uint64_t late_ns = record->time_ns - ticks->due_ns;
	uint32_t count = pass_looks(ticks, record->time_ns);
	if (!count || !can_hold(ticks, record->tid))
		return;
	// Beyond that, the kernel's timer has taken over.
	count = USP_MIN(count, OVERDUE_PERIODS + 1U);
	if (was_preempted(record))
		usp_promptness_judge(&ticks->promptness, late_ns);
	uint64_t reach_ns = reach(ticks);
	if (late_ns < reach_ns) {
		start_probe(ticks, lane, record->tid, reach_ns - late_ns, count);
		return;
	}
	struct usp_kernel_tick tick = tick_at(record, count);
	tick.is_probe = tick.needs_proof = tick.is_optional = true;
	if (was_preempted(record) &&
	    may_excuse_lateness(ticks, usp_timers_find(&ticks->timers, record->stream_id)) &&
	    take_held(ticks, tick, in_ns))
		return;
	usp_ticks_note_hold(ticks, false);
	if (was_preempted(record))
		start_probe(ticks, lane, record->tid, 0, count);
}

static void switch_in(struct usp_ticks *ticks, const struct usp_record *record)
{
	const struct usp_timer *timer = usp_timers_find(&ticks->timers, record->stream_id);
	if (!timer)
		want_probes(ticks);
	// The kernel lets related threads swap their events, and with them the rest of a period.
	// Then whoever gets the CPU after a hold is never the next to be sampled.
	if (timer && timer->tid != record->tid && !ticks->probing_since_ns) {
		usp_perf_events_unshare(timer->tid);
		usp_perf_events_unshare(record->tid);
	}
	usp_timers_switch_in(&ticks->timers, record);
	ticks->running_since_ns = record->time_ns;
}

void usp_ticks_switch(struct usp_ticks *ticks, const struct usp_lane *lane,
		      const struct usp_record *record)
{
	if (!(record->misc & PERF_RECORD_MISC_SWITCH_OUT)) {
		switch_in(ticks, record);
		return;
	}
	const struct usp_timer *timer = usp_timers_find(&ticks->timers, record->stream_id);
	// A thread that was running when its events were enabled has no switch in.
	uint64_t in_ns =
		timer && timer->in_ns ? timer->in_ns : USP_MIN(ticks->slept_ns, record->time_ns);
	take_dropped(ticks, record, in_ns, usp_timers_switch_out(&ticks->timers, record));
	follow_probe(ticks, record, in_ns);
	ticks->wanted_ns -= (int64_t)(record->time_ns - in_ns);
	if (record->time_ns >= ticks->last.time_ns)
		ticks->last = (__typeof__(ticks->last)){ record->stream_id, record->time_ns, lane,
							 was_preempted(record) };
	look(ticks, lane, record, in_ns);
}

static enum usp_sample_use take_probe_sample(struct usp_ticks *ticks,
					     const struct usp_record *record, uint32_t *count_ret)
{
	struct usp_probe *probe = usp_probes_find(&ticks->probes, record->tid);
	if (!probe || !probe->is_armed || probe->timer_id != record->event_id ||
	    record->time_ns < probe->used_ns)
		return USP_SAMPLE_UNWANTED;
	uint64_t ran_ns =
		probe->ran_ns + record->time_ns - USP_MIN(record->time_ns, ticks->running_since_ns);
	bool is_late = drops_ticks(ticks) && ran_ns >= 2 * probe->tick_ns;
	*count_ret = probe->count;
	usp_probe_disarm(&ticks->probes, probe);
	return is_late ? USP_SAMPLE_OF_LATE_PROBE : USP_SAMPLE_OF_PROBE;
}

enum usp_sample_use usp_ticks_sample(struct usp_ticks *ticks, const struct usp_record *record,
				     uint32_t *count_ret)
{
	if (record->event_id > ticks->events->last_id)
		return take_probe_sample(ticks, record, count_ret);
	take_dropped(ticks, record, 0, usp_timers_sample(&ticks->timers, record));
	*count_ret = 1;
	return is_probing(ticks, record) ? USP_SAMPLE_UNWANTED : USP_SAMPLE_OF_TIMER;
}

void usp_ticks_lose_track(struct usp_ticks *ticks)
{
	usp_timers_lose_track(&ticks->timers);
	usp_ticks_stop_probing(ticks);
}

void usp_ticks_note_hold(struct usp_ticks *ticks, bool was_prompt)
{
	ticks->hold_success += HOLD_WEIGHT * ((float)was_prompt - ticks->hold_success);
}

void usp_ticks_stop_probing(struct usp_ticks *ticks)
{
	usp_vector_each (probe, &ticks->probes.all)
		if (probe->count)
			usp_probe_disarm(&ticks->probes, probe);
	ticks->probing_since_ns = 0;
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
	if (ticks->wanted_ns <= 0 || !ticks->events->probes_per_cpu ||
	    period(ticks) < MIN_LATENCIES_PER_PERIOD * latency(ticks)) {
		ticks->probing_since_ns = 0;
	} else if (ticks->probing_since_ns) {
		if (ticks->hold_success < MIN_SUCCESS_TO_GO_ON)
			rest_probes(ticks, now_ns);
	} else if (ticks->hold_success >= MIN_SUCCESS_TO_PROBE && now_ns >= ticks->rest_until_ns) {
		ticks->probing_since_ns = now_ns;
		ticks->slot_ns = now_ns - period(ticks);
		draw_next_look(ticks);
	}
}

static bool arm(struct usp_ticks *ticks, struct usp_probe *probe, bool is_next)
{
	// The timer also runs while we take the thread's CPU, and while we give it back.
	uint64_t delay_ns =
		probe->tick_ns - USP_MIN(probe->tick_ns, probe->ran_ns) + latency(ticks);
	// The scheduler lets the reader preempt only once the thread has had as much time as it.
	if (is_next && ticks->grip == USP_GRIP_FAIR)
		delay_ns = USP_MAX(delay_ns,
				   usp_now_ns() - ticks->last.time_ns + PROMPT * latency(ticks));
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
		if (!probe->is_armed || (is_next && probe->ran_ns && !probe->spans_naps))
			is_armed &= arm(ticks, probe, is_next);
		if (!is_armed)
			usp_probe_disarm(&ticks->probes, probe);
		else if (is_next)
			next = probe;
	}
	return next;
}

// The doorbell rings when any thread of the target comes to this CPU.
static void set_doorbell(struct usp_ticks *ticks, bool is_on)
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
	set_doorbell(ticks, !next && now_ns >= ticks->last.time_ns + IDLE_PERIODS * period(ticks));
	ticks->timers.aim.id = 0;
	ticks->slept_ns = now_ns = usp_now_ns();
	if (ticks->probing_since_ns)
		pass_looks(ticks, now_ns);
	return ticks->alarm = choose_alarm(ticks, next, probe, now_ns);
}
