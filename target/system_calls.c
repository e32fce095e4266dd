#include "target/system_calls.h"

#include <sys/syscall.h>

// The same on both architectures, and newer than some C libraries.
enum { CALL_IO_URING_ENTER = 426, CALL_EPOLL_PWAIT2 = 441 };

enum usp_call_effect usp_call_effect_of(long number)
{
	switch (number) {
#if defined(__x86_64__)
	case SYS_pause:
	case SYS_poll:
	case SYS_select:
	case SYS_time:
#endif
	case SYS_brk:
	case SYS_clock_getres:
	case SYS_clock_gettime:
	case SYS_clock_nanosleep:
	case SYS_exit:
	case SYS_exit_group:
	case SYS_flock:
	case SYS_futex:
	case SYS_getcpu:
	case SYS_getegid:
	case SYS_geteuid:
	case SYS_getgid:
	case SYS_getpid:
	case SYS_getppid:
	case SYS_getrusage:
	case SYS_gettid:
	case SYS_gettimeofday:
	case SYS_getuid:
	case SYS_lseek:
	case SYS_madvise:
	case SYS_mmap:
	case SYS_mprotect:
	case SYS_mremap:
	case SYS_munmap:
	case SYS_nanosleep:
	case SYS_ppoll:
	case SYS_prctl:
	case SYS_pselect6:
	case SYS_restart_syscall:
	case SYS_rt_sigaction:
	case SYS_rt_sigprocmask:
	case SYS_rt_sigsuspend:
	case SYS_sched_getaffinity:
	case SYS_sched_setaffinity:
	case SYS_sched_yield:
	case SYS_times:
	case SYS_wait4:
	case SYS_waitid:
		return USP_CALL_UNHARMED;
#if defined(__x86_64__)
	case SYS_epoll_wait:
#endif
	case SYS_accept:
	case SYS_accept4:
	case SYS_connect:
	case SYS_epoll_pwait:
	case SYS_io_getevents:
	case SYS_rt_sigtimedwait:
	case SYS_semop:
	case SYS_semtimedop:
	case CALL_EPOLL_PWAIT2:
	case CALL_IO_URING_ENTER:
		return USP_CALL_FAILS;
	case SYS_getrandom:
	case SYS_pread64:
	case SYS_preadv:
	case SYS_preadv2:
	case SYS_read:
	case SYS_readv:
	case SYS_recvfrom:
	case SYS_recvmmsg:
	case SYS_recvmsg:
		return USP_CALL_READS;
	case SYS_pwritev2:
	case SYS_sendfile:
	case SYS_sendmmsg:
	case SYS_sendmsg:
	case SYS_sendto:
	case SYS_splice:
	case SYS_write:
	case SYS_writev:
		return USP_CALL_WRITES;
	default:
		return USP_CALL_UNKNOWN;
	}
}

bool usp_call_reads_cpu_clock(long number)
{
	return number == SYS_clock_gettime || number == SYS_getrusage || number == SYS_times;
}

// The text has the call's number, its arguments if that is not -1, then sp and pc.
bool usp_blocked_call_parse(const char *text, struct usp_blocked_call *ret)
{
	char *next;
	*ret = (struct usp_blocked_call){ .number = strtol(text, &next, 10) };
	for (size_t index = 0; next[0] == ' ' && next[1]; index++) {
		const char *word = next;
		ret->sp = ret->pc;
		ret->pc = strtoull(word, &next, 16);
		if (next == word)
			return false;
		if (!index)
			ret->first_argument = ret->pc;
	}
	return ret->sp && ret->pc;
}
