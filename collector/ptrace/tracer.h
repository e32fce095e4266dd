// Runs errands: threads of ours that stop the target's, so that no stop waits for other work. An
// errand shares no lock that is held for long, opens no module and works out no slow rule while its
// thread stands. Except where a function says otherwise, calls come from the tracker's thread.
#pragma once

#include "../capture.h"
#include "collector/pauses.h"
#include "second_opinion.h"
#include "stop.h"

#include <pthread.h>

enum usp_errand_kind {
	USP_ERRAND_STOP, // Of one thread, once.
	USP_ERRAND_TIMED_STOPS, // Of one thread, by a timer's signal.
	USP_ERRAND_LOOKS, // At whatever runs on one CPU.
};

// What an errand tells the tracker's thread.
struct usp_report {
	enum usp_errand_kind kind;
	int id; // The thread's, or the CPU's.
	bool is_last; // The errand is over. Each has one such report.
	struct usp_sample *sample; // Or NULL.
	uint64_t pause_ns; // Not 0 if a thread was stopped, which `thread` then tells of.
	struct usp_stopped_thread thread;
	uint64_t overhead_ns; // The CPU time that the stop has cost it, if the errand knows.
	uint64_t runs; // How often it had been given a CPU, if the errand asks.
	int refusal; // In the last report, as the kind defines it.
};

// What an errand works with. It outlives the errand, so that the next finds its caches warm.
struct usp_kit {
	struct usp_capturer *capturer;
	struct usp_second_opinion opinion;
};

// Embed one to implement it, at the start of an allocation that the tracer takes over.
struct usp_errand {
	// On a thread of its own. It fills the last report, which is sent when it has returned.
	void (*run)(struct usp_errand *errand, struct usp_report *last);
	enum usp_errand_kind kind;
	int id;
	// The tracer sets the rest.
	struct usp_tracer *tracer;
	struct usp_kit *kit;
	struct usp_stopper stopper;
	atomic_bool is_cancelled;
	pthread_t thread;
};

struct usp_tracer {
	struct usp_stack_settings settings;
	struct usp_tracker *tracker;
	int wake_fd;
	pid_t child;
	int report_fd; // Readable when a report should not wait.
	struct usp_map errands; // By kind and id.
	USP_VECTOR(struct usp_kit *) kits; // Those not in use.
	struct usp_pauses pauses;
	pthread_mutex_t lock; // Guards the reports.
	USP_VECTOR(struct usp_report) reports;
};

// The visit may take over the report's sample, and set it to NULL.
typedef void usp_report_visit(void *context, struct usp_report *report);

// See usp_capturer_create for `wake_fd`, and struct usp_stopper for `child`.
struct usp_error *usp_tracer_init(struct usp_tracer *tracer,
				  const struct usp_stack_settings *settings,
				  struct usp_tracker *tracker, int wake_fd, pid_t child);
// Due after a failure too.
void usp_tracer_deinit(struct usp_tracer *tracer);

// Takes over the errand. False if there are too many, or one of that kind and id.
bool usp_tracer_start(struct usp_tracer *tracer, struct usp_errand *errand);
bool usp_tracer_runs(const struct usp_tracer *tracer, enum usp_errand_kind kind, int id);
// Has the errand end soon.
void usp_tracer_cancel(struct usp_tracer *tracer, enum usp_errand_kind kind, int id);
// Visits the reports that have come. It does not wait.
void usp_tracer_poll(struct usp_tracer *tracer, usp_report_visit *visit, void *context);
// Waits up to `span_ns` for one first.
void usp_tracer_await(struct usp_tracer *tracer, uint64_t span_ns, usp_report_visit *visit,
		      void *context);
// Ends every errand, so that no thread is traced. `visit` may be NULL.
void usp_tracer_let_go(struct usp_tracer *tracer, usp_report_visit *visit, void *context);

// The rest are for an errand's own thread.

void usp_errand_report(struct usp_errand *errand, struct usp_report report, bool is_urgent);
// It ends early if the errand is cancelled.
void usp_errand_sleep(const struct usp_errand *errand, uint64_t until_ns);
// Waits for the seized thread to stop. If it returns USP_STOP_AWAITED, the errand must end.
enum usp_stop_state usp_errand_await(struct usp_errand *errand, uint64_t span_ns,
				     struct usp_stopped_thread *ret);
// Reads the report's stopped thread, lets it go on with `signal`, and then finishes the sample.
void usp_errand_capture(struct usp_errand *errand, struct usp_report *report, int signal);
