// Decides which instants on one CPU are sampled, and when its reader must be awake for them.
//
// A thread that runs on has a timer of the kernel's, and the reader is there for each tick: a
// sample wakes it, or for a tick in the kernel a timer of its own. That fails for a thread that
// naps, whose next tick cannot be foreseen, and for one that leaves before its first. While there
// are such, the CPU is sampled by *probes* instead. Once a period, at a random moment, the reader
// sees who is running, and gives that thread a timer that ticks some tens of microseconds on.
//
// It belongs to whoever reads the CPU's rings.
#pragma once

#include "hold.h"
#include "probes.h"
#include "timers.h"

// A tick in the kernel, which gave no sample.
struct usp_kernel_tick {
	pid_t pid, tid;
	uint64_t time_ns; // When the thread left the CPU, or had its next sample.
	uint32_t count;
	bool is_probe;
	bool is_held; // The thread has not been back to its own code.
	// The reader came late. That is to be expected if the kernel could not be preempted, so the
	// tick is held only if the thread's stack shows a system call or a page fault.
	bool needs_proof;
	bool is_optional; // Without that proof there was no tick.
	enum usp_kernel_entry entry;
	struct usp_regs regs; // Of a page fault.
};

// What ticks.c needs of the reader.
struct usp_tick_sink {
	// Returns false for an optional tick that it did not take.
	bool (*take)(struct usp_tick_sink *sink, const struct usp_kernel_tick *tick);
	// Whether the ring has no later record of the thread, so that it can still be held.
	bool (*is_still)(struct usp_tick_sink *sink, pid_t tid);
};

enum usp_sample_use {
	USP_SAMPLE_UNWANTED,
	USP_SAMPLE_OF_TIMER,
	USP_SAMPLE_OF_PROBE,
	USP_SAMPLE_OF_LATE_PROBE, // Its first tick may have been in the kernel.
};

struct usp_alarm {
	uint64_t from_ns, until_ns; // UINT64_MAX for none.
	bool for_samples; // Whether a sample is to wake the reader too.
};

struct usp_ticks {
	const struct usp_perf_events *events;
	struct usp_tick_sink *sink;
	struct usp_timers timers;
	struct usp_probes probes;
	enum usp_grip grip;
	struct usp_promptness promptness; // From a timer of the reader's to the preemption.
	uint64_t sample_delay_ns; // The same from a sample, which takes longer; or 0.
	float hold_success; // Of the recent holds.
	// The last thread to have left the CPU.
	struct {
		uint64_t stream_id, time_ns;
		const struct usp_lane *lane;
		bool was_preempted;
	} last;
	struct usp_alarm alarm; // The last.
	uint64_t sampled_ns; // The last sample in user code.
	uint64_t running_since_ns; // The last switch in.
	uint64_t slept_ns, idle_ns, expire_ns;
	bool expects_last; // The reader went to sleep so that that thread could go on.
	bool doorbell_is_on;
	// Probing.
	int64_t wanted_ns; // For how much more of the target's CPU time.
	uint64_t probing_since_ns; // Or 0.
	uint64_t slot_ns, due_ns; // The present period's start, and the moment to look.
	uint64_t newcomer_ns; // When a thread last came to this CPU for its first time.
	uint64_t rest_ns, rest_until_ns;
	uint64_t random;
};

void usp_ticks_init(struct usp_ticks *ticks, const struct usp_perf_events *events,
		    struct usp_cpu_rings *rings, struct usp_tick_sink *sink);
void usp_ticks_deinit(struct usp_ticks *ticks);

// These take the records of one lane in order.
void usp_ticks_switch(struct usp_ticks *ticks, const struct usp_lane *lane,
		      const struct usp_record *record);
// `count_ret` is how many periods the sample stands for.
enum usp_sample_use usp_ticks_sample(struct usp_ticks *ticks, const struct usp_record *record,
				     uint32_t *count_ret);
void usp_ticks_lose_track(struct usp_ticks *ticks);
// Tells whether the reader got the CPU at once for a sample.
void usp_ticks_note_hold(struct usp_ticks *ticks, bool was_prompt);
// Goes back to the kernel's timers, for a reader that is kept from its CPU or is about to end.
void usp_ticks_stop_probing(struct usp_ticks *ticks);

// The reader's thread calls it after it has emptied the rings, and sleeps at once.
struct usp_alarm usp_ticks_plan(struct usp_ticks *ticks);
