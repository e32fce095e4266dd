#include "launch.h"

#include "base/feature.h"
#include "target/proc.h"

#include <errno.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

enum { STATUS_CANNOT_RUN = 126, STATUS_NOT_FOUND = 127, STATUS_SIGNAL_BASE = 128 };

static _Noreturn void run_child(int link_fd, char **argv)
{
	char go;
	if (read(link_fd, &go, 1) != 1)
		_exit(STATUS_CANNOT_RUN);
	execvp(argv[0], argv);
	int code = errno;
	send(link_fd, &code, sizeof(code), MSG_NOSIGNAL);
	_exit(code == ENOENT ? STATUS_NOT_FOUND : STATUS_CANNOT_RUN);
}

struct usp_error *usp_launch_init(struct usp_launch *launch, char **argv)
{
	int link[2];
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, link) != 0)
		return usp_error_os(errno, "cannot start %s", argv[0]);
	*launch = (struct usp_launch){ .pid = fork(), .link_fd = link[0], .exit_fd = -1 };
	if (launch->pid == 0) {
		close(link[0]);
		run_child(link[1], argv);
	}
	int code = errno;
	close(link[1]);
	if (launch->pid < 0) {
		close(link[0]);
		launch->pid = 0;
		return usp_error_os(code, "cannot start %s", argv[0]);
	}
	long yama_scope;
	if (usp_proc_number("/proc/sys/kernel/yama/ptrace_scope", &yama_scope) && yama_scope == 1)
		prctl(PR_SET_CHILD_SUBREAPER, 1);
#ifdef SYS_pidfd_open
	if (!usp_feature_disabled("pidfd"))
		launch->exit_fd = (int)syscall(SYS_pidfd_open, launch->pid, 0);
#endif
	return NULL;
}

void usp_launch_deinit(struct usp_launch *launch)
{
	if (!launch->pid)
		return;
	usp_closep(&launch->exit_fd);
	if (launch->link_fd < 0)
		return;
	close(launch->link_fd);
	usp_launch_status(launch);
}

int usp_launch_release(struct usp_launch *launch)
{
	USP_CLEANUP(usp_closep) int link_fd = launch->link_fd;
	int code = 0;
	launch->link_fd = -1;
	send(link_fd, "", 1, MSG_NOSIGNAL);
	// A successful exec closes the other end.
	while (read(link_fd, &code, sizeof(code)) < 0 && errno == EINTR)
		continue;
	return code;
}

bool usp_launch_ended(const struct usp_launch *launch)
{
	siginfo_t info = { 0 };
	if (waitid(P_PID, launch->pid, &info, WEXITED | WNOHANG | WNOWAIT) != 0)
		return errno == ECHILD;
	return usp_wait_saw_end(&info);
}

void usp_launch_reap_orphans(const struct usp_launch *launch)
{
	const int flags = WEXITED | WNOHANG | __WNOTHREAD;
	for (siginfo_t info = { 0 }; waitid(P_ALL, 0, &info, flags | WNOWAIT) == 0 &&
				     usp_wait_saw_end(&info) && info.si_pid != launch->pid;
	     info.si_pid = 0)
		waitid(P_PID, info.si_pid, &info, flags);
}

int usp_launch_status(struct usp_launch *launch)
{
	int status;
	while (waitpid(launch->pid, &status, 0) < 0)
		if (errno != EINTR)
			return STATUS_CANNOT_RUN;
	return WIFSIGNALED(status) ? STATUS_SIGNAL_BASE + WTERMSIG(status) : WEXITSTATUS(status);
}
