#include "base/hash.h"
#include "ticks_private.h"

#define HOLD_WEIGHT (1.0F / 32)
#define MIN_SUCCESS_TO_EXCUSE 0.85F
#define MIN_FAILURE_RATE 0.005F

enum {
	// A tick that the kernel's timers would miss calls for this many periods of probes. So
	// they miss less than 1% of the time before probes take over for good.
	PERIODS_PER_MISS = 32,
	MAX_PERIODS_WANTED = 256,
	OVERDUE_PERIODS = 2,
	REACH_GROWTH_DIVISOR = 128,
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
	// The next reader takes it to be off.
	usp_ticks_set_doorbell(ticks, false);
	usp_timers_deinit(&ticks->timers);
	usp_probes_deinit(&ticks->probes);
}

// Any thread misses a tick now and then, to an interrupt or a late wake-up. If the miss may be such
// a one, it takes two in a short time.
static void want_probes(struct usp_ticks *ticks, bool may_be_chance)
{
	const int64_t span_ns = PERIODS_PER_MISS * ticks->timers.period_ns;
	ticks->wanted_ns =
		USP_MIN(USP_MAX(ticks->wanted_ns, may_be_chance ? -span_ns : 0) + span_ns,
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
	// A sample's delay is measured from the tick itself, so it is the surer guide here.
	uint64_t delay_ns = USP_MAX(latency(ticks), ticks->sample_delay_ns);
	tick.entry = usp_probe_find_entry(&ticks->probes, probe, in_ns, tick.time_ns, delay_ns,
					  &tick.regs);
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
		want_probes(ticks, !dropped.were_unsteady && dropped.unforeseen == 1);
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
	probe->runs++;
	// Its own waking rang for the reader, and it has spent that moment on the reader's account.
	if (probe->rings && !probe->spans_naps && was_preempted(record) &&
	    record->time_ns - in_ns < PROMPT * latency(ticks))
		return;
	// Nor has it got any further since a sample woke the reader. A tick in that moment is in
	// the kernel only on the reader's account, so the probe is tried again.
	if (was_preempted(record) && ticks->sampled_ns > in_ns &&
	    record->time_ns < ticks->sampled_ns + reach(ticks) &&
	    probe->ran_ns + ticks->sampled_ns - in_ns < probe->tick_ns + latency(ticks)) {
		probe->ran_ns += ticks->sampled_ns - in_ns;
		return;
	}
	probe->ran_ns += record->time_ns - in_ns;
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
	// Any other timer can have woken the reader too, and then the tick is yet to come.
	if (woke_us && probe->ran_ns < probe->tick_ns &&
	    usp_arch_host()->link_reg == USP_REG_COUNT) {
		tick.needs_proof = tick.is_optional = true;
		if (take_held(ticks, tick, in_ns))
			usp_probe_disarm(&ticks->probes, probe);
		return;
	}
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
	probe->spans_naps =
		is_fitful(ticks, usp_timers_find(&ticks->timers, ticks->last.stream_id));
	probe->tick_ns = delay_ns + probe->spans_naps * FITFUL_REACHES * reach(ticks);
	probe->ran_ns = 0;
	probe->lane = lane;
	probe->count = count;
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
	usp_ticks_pass_looks(ticks, in_ns);
	uint64_t late_ns = record->time_ns - ticks->due_ns;
	uint32_t count = usp_ticks_pass_looks(ticks, record->time_ns);
	// Beyond that, the kernel's timer has taken over.
	count = USP_MIN(count, OVERDUE_PERIODS + 1U);
	// While it waits for a probe, the reader does not come for a look.
	struct usp_probe *pending = usp_probes_find(&ticks->probes, record->tid);
	if (pending && pending->count) {
		pending->count += count;
		return;
	}
	if (!count || !can_hold(ticks, record->tid))
		return;
	if (was_preempted(record))
		usp_promptness_judge(&ticks->promptness, late_ns);
	const struct usp_timer *timer = usp_timers_find(&ticks->timers, record->stream_id);
	if (late_ns < reach(ticks)) {
		// No tick can fall in a thread's first stretch of that length, so it starts short.
		uint64_t reach_ns =
			USP_MIN(reach(ticks),
				PROMPT * latency(ticks) + timer->total_ns / REACH_GROWTH_DIVISOR);
		start_probe(ticks, lane, record->tid, reach_ns - USP_MIN(reach_ns, late_ns), count);
		return;
	}
	struct usp_kernel_tick tick = tick_at(record, count);
	tick.is_probe = tick.needs_proof = tick.is_optional = true;
	if (was_preempted(record) && may_excuse_lateness(ticks, timer) &&
	    take_held(ticks, tick, in_ns))
		return;
	usp_ticks_note_hold(ticks, false);
	if (was_preempted(record))
		start_probe(ticks, lane, record->tid, 0, count);
}

static void switch_in(struct usp_ticks *ticks, const struct usp_record *record)
{
	const struct usp_timer *timer = usp_timers_find(&ticks->timers, record->stream_id);
	if (!timer) {
		want_probes(ticks, false);
		ticks->newcomer_ns = record->time_ns;
	}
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
	if (drops_ticks(ticks))
		ticks->sampled_ns = record->time_ns;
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
