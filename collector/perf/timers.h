// Follows the kernel's sampling timers on one CPU, by the records of samples and context switches.
// Each thread has its own there, which runs while it does. An ordinary user gets no sample from a
// tick in the kernel, so this is how those ticks are counted, and how the next one is foreseen.
// It belongs to whoever reads the CPU's rings.
#pragma once

#include "../record.h"
#include "base/map.h"

struct usp_timer {
	pid_t tid;
	uint64_t in_ns, out_ns; // The thread's last switch each way. `in_ns` is 0 while it is off.
	int64_t used_ns; // Since its last tick that is accounted for, up to `counted_ns`.
	uint64_t counted_ns;
	uint32_t runs; // Since its last sample.
	uint64_t steady_ns; // How long it has run since it last lost the CPU for a while.
	uint64_t total_ns; // How long it has run on this CPU.
	uint64_t awake_ns; // How long it has run since it last blocked.
	float burst_ns, nap_ns; // How long it usually does, and usually blocks.
	uint32_t naps;
	int32_t calm; // Grows with each sample, and falls much more with each tick in the kernel.
	bool is_blocked;
	float kernel_share; // Of its recent ticks.
};

// Ticks that gave no sample.
struct usp_dropped_ticks {
	uint32_t unforeseen;
	// The reader's timer expired with the first of these, at about `time_ns`. The thread has
	// held on to the CPU since, as it can in the kernel.
	uint32_t foreseen;
	uint64_t time_ns;
	bool were_unsteady; // The thread had not run on since the tick before.
};

struct usp_timers {
	int64_t period_ns;
	struct usp_map timers; // By the id of the event, which threads may swap.
	size_t count_to_trim;
	float drift_ns; // By how much more than its timer a run takes by the records.
	struct {
		uint64_t id, from_ns, until_ns;
	} aim;
};

void usp_timers_init(struct usp_timers *timers, uint64_t period_ns);
void usp_timers_deinit(struct usp_timers *timers);

// The timer of the record's event, or NULL for one that has not been seen. It lasts until the next
// is added.
struct usp_timer *usp_timers_find(const struct usp_timers *timers, uint64_t stream_id);
// Each takes one record, and adds its timer if that is new.
void usp_timers_switch_in(struct usp_timers *timers, const struct usp_record *record);
struct usp_dropped_ticks usp_timers_switch_out(struct usp_timers *timers,
					       const struct usp_record *record);
struct usp_dropped_ticks usp_timers_sample(struct usp_timers *timers,
					   const struct usp_record *record);
// Whether under 1% of its ticks have been in the kernel, for some hundreds of periods.
bool usp_timer_is_calm(const struct usp_timer *timer);
// Records are missing, so no timer's phase is known.
void usp_timers_lose_track(struct usp_timers *timers);

// Sets `aim` to the span in which the timer ticks next, if its thread gets the CPU back within
// `latency_ns` of now. A timer of the reader's own, with that span as its slack, then expires in
// the same interrupt.
void usp_timers_aim(struct usp_timers *timers, uint64_t stream_id, uint64_t now_ns,
		    uint64_t latency_ns);
