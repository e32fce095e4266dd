// deny refuse|kill CALL,CALL... COMMAND...: runs a command under a seccomp filter.
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define CALL(name) \
	{ \
#name, SYS_##name \
	}

static const struct {
	const char *name;
	unsigned number;
} calls[] = {
	CALL(bpf),	  CALL(io_uring_setup),	   CALL(perf_event_open),
	CALL(ptrace),	  CALL(process_vm_readv),  CALL(sched_setattr),
	CALL(pidfd_open), CALL(sched_setaffinity), CALL(get_robust_list),
};

enum { CALL_COUNT = sizeof(calls) / sizeof(calls[0]) };

int main(int argc, char **argv)
{
	if (argc < 4)
		return 2;
	unsigned action =
		strcmp(argv[1], "kill") == 0 ? SECCOMP_RET_KILL_PROCESS : SECCOMP_RET_ERRNO | EPERM;
	struct sock_filter code[2 * CALL_COUNT + 2] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
	};
	unsigned short size = 1;
	for (int i = 0; i < CALL_COUNT; i++) {
		if (!strstr(argv[2], calls[i].name))
			continue;
		code[size++] =
			(struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ, calls[i].number, 0, 1);
		code[size++] = (struct sock_filter)BPF_STMT(BPF_RET, action);
	}
	code[size++] = (struct sock_filter)BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW);
	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
	    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){ size, code }) == 0)
		execvp(argv[3], argv + 3);
	perror("deny");
	return 1;
}
