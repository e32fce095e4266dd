// What lets a reader take the CPU from a sampled thread at once, and tells whether it did.
#pragma once

#include "base/util.h"

enum usp_grip {
	USP_GRIP_NONE,
	USP_GRIP_FAIR, // The scheduler nearly always lets a wake-up preempt.
	USP_GRIP_REALTIME, // It always does.
};

// Both concern the calling thread, which may not be allowed on that CPU.
bool usp_pin_to_cpu(int cpu);
// A real-time thread's timers have no slack, so with `wants_slack` a short slice is preferred.
enum usp_grip usp_hold_take_cpu(int cpu, bool wants_slack);
// Asks the scheduler to let the calling thread preempt others when it wakes.
void usp_ask_to_preempt(void);
// Whether the scheduler has taken that wish.
bool usp_hold_has_short_slice(void);

// Whether a real-time reader is sure to outrank the thread.
bool usp_hold_outranks(pid_t tid);

enum { USP_PROMPTNESS_WINDOW = 64 };

// The recent delays on one CPU from a sample to the preemption of its thread.
struct usp_promptness {
	uint64_t delays_ns[USP_PROMPTNESS_WINDOW];
	uint64_t count, ceiling_ns;
	uint64_t usual_ns; // Of a prompt wake-up, or 0 while that is not known.
};

void usp_promptness_init(struct usp_promptness *promptness, size_t events_on_ring);

// Whether the delay is no more than the wake-up itself takes, so that the thread ran no code of its
// own meanwhile. That differs with the machine, its load and the number of events on the ring.
bool usp_promptness_judge(struct usp_promptness *promptness, uint64_t delay_ns);
// Whether a real-time reader, which last had to wait for its lock until `waited_ns`, can have been
// ready to run all the way from the sample to the preemption. A longer delay may be throttling.
bool usp_promptness_may_waive(const struct usp_promptness *promptness, uint64_t sample_ns,
			      uint64_t preempted_ns, uint64_t waited_ns);
