#include "stop.h"

#include "base/clock.h"
#include "base/feature.h"
#include "target/system_calls.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>

// waitid has no timeout.
#define NUDGE_PERIOD_NS (4 * USP_MS)

// Older C libraries have the field without a name.
#ifndef sigev_notify_thread_id
#define sigev_notify_thread_id _sigev_un._tid
#endif

static void do_nothing(USP_UNUSED int signal)
{
}

void usp_stoppers_prepare(void)
{
	sigaction(USP_NUDGE_SIGNAL, &(struct sigaction){ .sa_handler = do_nothing }, NULL);
}

void usp_stopper_init(struct usp_stopper *stopper, pid_t child)
{
	*stopper = (struct usp_stopper){
		.child = child,
		.schedstat_fd = open("/proc/thread-self/schedstat", O_RDONLY | O_CLOEXEC),
	};
	sigset_t signals;
	sigemptyset(&signals);
	sigaddset(&signals, USP_NUDGE_SIGNAL);
	pthread_sigmask(SIG_UNBLOCK, &signals, NULL);
	struct sigevent event = { .sigev_notify = SIGEV_THREAD_ID,
				  .sigev_signo = USP_NUDGE_SIGNAL };
	event.sigev_notify_thread_id = (pid_t)syscall(SYS_gettid);
	stopper->has_timer = timer_create(CLOCK_MONOTONIC, &event, &stopper->timer) == 0;
}

void usp_stopper_deinit(struct usp_stopper *stopper)
{
	if (stopper->has_timer)
		timer_delete(stopper->timer);
	usp_closep(&stopper->schedstat_fd);
}

static int seize(pid_t tid)
{
	if (usp_feature_disabled("ptrace"))
		return EPERM;
	return ptrace(PTRACE_SEIZE, tid, NULL, NULL) == 0 ? 0 : errno;
}

struct probe {
	pid_t pid, prober;
	int code;
};

static void *try_to_seize(void *argument)
{
	struct probe *probe = argument;
	USP_CLEANUP(usp_ids_deinit) struct usp_ids tids = { 0 };
	probe->prober = (pid_t)syscall(SYS_gettid);
	usp_proc_threads(probe->pid, &tids);
	for (size_t i = 0; probe->code && i < tids.count; i++)
		probe->code = seize(tids.items[i]);
	return NULL;
}

int usp_stopper_probe(pid_t pid)
{
	struct probe probe = { .pid = pid, .code = ESRCH };
	struct usp_proc_stat stat;
	pthread_t thread;
	int code = pthread_create(&thread, NULL, try_to_seize, &probe);
	if (code)
		return code;
	pthread_join(thread, NULL);
	// The join returns a moment before the kernel lets go.
	while (usp_proc_stat(getpid(), probe.prober, &stat))
		usleep(100);
	return probe.code;
}

// How long we have waited for a CPU, in all.
static uint64_t time_queued(const struct usp_stopper *stopper)
{
	char text[80] = "";
	const char *field = pread(stopper->schedstat_fd, text, sizeof(text) - 1, 0) > 0
				    ? strchr(text, ' ')
				    : NULL;
	return field ? strtoull(field, NULL, 10) : 0;
}

static void set_nudges(const struct usp_stopper *stopper, uint64_t period_ns)
{
	const struct itimerspec times = { usp_timespec(period_ns), usp_timespec(period_ns) };
	timer_settime(stopper->timer, 0, &times, NULL);
}

int usp_stopper_seize(struct usp_stopper *stopper, pid_t pid, pid_t tid)
{
	if (!stopper->has_timer)
		return EAGAIN;
	int code = seize(tid);
	if (code)
		return code;
	stopper->pid = pid;
	stopper->tid = tid;
	stopper->queued_ns = time_queued(stopper);
	set_nudges(stopper, NUDGE_PERIOD_NS);
	return 0;
}

void usp_stopper_interrupt(const struct usp_stopper *stopper)
{
	// If this fails the thread is ending, which the wait will hear of.
	ptrace(PTRACE_INTERRUPT, stopper->tid, NULL, NULL);
}

#if defined(__x86_64__)

// struct user_regs_struct of i386 has eip at this index.
enum { COMPAT_PC_INDEX = 12 };
// The kernel's own codes for a call that is to be restarted (include/linux/errno.h).
enum { FIRST_RESTART = 512, RESTART_UNLESS_HANDLED = 514, LAST_RESTART = 516 };

// A signal with a handler, should one be pending too, still makes the call fail.
static void undo_failure(const struct user_regs_struct *raw,
			 const struct usp_stopped_thread *thread)
{
	if (thread->is_group_stop || -raw->rax != EINTR ||
	    usp_call_effect_of(thread->call_number) == USP_CALL_UNKNOWN ||
	    usp_call_effect_of(thread->call_number) == USP_CALL_UNHARMED)
		return;
	ptrace(PTRACE_POKEUSER, thread->tid, (void *)offsetof(struct user_regs_struct, rax),
	       (void *)(long)-RESTART_UNLESS_HANDLED);
}

static void convert_regs(const struct user_regs_struct *raw, struct usp_stopped_thread *thread)
{
	const uint64_t values[] = { raw->rax, raw->rdx, raw->rcx, raw->rbx, raw->rsi, raw->rdi,
				    raw->rbp, raw->rsp, raw->r8,  raw->r9,  raw->r10, raw->r11,
				    raw->r12, raw->r13, raw->r14, raw->r15 };
	for (unsigned reg = 0; reg < USP_COUNT(values); reg++)
		usp_regs_set(&thread->regs, reg, values[reg]);
	thread->regs.pc = raw->rip;
	uint64_t code = -raw->rax;
	thread->call_number = USP_MAX((long)raw->orig_rax, -1);
	thread->in_system_call = thread->call_number >= 0;
	thread->was_waiting = thread->in_system_call &&
			      (code == EINTR || (code >= FIRST_RESTART && code <= LAST_RESTART));
	undo_failure(raw, thread);
}

#elif defined(__aarch64__)

enum { COMPAT_PC_INDEX = 15 };

// The result has replaced the first argument, so a call that has failed cannot be started again.
static void convert_regs(const struct user_regs_struct *raw, struct usp_stopped_thread *thread)
{
	const uint32_t svc = 0xd4000001;
	const unsigned number_reg = 8;
	for (unsigned reg = 0; reg < USP_ARM64_SP; reg++)
		usp_regs_set(&thread->regs, reg, raw->regs[reg]);
	usp_regs_set(&thread->regs, USP_ARM64_SP, raw->sp);
	thread->regs.pc = raw->pc;
	// By the time of the stop, the kernel has moved pc back onto a call that it will restart.
	uint64_t around = ptrace(PTRACE_PEEKTEXT, thread->tid, (void *)(raw->pc - 4), NULL);
	bool after_call = (uint32_t)around == svc, on_call = around >> 32 == svc;
	thread->in_system_call = after_call || on_call;
	thread->call_number = thread->in_system_call ? (long)raw->regs[number_reg] : -1;
	thread->was_waiting = on_call || (after_call && -raw->regs[0] == EINTR);
}

#endif

static bool read_regs(struct usp_stopped_thread *thread)
{
	union {
		struct user_regs_struct native;
		uint32_t compat[COMPAT_PC_INDEX + 1];
	} raw;
	struct iovec room = { &raw, sizeof(raw) };
	if (ptrace(PTRACE_GETREGSET, thread->tid, (void *)NT_PRSTATUS, &room) != 0)
		return false;
	thread->is_32_bit = room.iov_len < sizeof(raw.native);
	if (thread->is_32_bit)
		thread->regs.pc = raw.compat[COMPAT_PC_INDEX];
	else
		convert_regs(&raw.native, thread);
	return true;
}

bool usp_stop_cut_transfer(const struct usp_stopped_thread *thread)
{
	// Calls look for signals between pages, and a pipe takes one page whole or not at all.
	const uint64_t page_size = 4096, moved = thread->regs.value[0];
	const bool is_x86 = usp_arch_host()->link_reg == USP_REG_COUNT;
	const enum usp_call_effect effect = usp_call_effect_of(thread->call_number);
	if ((effect != USP_CALL_WRITES && effect != USP_CALL_READS) || thread->was_waiting ||
	    (int64_t)moved < (int64_t)page_size)
		return false;
	switch (thread->call_number) {
	case SYS_getrandom:
		return moved < thread->regs.value[is_x86 ? USP_X86_RSI : 1];
	case SYS_write:
	case SYS_sendto:
		return moved < thread->regs.value[is_x86 ? USP_X86_RDX : 2];
	default:
		// Reads are often short by themselves, and vectors do not show their size.
		return effect == USP_CALL_WRITES;
	}
}

static void forget(struct usp_stopper *stopper)
{
	stopper->pid = stopper->tid = 0;
	set_nudges(stopper, 0);
}

enum usp_stop_state usp_stopper_await(struct usp_stopper *stopper, struct usp_stopped_thread *ret)
{
	siginfo_t info = { 0 };
	// With WNOWAIT the kernel keeps a signal that is being delivered, and delivers it should we
	// die. Any id will do, because an exec gives the thread its leader's.
	if (waitid(P_ALL, 0, &info, WEXITED | WSTOPPED | WNOWAIT | __WALL | __WNOTHREAD) != 0 &&
	    errno == EINTR) {
		stopper->queued_ns = time_queued(stopper);
		return USP_STOP_AWAITED;
	}
	if (!info.si_pid || usp_wait_saw_end(&info)) {
		// Its parent, or an exec that has killed it, waits until we have heard of its end.
		if (info.si_pid && info.si_pid != stopper->child)
			waitid(P_PID, info.si_pid, &info, WEXITED | WNOHANG | __WALL);
		forget(stopper);
		return USP_STOP_ENDED;
	}
	// It has stood for as long as we have had to wait for a CPU.
	stopper->stopped_ns = usp_now_ns() - (time_queued(stopper) - stopper->queued_ns);
	stopper->tid = info.si_pid;
	const bool is_trap = info.si_status >> 8 == PTRACE_EVENT_STOP;
	*ret = (struct usp_stopped_thread){
		.pid = stopper->pid,
		.tid = stopper->tid,
		.call_number = -1,
		.signal = is_trap ? 0 : info.si_status,
		.is_group_stop = is_trap && (info.si_status & 0xff) != SIGTRAP,
	};
	// Or it was killed just now.
	return read_regs(ret) ? USP_STOP_MADE : USP_STOP_AWAITED;
}

uint64_t usp_stopper_release(struct usp_stopper *stopper, int signal)
{
	uint64_t pause_ns = usp_now_ns() - stopper->stopped_ns;
	struct usp_stopped_thread ignored;
	// It fails if the thread has been killed, whose end then follows at once. A leader's may
	// have to wait for its other threads.
	if (ptrace(PTRACE_DETACH, stopper->tid, NULL, (void *)(long)signal) == 0)
		forget(stopper);
	else
		usp_stopper_await(stopper, &ignored);
	return pause_ns;
}
