#include "seccomp.h"

#include "base/feature.h"
#include "collector/host.h"
#include "target/proc.h"

#include <errno.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

// The same on both architectures, and newer than some C libraries.
enum { CALL_IO_URING_SETUP = 425, CALL_PIDFD_OPEN = 434, CALL_OPENAT2 = 437 };

enum verdict { REACHES_KERNEL, REFUSED, FATAL };

static const struct call {
	const char *feature;
	long number;
} calls[] = {
	{ "perf_event_open", SYS_perf_event_open },
	{ "io_uring", CALL_IO_URING_SETUP },
	{ "ptrace", SYS_ptrace },
	{ "process_vm_readv", SYS_process_vm_readv },
	{ "realtime", SYS_sched_setattr },
	{ "slice_hint", SYS_sched_setattr },
	{ "pidfd", CALL_PIDFD_OPEN },
	{ "openat2", CALL_OPENAT2 },
	{ "robust_list", SYS_get_robust_list },
	{ "zerocopy", SYS_socket },
	{ "setresuid", SYS_setresuid },
};

static bool is_filtered(void)
{
	long mode;
	return usp_proc_status(getpid(), "Seccomp", &mode) && mode;
}

// The kernel finds fault with these arguments before it asks about permission, and does nothing.
static enum verdict try_call(const struct call *call)
{
	pid_t child = fork();
	if (child == 0) {
		prctl(PR_SET_DUMPABLE, 0); // No core file.
		long result = syscall(call->number, -1L, -1L, -1L, -1L, -1L, -1L);
		_exit(result < 0 && (errno == EPERM || errno == EACCES || errno == ENOSYS));
	}
	int status;
	if (child < 0 || waitpid(child, &status, 0) != child)
		return REACHES_KERNEL;
	return WIFSIGNALED(status) ? FATAL : WEXITSTATUS(status) ? REFUSED : REACHES_KERNEL;
}

void usp_host_avoid_fatal_calls(void)
{
	if (!is_filtered())
		return;
	// An ignored SIGCHLD would discard the child's status. A command inherits it all the same.
	struct sigaction old, plain = { .sa_handler = SIG_DFL };
	sigaction(SIGCHLD, &plain, &old);
	for (size_t i = 0; i < USP_COUNT(calls); i++)
		if (try_call(&calls[i]) == FATAL)
			usp_feature_disable(calls[i].feature);
	sigaction(SIGCHLD, &old, NULL);
}

bool usp_seccomp_denies(const char *feature)
{
	for (size_t i = 0; i < USP_COUNT(calls); i++)
		if (strcmp(calls[i].feature, feature) == 0)
			return is_filtered() && try_call(&calls[i]) != REACHES_KERNEL;
	return false;
}
