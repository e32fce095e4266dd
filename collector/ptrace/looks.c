#include "looks.h"

#include "../perf/hold.h"
#include "base/clock.h"
#include "base/hash.h"
#include "prompt_interrupt.h"
#include "target/system_calls.h"
#include "task_files.h"

#include <sched.h>
#include <sys/syscall.h>

#define IDLE_NS (500 * USP_MS)
#define MAX_GAP_NS (100 * USP_MS)
// A thread that left the CPU longer before we got it was not the one that we took it from.
#define JUST_NOW_NS (20 * USP_US)
#define STOP_PATIENCE_NS (500 * USP_MS)
#define FAILURE_WEIGHT (1.0F / 32)
#define MAX_LATENESS_TO_CHOOSE 0.3F
#define FAILURES_TO_LEAVE 0.25F

enum {
	// The target runs for at least this many times as long as the looks take.
	GAP_PER_COST = 6,
	COSTS_TO_AVERAGE = 16,
	MAX_TRIES = 4,
	OPEN_TASKS = 16,
	MAX_KNOWN_THREADS = 1024,
};

// What the last look at a thread saw.
struct known {
	uint64_t naps, preemptions;
	uint64_t faults;
	struct usp_stack_bounds stack;
};

struct looks {
	struct usp_errand errand;
	struct usp_watchlist *list;
	enum usp_hold_mode hold;
	uint64_t period_ns, cost_ns, random;
	pid_t own_tid;
	bool is_remote; // It runs on other CPUs, and can only stop threads.
	float failures, lateness; // Shares of the recent looks.
	struct usp_promptness promptness;
	struct usp_look_timing timing;
	struct usp_task_files files, own_files;
	struct usp_watched_threads threads;
	struct usp_map known;
};

// The thread that a look has found.
struct sight {
	const struct usp_watched *thread;
	struct known *known;
	struct usp_proc_stat stat;
	uint64_t runs, naps, preemptions, code_kib;
};

// When the scheduler last began or ended a stretch of the thread's running, or 0 if it won't say.
static uint64_t last_switch_ns(struct usp_task_files *files, pid_t pid, pid_t tid)
{
	char text[USP_TASK_TEXT_SIZE], *next;
	if (!usp_task_files_read(files, pid, tid, USP_TASK_SCHED, text) ||
	    !(next = strstr(text, "\nse.exec_start ")) || !(next = strchr(next, ':')))
		return 0;
	const uint64_t whole_ms = strtoull(next + 1, &next, 10);
	return *next == '.' ? whole_ms * USP_MS + strtoull(next + 1, NULL, 10) : 0;
}

static void forget_threads(struct looks *looks)
{
	usp_map_each (entry, &looks->known)
		free(entry->pointer);
	usp_map_deinit(&looks->known);
}

static struct known *known_of(struct looks *looks, pid_t tid)
{
	if (looks->known.count == MAX_KNOWN_THREADS)
		forget_threads(looks);
	struct usp_map_entry *entry = usp_map_put(&looks->known, tid);
	if (!entry->pointer)
		entry->pointer = usp_zalloc(1, sizeof(struct known));
	return entry->pointer;
}

static uint64_t count_runs(struct looks *looks, const struct usp_watched *thread)
{
	struct usp_proc_times times;
	return usp_task_files_times(&looks->files, thread->pid, thread->tid, &times) ? times.runs
										     : 0;
}

static bool is_here(struct looks *looks, struct sight *sight)
{
	return usp_task_files_stat(&looks->files, sight->thread->pid, sight->thread->tid,
				   &sight->stat) &&
	       sight->stat.cpu == looks->errand.id && !usp_proc_is_dead(&sight->stat);
}

// A thread that has been woken is runnable too, but it has used no CPU time where it stands.
static bool was_running(struct looks *looks, uint64_t arrival_ns, struct sight *sight)
{
	const struct usp_watched *thread = sight->thread;
	char status[USP_TASK_TEXT_SIZE];
	if (!is_here(looks, sight) ||
	    (arrival_ns &&
	     last_switch_ns(&looks->files, thread->pid, thread->tid) + JUST_NOW_NS < arrival_ns))
		return false;
	// It may have gone to another CPU before its runs were counted.
	sight->runs = count_runs(looks, thread);
	if (!usp_task_files_read(&looks->files, thread->pid, thread->tid, USP_TASK_STATUS,
				 status) ||
	    !is_here(looks, sight))
		return false;
	usp_task_text_number(status, "\nvoluntary_ctxt_switches:", 10, &sight->naps);
	usp_task_text_number(status, "\nnonvoluntary_ctxt_switches:", 10, &sight->preemptions);
	sight->naps -= looks->list->stop_counts[thread->tid % USP_STOP_COUNT_SLOTS];
	sight->code_kib = usp_watched_code_kib(status);
	sight->known = known_of(looks, thread->tid);
	return arrival_ns ||
	       (sight->stat.state == 'R' &&
		(looks->is_remote || sight->preemptions != sight->known->preemptions));
}

static bool find_thread(struct looks *looks, struct sight *ret)
{
	const uint64_t arrival_ns =
		looks->is_remote ? 0 : last_switch_ns(&looks->own_files, getpid(), looks->own_tid);
	const size_t count = looks->threads.count, first = count ? looks->random % count : 0;
	// Those that were here before are the likeliest.
	for (size_t i = 0; i < 2 * count; i++) {
		ret->thread = &looks->threads.items[(first + i) % count];
		if ((ret->thread->cpu == looks->errand.id) == (i < count) &&
		    was_running(looks, arrival_ns, ret))
			return true;
	}
	return false;
}

// A thread gets no further down its stack without a page fault.
static struct usp_stack_bounds stack_in_use(const struct sight *sight)
{
	struct known *known = sight->known;
	if (known->faults != sight->stat.faults || known->stack.high != sight->thread->stack.high)
		known->stack = usp_watched_stack_in_use(sight->thread);
	known->faults = sight->stat.faults;
	return known->stack;
}

static bool may_stop(const struct looks *looks, const struct sight *sight, enum usp_risk risk)
{
	if (looks->hold == USP_HOLD_PTRACE)
		return risk != USP_RISK_CALL || !sight->thread->calls_are_live;
	return looks->hold == USP_HOLD_AUTO && sight->code_kib == sight->thread->code_kib &&
	       risk <= (sight->thread->is_calm ? USP_RISK_POINTER : USP_RISK_NONE);
}

struct hold {
	struct looks *looks;
	const struct sight *sight;
};

static bool has_not_run(void *context)
{
	const struct hold *hold = context;
	return count_runs(hold->looks, hold->sight->thread) == hold->sight->runs;
}

enum outcome { STOPPED, NOT_STOPPED, STILL_SEIZED };

static enum outcome stop(struct looks *looks, const struct sight *sight, struct usp_report *report)
{
	struct usp_errand *errand = &looks->errand;
	const struct usp_watched *thread = sight->thread;
	struct hold hold = { looks, sight };
	if (!looks->is_remote && !has_not_run(&hold))
		return NOT_STOPPED;
	if ((report->refusal = usp_stopper_seize(&errand->stopper, thread->pid, thread->tid)))
		return NOT_STOPPED;
	if (looks->is_remote)
		usp_stopper_interrupt(&errand->stopper);
	else if (!usp_interrupt_after(thread->tid, has_not_run, &hold, &looks->timing))
		return STILL_SEIZED;
	if (usp_errand_await(errand, STOP_PATIENCE_NS, &report->thread) != USP_STOP_MADE)
		return errand->stopper.tid ? STILL_SEIZED : NOT_STOPPED;
	const bool had_cpu = looks->is_remote && count_runs(looks, thread) == sight->runs;
	usp_errand_capture(errand, report, report->thread.signal);
	looks->list->stop_counts[thread->tid % USP_STOP_COUNT_SLOTS]++;
	const struct usp_stopped_thread *stopped = &report->thread;
	if (stopped->in_system_call &&
	    usp_call_effect_of(stopped->call_number) != USP_CALL_UNHARMED && report->sample &&
	    report->sample->walk.count > 1)
		usp_fragile_sites_add(&looks->list->sites, report->sample->walk.frames[1].pc);
	// Seen from afar, a sleeper that waits for a CPU stops as it leaves its sleep.
	if (looks->is_remote && (stopped->was_waiting || (stopped->in_system_call && !had_cpu))) {
		usp_sample_destroy(report->sample);
		report->sample = NULL;
	} else if (report->sample) {
		report->sample->in_kernel = stopped->in_system_call;
	}
	return errand->stopper.tid ? STILL_SEIZED : STOPPED;
}

// Fills the report. Returns false if the errand must end, to let the thread go.
static bool sample(struct looks *looks, const struct sight *sight, bool is_held,
		   struct usp_report *report)
{
	struct usp_capturer *capturer = looks->errand.kit->capturer;
	struct usp_sample draft = { .time_ns = usp_now_ns(),
				    .pid = sight->thread->pid,
				    .tid = sight->thread->tid,
				    .was_searched = true };
	enum outcome outcome = NOT_STOPPED;
	is_held &= sight->stat.stack_addr == sight->thread->exec_stack_addr;
	if (is_held && !looks->is_remote)
		usp_capture_search(capturer, &draft, stack_in_use(sight), &looks->list->sites);
	if (is_held && may_stop(looks, sight, draft.search.risk))
		outcome = stop(looks, sight, report);
	if (report->pause_ns)
		return outcome == STOPPED;
	if (is_held && !looks->is_remote && outcome == NOT_STOPPED) {
		usp_capture_searched(capturer, &draft);
		draft.held = count_runs(looks, sight->thread) == sight->runs;
	}
	if (!draft.held)
		draft.walk.count = 0;
	report->sample = usp_sample_create(&draft);
	return outcome != STILL_SEIZED;
}

// Where the scheduler lets no look be on time, --hold=ptrace does better from another CPU.
static void leave_cpu(struct looks *looks)
{
	cpu_set_t others;
	if (sched_getaffinity(getpid(), sizeof(others), &others) != 0)
		return;
	CPU_CLR(looks->errand.id, &others);
	looks->is_remote = sched_setaffinity(0, sizeof(others), &others) == 0;
}

// We lost the CPU in the middle, and now hold the thread at another moment. That is as good as any,
// unless it has napped or has just read a CPU clock.
static bool holds_again(struct looks *looks, struct sight *sight)
{
	const uint64_t naps = sight->naps, runs = sight->runs;
	return was_running(looks, 0, sight) && sight->naps == naps && sight->runs != runs;
}

// By more than a wake-up takes.
static bool is_late(const struct looks *looks, uint64_t late_ns)
{
	return late_ns > 2 * looks->promptness.usual_ns;
}

// A system call may keep a look waiting, and is then owed that time. Otherwise a late look comes at
// the scheduler's tick, with which a program may be in step, or at a call that reads a CPU clock.
static bool is_schedulers_choice(const struct looks *looks, const struct usp_report *report,
				 bool is_prompt, bool is_delayed)
{
	if (report->pause_ns && usp_call_reads_cpu_clock(report->thread.call_number))
		return is_delayed;
	const bool may_be_in_call = report->pause_ns ? report->thread.in_system_call
						     : report->sample->search.shows_system_call;
	// Where most are late, there are no better ones.
	return !is_prompt && !may_be_in_call && looks->lateness < MAX_LATENESS_TO_CHOOSE;
}

// The thread blocked as we woke, so it was on its way into that wait.
static void read_wait(struct looks *looks, const struct sight *sight, uint64_t weight_ns)
{
	const struct usp_watched *thread = sight->thread;
	char text[USP_TASK_TEXT_SIZE];
	struct usp_blocked_call call;
	if (sight->stat.stack_addr != thread->exec_stack_addr ||
	    !usp_task_files_read(&looks->files, thread->pid, thread->tid, USP_TASK_SYSCALL, text) ||
	    !usp_blocked_call_parse(text, &call))
		return;
	struct usp_sample draft = {
		.time_ns = usp_now_ns(),
		.pid = thread->pid,
		.tid = thread->tid,
		.weight = weight_ns,
		.held = true,
		.in_kernel = true,
		.arch = usp_arch_host(),
		.regs.pc = call.pc,
	};
	usp_regs_set(&draft.regs, draft.arch->sp_reg, call.sp);
	usp_capture_stopped(looks->errand.kit->capturer, &draft);
	if (draft.capture_plan && count_runs(looks, thread) == sight->runs)
		usp_errand_report(&looks->errand,
				  (struct usp_report){ .sample = usp_sample_create(&draft) },
				  false);
}

// Returns whether to go on.
static bool look(struct looks *looks, struct sight *sight, uint64_t gap_ns, uint64_t late_ns)
{
	const bool is_prompt =
		looks->is_remote || usp_promptness_judge(&looks->promptness, late_ns);
	if (sight->stat.state != 'R' && !is_late(looks, late_ns)) {
		read_wait(looks, sight, gap_ns + late_ns);
		return true;
	}
	// A late look comes when the scheduler likes, which in a thread that naps is not just
	// anywhere.
	const bool is_fair =
		sight->stat.state == 'R' && (is_prompt || sight->naps == sight->known->naps);
	sight->known->naps = sight->naps;
	sight->known->preemptions = sight->preemptions;
	struct usp_report report = { 0 };
	// A sandbox that counts no preemptions may have no CPUs to hold a thread by.
	const bool is_held = is_fair && (sight->preemptions || looks->is_remote);
	bool goes_on = sample(looks, sight, is_held, &report), is_delayed = is_late(looks, late_ns);
	for (int try = 1; try < MAX_TRIES && goes_on && is_held && report.sample &&
			  !report.sample->held && holds_again(looks, sight);
	     try++) {
		usp_sample_destroy(report.sample);
		report.sample = NULL;
		is_delayed = true;
		goes_on = sample(looks, sight, true, &report);
	}
	if (report.sample)
		report.sample->weight = gap_ns + late_ns;
	const bool failed = report.sample && !report.sample->held;
	looks->lateness += FAILURE_WEIGHT * ((float)!is_prompt - looks->lateness);
	// Another CPU has taken the thread, whatever it was doing. So the other looks are a fair
	// choice.
	const bool was_taken = failed && is_held && !report.refusal;
	if (was_taken || (report.sample && !failed &&
			  is_schedulers_choice(looks, &report, is_prompt, is_delayed))) {
		usp_sample_destroy(report.sample);
		report.sample = NULL;
	}
	looks->failures += FAILURE_WEIGHT * ((float)failed - looks->failures);
	if (looks->hold == USP_HOLD_PTRACE && looks->failures > FAILURES_TO_LEAVE)
		leave_cpu(looks);
	usp_errand_report(&looks->errand, report, false);
	return goes_on;
}

static bool has_guests(const struct looks *looks)
{
	usp_vector_each (thread, &looks->threads)
		if (thread->cpu == looks->errand.id)
			return true;
	return false;
}

static void look_on(struct looks *looks)
{
	for (uint64_t end_ns = usp_now_ns(), busy_ns = end_ns; end_ns < busy_ns + IDLE_NS;) {
		const uint64_t gap_ns = USP_MAX(looks->period_ns,
						USP_MIN(GAP_PER_COST * looks->cost_ns, MAX_GAP_NS));
		// A program that keeps step with the period would always be seen in one place.
		looks->random = usp_hash_u64(looks->random + end_ns);
		const uint64_t due_ns = end_ns + gap_ns / 2 + looks->random % gap_ns;
		usp_errand_sleep(&looks->errand, due_ns);
		const uint64_t start_ns = usp_now_ns();
		if (looks->errand.is_cancelled)
			return;
		struct sight sight;
		usp_watchlist_copy(looks->list, &looks->threads);
		if (find_thread(looks, &sight) && !look(looks, &sight, gap_ns, start_ns - due_ns))
			return;
		end_ns = usp_now_ns();
		// One look that had to wait for a rule or a CPU says little of the next.
		looks->cost_ns += USP_MIN(end_ns - start_ns, gap_ns) / COSTS_TO_AVERAGE -
				  looks->cost_ns / COSTS_TO_AVERAGE;
		if (has_guests(looks))
			busy_ns = end_ns;
	}
}

static void run(struct usp_errand *errand, struct usp_report *last)
{
	struct looks *looks = USP_CONTAINER_OF(errand, struct looks, errand);
	looks->own_tid = (pid_t)syscall(SYS_gettid);
	looks->is_remote = usp_hold_take_cpu(errand->id, false) == USP_GRIP_NONE;
	if (looks->is_remote && looks->hold != USP_HOLD_PTRACE) {
		last->refusal = true;
		return;
	}
	usp_promptness_init(&looks->promptness, 0);
	usp_task_files_init(&looks->files, OPEN_TASKS);
	usp_task_files_init(&looks->own_files, 1);
	look_on(looks);
	usp_task_files_deinit(&looks->files);
	usp_task_files_deinit(&looks->own_files);
	forget_threads(looks);
	free(looks->threads.items);
}

bool usp_looks_start(struct usp_tracer *tracer, struct usp_watchlist *list, int cpu,
		     enum usp_hold_mode hold, uint64_t period_ns)
{
	struct looks *looks = usp_zalloc(1, sizeof(*looks));
	looks->errand = (struct usp_errand){ .run = run, .kind = USP_ERRAND_LOOKS, .id = cpu };
	looks->list = list;
	looks->hold = hold;
	looks->period_ns = period_ns;
	return usp_tracer_start(tracer, &looks->errand);
}
