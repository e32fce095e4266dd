// The perf events of a session, and the rings on each CPU that they write to.
#pragma once

#include "../record.h"
#include "collector/session.h"
#include "ring.h"
#include "sizing.h"
#include "target/proc.h"

// A ring and the target's events that write to it.
struct usp_lane {
	struct usp_ring ring;
	struct usp_ids fds, next_fds;
};

struct usp_cpu_rings {
	int cpu;
	// With the context switches. There are several for a crowd of threads, each in one of them.
	struct usp_lane samples[USP_MAX_LANES];
	struct usp_lane sideband; // Mappings, forks, execs and exits.
	// For probes, and not mapped without them. Only the wake-ups of the first two are of use:
	// for any context switch of the target, unless it is paused, and for those of single
	// threads.
	struct usp_lane doorbell;
	struct usp_ring probe_bell, faults;
};

struct usp_perf_events {
	struct perf_event_attr sample_attr, sideband_attr;
	struct perf_event_attr doorbell_attr, fault_attr, fault_end_attr;
	// Whether each thread has a timer of its own, on each CPU. See ticks.h.
	bool has_thread_timers;
	size_t probes_per_cpu; // How many threads a reader may open events on. It may be 0.
	uint64_t min_probe_ns; // The shortest period that a probe may have.
	uint64_t last_id; // Any event with a higher id is a probe's.
	struct usp_ids idle_fds;
	struct usp_cpu_rings *cpus;
	size_t cpu_count, lane_count;
	int64_t clock_offset_ns; // The kernel stamps records without regard to time namespaces.
	// A thread born during the attach may have inherited events as well as its own.
	bool may_double;
	bool cramped; // Locked memory is short.
	bool shares_memlock; // With the user's other programs.
	bool may_lock_more; // For an io_uring in each reader.
	uint64_t since_ns; // Earlier samples are of events that have been replaced.
	// Of the events that are to replace them.
	struct perf_event_attr next_attr;
	uint64_t next_last_id;
	bool next_may_double;
};

// Opens the event and closes it again. `tid` is 0 for ourselves and -1 for a whole CPU. Returns 0
// or an errno.
int usp_perf_events_try(const struct usp_event *event, pid_t tid, bool with_kernel);

// Finds out what the kernel allows, and maps the rings. The calling thread owns them, and must
// outlive them. An error has an os_code where the host refused.
struct usp_error *usp_perf_events_init(struct usp_perf_events *events,
				       const struct usp_session_options *options);
// Accepts zeroed storage, and is due after a failure too.
void usp_perf_events_deinit(struct usp_perf_events *events);
// Opens events on the target, and appends the processes that it has now. Sideband records flow
// from here on.
struct usp_error *usp_perf_events_attach(struct usp_perf_events *events,
					 const struct usp_session_options *options,
					 struct usp_ids *pids);
void usp_perf_events_enable(struct usp_perf_events *events);
void usp_perf_events_disable(struct usp_perf_events *events);

typedef void usp_thread_lister(void *context, struct usp_ids *tids);
// A new period does not reach the events that threads have inherited. So this opens other sampling
// events, on all the threads that `list_threads` appends. False if that cannot be done.
bool usp_perf_events_open_next(struct usp_perf_events *events,
			       const struct usp_session_options *options, uint64_t period_ns,
			       usp_thread_lister *list_threads, void *context);
// They take the place of the present ones. There must be no reader meanwhile.
void usp_perf_events_take_next(struct usp_perf_events *events);

// Parses a record of one of the two attrs, and gives its time by usp_now_ns's clock.
bool usp_perf_events_parse(const struct usp_perf_events *events, const struct perf_event_attr *attr,
			   struct usp_cursor bytes, struct usp_record *ret);

enum usp_probe_event {
	USP_PROBE_TIMER,
	USP_PROBE_SLOW_TIMER, // It repeats seldom enough to copy a whole slice.
	USP_PROBE_BELL,
	USP_PROBE_FAULT_START,
	USP_PROBE_FAULT_END,
};

// Opens a disabled event that writes to the ring. Returns its descriptor, or -1.
int usp_perf_events_open_probe(const struct usp_perf_events *events, enum usp_probe_event which,
			       pid_t tid, int cpu, const struct usp_ring *ring);
// Opens a running timer of the thread's CPU time, which ticks in user code and has no ring.
int usp_perf_events_open_timer(pid_t tid, uint64_t period_ns);
uint64_t usp_perf_events_shortest_period_ns(void);
// Keeps the kernel from swapping the thread's events with those of its relatives.
void usp_perf_events_unshare(pid_t tid);

// What its events have counted so far: for a clock, nanoseconds.
uint64_t usp_lane_count(const struct usp_lane *lane);
// Has the kernel write one record to it. It pins the calling thread to the lane's CPU.
void usp_lane_provoke_record(const struct usp_lane *lane, int cpu);
