#include "interrupt.h"

#include "base/clock.h"
#include "prompt_interrupt.h"
#include "task_files.h"

#include <sys/stat.h>
#include <sys/syscall.h>

// A thread in an uninterruptible sleep does not stop, and one that waits for a CPU does so late.
#define PATIENCE_NS (500 * USP_MS)
// For a thread that has been let go to be back in its wait.
#define RETURN_NS (200 * USP_US)

// Each finds the rules that the one before lacked.
enum { MAX_TRIES_IN_WAIT = 4 };

struct interrupt {
	struct usp_errand errand;
	pid_t pid;
	bool is_in_wait;
	struct usp_blocked_call wait;
	struct usp_task_files files;
};

bool usp_wait_survives_stop(pid_t pid, pid_t tid, const struct usp_blocked_call *call)
{
	struct usp_proc_stat thread;
	if (call->number < 0 || usp_call_effect_of(call->number) == USP_CALL_UNHARMED ||
	    (usp_proc_stat(pid, tid, &thread) && thread.state == 'T'))
		return true;
	// A read that waits on a pipe has moved nothing, and has no timeout.
	USP_CLEANUP(usp_freep)
	char *path = usp_format("/proc/%d/task/%d/fd/%u", pid, tid, (unsigned)call->first_argument);
	struct stat file;
	return (call->number == SYS_read || call->number == SYS_readv) && stat(path, &file) == 0 &&
	       S_ISFIFO(file.st_mode);
}

static bool is_still_in_wait(void *context)
{
	struct interrupt *interrupt = context;
	char text[USP_TASK_TEXT_SIZE];
	struct usp_blocked_call call;
	if (!usp_task_files_read(&interrupt->files, interrupt->pid, interrupt->errand.id,
				 USP_TASK_SYSCALL, text) ||
	    !usp_blocked_call_parse(text, &call) || call.sp != interrupt->wait.sp)
		return false;
	return call.number == SYS_restart_syscall ||
	       (call.number == interrupt->wait.number &&
		call.first_argument == interrupt->wait.first_argument);
}

// Returns whether the thread was stopped.
static bool stop_once(struct interrupt *interrupt, struct usp_report *report)
{
	struct usp_errand *errand = &interrupt->errand;
	struct usp_task_files *files = &interrupt->files;
	struct usp_proc_times times;
	if (interrupt->is_in_wait && !is_still_in_wait(interrupt))
		return false;
	// So that the file is open before the thread stands.
	usp_task_files_times(files, interrupt->pid, errand->id, &times);
	report->refusal = usp_stopper_seize(&errand->stopper, interrupt->pid, errand->id);
	if (report->refusal)
		return false;
	if (!interrupt->is_in_wait)
		usp_stopper_interrupt(&errand->stopper);
	else if (!usp_interrupt_after(errand->id, is_still_in_wait, interrupt,
				      &(struct usp_look_timing){ 0 }))
		return false;
	if (usp_errand_await(errand, PATIENCE_NS, &report->thread) != USP_STOP_MADE)
		return false;
	if (usp_task_files_times(files, interrupt->pid, errand->id, &times))
		report->runs = times.runs;
	usp_sample_destroy(report->sample);
	report->sample = NULL;
	usp_errand_capture(errand, report, report->thread.signal);
	return true;
}

static void run(struct usp_errand *errand, struct usp_report *last)
{
	struct interrupt *interrupt = USP_CONTAINER_OF(errand, struct interrupt, errand);
	usp_task_files_init(&interrupt->files, 1);
	for (int try = 1; stop_once(interrupt, last); try++) {
		if (!interrupt->is_in_wait || try == MAX_TRIES_IN_WAIT || !last->sample ||
		    last->sample->walk.stop != USP_STOP_DEFERRED)
			break;
		usp_errand_sleep(errand, usp_now_ns() + RETURN_NS);
	}
	usp_task_files_deinit(&interrupt->files);
}

bool usp_interrupt_start(struct usp_tracer *tracer, pid_t pid, pid_t tid,
			 const struct usp_blocked_call *wait)
{
	struct interrupt *interrupt = usp_alloc(sizeof(*interrupt));
	*interrupt = (struct interrupt){
		.errand = { .run = run, .kind = USP_ERRAND_STOP, .id = tid },
		.pid = pid,
		.is_in_wait = wait,
		.wait = wait ? *wait : (struct usp_blocked_call){ 0 },
	};
	return usp_tracer_start(tracer, &interrupt->errand);
}
