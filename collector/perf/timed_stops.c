#include "timed_stops.h"

#include "../ptrace/task_files.h"
#include "base/clock.h"
#include "base/hash.h"
#include "consent.h"
#include "events.h"
#include "target/system_calls.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/ptrace.h>

// A stop is itself time in the kernel, which the thread's other timer would show as its own.
#define MIN_GAP_NS (2 * USP_MS)
#define MAX_GAP_NS (100 * USP_MS)
#define MIN_DELAY_NS (100 * USP_US)
#define MAX_FIRST_LAG_NS USP_MS
#define IDLE_NS (100 * USP_MS)
#define NEVER_NS (UINT64_C(1) << 60)

enum {
	// The thread runs for at least this many times as long as it stands.
	GAP_PER_PAUSE = 5,
	// And as the kernel works for the stop.
	GAP_PER_OVERHEAD = 25,
	STOPS_TO_AVERAGE = 16,
	LEAD_DECAY_DIVISOR = 32,
	// So that the timer's second tick cannot pass for its first.
	DELAY_PER_LAG = 3,
	LAG_GROWTH_DIVISOR = 16,
};

// Times are of the thread's CPU time, by the timer's count.
struct timed_stops {
	struct usp_errand errand;
	pid_t pid;
	uint64_t period_ns;
	struct usp_task_files files;
	int timer_fd, signal;
	uint64_t least_delay_ns;
	uint64_t due_ns;
	// The errand wakes this long before a tick. That grows whenever it has come too late.
	uint64_t lead_ns;
	uint64_t pause_ns, overhead_ns; // The recent means.
	uint64_t lag_ns; // A low quantile of the time from a tick to its stop, or 0.
	uint64_t seen_ns, seen_at_ns; // The last count, and the clock when it was first read.
	uint64_t random;
};

static uint64_t draw(struct timed_stops *stops, uint64_t bound)
{
	stops->random = usp_hash_u64(stops->random + 1);
	return stops->random % bound;
}

static uint64_t gap(const struct timed_stops *stops)
{
	return USP_MAX(USP_MAX(stops->period_ns, MIN_GAP_NS),
		       USP_MIN(USP_MAX(GAP_PER_PAUSE * stops->pause_ns,
				       GAP_PER_OVERHEAD * stops->overhead_ns),
			       MAX_GAP_NS));
}

static uint64_t read_count(struct timed_stops *stops)
{
	uint64_t count_ns;
	if (read(stops->timer_fd, &count_ns, sizeof(count_ns)) == sizeof(count_ns) &&
	    count_ns != stops->seen_ns) {
		stops->seen_ns = count_ns;
		stops->seen_at_ns = usp_now_ns();
	}
	return stops->seen_ns;
}

static bool goes_on(const struct timed_stops *stops)
{
	return !stops->errand.is_cancelled && usp_now_ns() < stops->seen_at_ns + IDLE_NS;
}

static void set_delay(const struct timed_stops *stops, uint64_t delay_ns)
{
	ioctl(stops->timer_fd, PERF_EVENT_IOC_PERIOD, &delay_ns);
}

// An ignored signal that came now would end that call with a short count, which cannot be undone.
static bool waits_to_write(struct timed_stops *stops)
{
	char text[USP_TASK_TEXT_SIZE];
	struct usp_blocked_call call;
	return usp_task_files_read(&stops->files, stops->pid, stops->errand.id, USP_TASK_SYSCALL,
				   text) &&
	       usp_blocked_call_parse(text, &call) &&
	       usp_call_effect_of(call.number) == USP_CALL_WRITES;
}

// Returns whether the thread may be traced now. It may have changed its ways since the last stop.
static bool choose_signal(struct timed_stops *stops, struct usp_report *last)
{
	enum usp_stop_refusal refusal;
	const int signal =
		usp_consent_signal(&stops->files, stops->pid, stops->errand.id, &refusal);
	last->refusal = refusal;
	if (!signal || (signal != stops->signal && fcntl(stops->timer_fd, F_SETSIG, signal) != 0))
		return false;
	stops->signal = signal;
	return true;
}

static bool open_timer(struct timed_stops *stops, struct usp_report *last)
{
	const struct f_owner_ex owner = { F_OWNER_TID, stops->errand.id };
	stops->timer_fd = usp_perf_events_open_timer(stops->errand.id, NEVER_NS);
	if (stops->timer_fd < 0) {
		last->refusal = errno == ESRCH ? USP_REFUSAL_NONE : USP_REFUSAL_PTRACE;
		return false;
	}
	// Until it is told of another, the kernel would send SIGIO, which kills.
	return choose_signal(stops, last) && fcntl(stops->timer_fd, F_SETOWN_EX, &owner) == 0 &&
	       fcntl(stops->timer_fd, F_SETFL, O_ASYNC) == 0;
}

static uint64_t least_delay(const struct timed_stops *stops)
{
	return USP_MAX(stops->least_delay_ns, DELAY_PER_LAG * stops->lag_ns);
}

// The ticks are fixed in CPU time beforehand, so it does not matter when the scheduler lets us run.
static bool approach_tick(struct timed_stops *stops)
{
	for (uint64_t count_ns; count_ns = read_count(stops), goes_on(stops);) {
		const uint64_t left_ns = stops->due_ns - USP_MIN(stops->due_ns, count_ns);
		const uint64_t lead_ns = stops->lead_ns + least_delay(stops);
		if (left_ns < least_delay(stops)) {
			stops->lead_ns = USP_MIN(2 * stops->lead_ns, gap(stops));
			stops->due_ns = count_ns + least_delay(stops) + draw(stops, gap(stops));
		} else if (left_ns > lead_ns + stops->lead_ns) {
			usp_errand_sleep(&stops->errand, usp_now_ns() + left_ns - lead_ns);
		} else if (waits_to_write(stops)) {
			usp_errand_sleep(&stops->errand, usp_now_ns() + lead_ns);
		} else {
			stops->lead_ns = USP_MAX(
				stops->lead_ns - stops->lead_ns / LEAD_DECAY_DIVISOR, MIN_DELAY_NS);
			return true;
		}
	}
	return false;
}

static bool await_stop(struct timed_stops *stops, struct usp_stopped_thread *thread,
		       struct usp_report *last)
{
	for (;;) {
		enum usp_stop_state state = usp_stopper_await(&stops->errand.stopper, thread);
		if (state != USP_STOP_AWAITED)
			return state == USP_STOP_MADE;
		read_count(stops);
		if (!goes_on(stops) || waits_to_write(stops) || !choose_signal(stops, last))
			return false;
	}
}

static bool is_our_signal(const struct timed_stops *stops, const struct usp_stopped_thread *thread)
{
	siginfo_t info;
	return (thread->signal == SIGURG || thread->signal == SIGWINCH) &&
	       ptrace(PTRACE_GETSIGINFO, thread->tid, NULL, &info) == 0 &&
	       info.si_code == POLL_IN && info.si_fd == stops->timer_fd;
}

// The timer repeats, and a later tick would favour the code that follows a system call. So only
// the first tick gives a sample.
static void take_tick(struct timed_stops *stops, struct usp_report *report, uint64_t ran_ns,
		      uint64_t delay_ns)
{
	struct usp_errand *errand = &stops->errand;
	const uint64_t late_ns = ran_ns - USP_MIN(ran_ns - 1, delay_ns);
	if (!stops->lag_ns)
		stops->lag_ns = USP_MIN(late_ns, MAX_FIRST_LAG_NS);
	else if (late_ns < stops->lag_ns)
		stops->lag_ns = (stops->lag_ns + late_ns) / 2;
	else
		stops->lag_ns +=
			USP_MIN(late_ns - stops->lag_ns, stops->lag_ns / LAG_GROWTH_DIVISOR + 1);
	const bool is_first = late_ns < delay_ns + stops->lag_ns / 2;
	// That includes the start of the timer, and the way back to its code takes half as long.
	report->overhead_ns = stops->lag_ns * 3 / 2;
	if (is_first) {
		report->thread.was_waiting = false;
		usp_errand_capture(errand, report, 0);
	} else {
		report->pause_ns = 1 + usp_stopper_release(&errand->stopper, 0);
	}
}

// Returns whether to go on.
static bool stop_at_tick(struct timed_stops *stops, struct usp_report *last)
{
	struct usp_errand *errand = &stops->errand;
	struct usp_report report = { 0 };
	if (!choose_signal(stops, last))
		return false;
	int code = usp_stopper_seize(&errand->stopper, stops->pid, errand->id);
	if (code) {
		last->refusal = code == ESRCH ? USP_REFUSAL_NONE : USP_REFUSAL_PTRACE;
		return false;
	}
	const uint64_t armed_ns = read_count(stops);
	const uint64_t delay_ns =
		USP_MAX(stops->due_ns - USP_MIN(stops->due_ns, armed_ns), least_delay(stops));
	set_delay(stops, delay_ns);
	if (!await_stop(stops, &report.thread, last))
		return false;
	set_delay(stops, NEVER_NS);
	const uint64_t count_ns = read_count(stops);
	const int signal = report.thread.signal;
	if (is_our_signal(stops, &report.thread)) {
		// Only on x86_64 do the registers prove it.
		if (report.thread.was_waiting && usp_arch_host()->link_reg == USP_REG_COUNT)
			last->refusal = USP_REFUSAL_LATE_SIGNAL;
		take_tick(stops, &report, USP_MAX(count_ns - armed_ns, 1), delay_ns);
		stops->due_ns = count_ns + gap(stops) / 2 + draw(stops, gap(stops));
	} else {
		report.pause_ns = 1 + usp_stopper_release(&errand->stopper, signal);
		if (signal && usp_consent_ignores(&stops->files, stops->pid, errand->id, signal))
			last->refusal = USP_REFUSAL_IGNORED_SIGNALS;
	}
	stops->pause_ns += report.pause_ns / STOPS_TO_AVERAGE - stops->pause_ns / STOPS_TO_AVERAGE;
	stops->overhead_ns +=
		report.overhead_ns / STOPS_TO_AVERAGE - stops->overhead_ns / STOPS_TO_AVERAGE;
	usp_errand_report(errand, report,
			  report.sample && report.sample->walk.stop == USP_STOP_DEFERRED);
	return !last->refusal && !errand->stopper.tid && report.thread.tid == errand->id;
}

static void run(struct usp_errand *errand, struct usp_report *last)
{
	struct timed_stops *stops = USP_CONTAINER_OF(errand, struct timed_stops, errand);
	usp_task_files_init(&stops->files, 1);
	stops->least_delay_ns = USP_MAX(usp_perf_events_shortest_period_ns(), MIN_DELAY_NS);
	stops->lead_ns = 2 * MIN_DELAY_NS;
	stops->seen_at_ns = stops->random = usp_now_ns();
	stops->due_ns = 2 * stops->least_delay_ns + draw(stops, MIN_GAP_NS);
	if (open_timer(stops, last))
		while (approach_tick(stops) && stop_at_tick(stops, last))
			continue;
	usp_closep(&stops->timer_fd);
	usp_task_files_deinit(&stops->files);
}

bool usp_timed_stops_start(struct usp_tracer *tracer, pid_t pid, pid_t tid, uint64_t period_ns)
{
	struct timed_stops *stops = usp_zalloc(1, sizeof(*stops));
	stops->errand =
		(struct usp_errand){ .run = run, .kind = USP_ERRAND_TIMED_STOPS, .id = tid };
	stops->pid = pid;
	stops->period_ns = period_ns;
	return usp_tracer_start(tracer, &stops->errand);
}
