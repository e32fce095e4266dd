// Events that a reader opens on single threads of the target, for its own CPU and for a while.
// Unlike the inherited ones, they can be started and stopped for one thread.
// It belongs to whoever reads the CPU's rings.
#pragma once

#include "../sample.h"
#include "events.h"

struct usp_probe {
	pid_t tid;
	uint64_t used_ns;
	int timer_fd, bell_fd, fault_fds[2]; // Or -1.
	uint64_t timer_id;
	enum usp_probe_event timer_kind;
	uint64_t faults_since_ns;
	bool is_refused; // As for a process that is not dumpable, whose inherited events still
			 // work.
	bool rings; // Its next context switch wakes the reader.
	// When the timer is to tick, and how far it has come, in the thread's CPU time.
	uint64_t tick_ns, ran_ns;
	const struct usp_lane *lane; // Where its sample goes.
	bool is_armed;
	bool spans_naps; // It runs on through them, and the reader waits for its tick alone.
	uint32_t count; // How many periods the tick stands for, or 0 if none is wanted.
	uint32_t tries, runs; // The second since it was armed.
};

struct usp_probes {
	const struct usp_perf_events *events;
	struct usp_cpu_rings *rings;
	USP_VECTOR(struct usp_probe) all;
};

void usp_probes_deinit(struct usp_probes *probes);
// A pointer lasts until the next usp_probes_get or usp_probes_expire. Both may give NULL.
struct usp_probe *usp_probes_find(const struct usp_probes *probes, pid_t tid);
// Adds it if need be, in place of the one that was used longest ago.
struct usp_probe *usp_probes_get(struct usp_probes *probes, pid_t tid, uint64_t now_ns);
// Closes those that have not been used for a while.
void usp_probes_expire(struct usp_probes *probes, uint64_t now_ns);

// Has a tick come once the thread has run for `delay_ns` more. The timer repeats, so
// disarm it soon. False if the kernel refuses.
bool usp_probe_arm(const struct usp_probes *probes, struct usp_probe *probe, uint64_t delay_ns);
void usp_probe_disarm(const struct usp_probes *probes, struct usp_probe *probe);
bool usp_probe_set_bell(const struct usp_probes *probes, struct usp_probe *probe, bool rings);
// From now on, the thread's page faults can be told from its system calls.
void usp_probe_watch_faults(const struct usp_probes *probes, struct usp_probe *probe);
// How the thread, which left the CPU at `out_ns`, had come into the kernel. It takes
// `latency_ns` from a tick to that switch. For a page fault, it gives the
// registers.
enum usp_kernel_entry usp_probe_find_entry(const struct usp_probes *probes,
					   const struct usp_probe *probe, uint64_t in_ns,
					   uint64_t out_ns, uint64_t latency_ns,
					   struct usp_regs *regs_ret);
