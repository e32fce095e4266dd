#include "hold_trial.h"

#include "base/clock.h"
#include "collector/session.h"
#include "perf/hold.h"

#include <errno.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

// Shorter than a time slice, and out of step with the period.
#define WORK_NS (1300 * USP_US)
#define PATIENCE_NS (2 * USP_SECOND)

enum { NAP_US = 300, LOOK_US = 20000, HOLDS_WANTED = 200 };

static _Noreturn void work_and_nap(pid_t parent)
{
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	while (getppid() == parent) {
		for (const uint64_t end_ns = usp_now_ns() + WORK_NS; usp_now_ns() < end_ns;)
			continue;
		usleep(NAP_US);
	}
	_exit(0);
}

static struct usp_error *count_holds(pid_t pid, struct usp_hold_trial *ret)
{
	const struct usp_session_options options = {
		.target = USP_TARGET_PROCESS,
		.pid = pid,
		.event = usp_events,
		.rate_hz = USP_COMMAND_RATE_HZ,
		.hold = USP_HOLD_PREEMPT,
		.profile.stacks.max_depth = USP_DEFAULT_MAX_DEPTH,
	};
	struct usp_session *session;
	struct usp_error *error = usp_session_create(&options, &session);
	if (error)
		return error;
	const uint64_t deadline_ns = usp_now_ns() + PATIENCE_NS;
	struct usp_hold_counts holds;
	do {
		usleep(LOOK_US);
		holds = usp_session_status(session).holds;
	} while (holds.tried < HOLDS_WANTED && usp_now_ns() < deadline_ns);
	usp_session_destroy(session);
	// Only a thread that has asked for the short slice can tell whether it is granted.
	usp_ask_to_preempt();
	*ret = (struct usp_hold_trial){ holds.tried, holds.failed,
					usp_hindrance_find(pid, pid, true) };
	return NULL;
}

struct usp_error *usp_hold_try(struct usp_hold_trial *ret)
{
	const pid_t parent = getpid(), child = fork();
	if (child < 0)
		return usp_error_os(errno, "cannot start a process to hold");
	if (child == 0)
		work_and_nap(parent);
	struct usp_error *error = count_holds(child, ret);
	kill(child, SIGKILL);
	waitpid(child, NULL, 0);
	return error;
}
