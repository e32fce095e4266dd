#include "tracer.h"

#include "base/clock.h"
#include "base/feature.h"
#include "target/proc.h"

#include <elf.h>
#include <errno.h>
#include <signal.h>
#include <sys/ptrace.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>

#define REAP_PERIOD_NS (20 * USP_MS)

struct usp_error *usp_tracer_init(struct usp_tracer *tracer, pid_t child)
{
	sigset_t signals;
	sigemptyset(&signals);
	sigaddset(&signals, SIGCHLD);
	*tracer = (struct usp_tracer){ .signal_fd =
					       signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK),
				       .child = child };
	pthread_mutex_init(&tracer->lock, NULL);
	pthread_cond_init(&tracer->ending, NULL);
	return tracer->signal_fd < 0 ? usp_error_os(errno, "cannot watch for SIGCHLD") : NULL;
}

void usp_tracer_deinit(struct usp_tracer *tracer)
{
	pthread_mutex_lock(&tracer->lock);
	tracer->is_ending = true;
	pthread_mutex_unlock(&tracer->lock);
	pthread_cond_signal(&tracer->ending);
	if (tracer->has_reaper)
		pthread_join(tracer->reaper, NULL);
	pthread_cond_destroy(&tracer->ending);
	pthread_mutex_destroy(&tracer->lock);
	usp_closep(&tracer->signal_fd);
	usp_map_deinit(&tracer->pending);
}

// An exec waits for the threads that it killed to be reaped, and holds a lock meanwhile for which
// the tracing thread may be waiting, in its next PTRACE_SEIZE. So another thread reaps them too.
static void *reap(void *argument)
{
	struct usp_tracer *tracer = argument;
	pthread_setname_np(pthread_self(), "usp-reaper");
	pthread_mutex_lock(&tracer->lock);
	while (!tracer->is_ending) {
		const struct timespec due =
			usp_timespec(usp_clock_ns(CLOCK_REALTIME) + REAP_PERIOD_NS);
		pthread_cond_timedwait(&tracer->ending, &tracer->lock, &due);
		usp_map_each (entry, &tracer->pending) {
			const int flags = WEXITED | WNOHANG | __WALL;
			siginfo_t info = { 0 };
			if (entry->key != entry->number &&
			    waitid(P_PID, entry->key, &info, flags | WNOWAIT) == 0 &&
			    usp_wait_saw_end(&info))
				waitid(P_PID, entry->key, &info, flags);
		}
	}
	pthread_mutex_unlock(&tracer->lock);
	return NULL;
}

static void expect(struct usp_tracer *tracer, pid_t pid, pid_t tid)
{
	pthread_mutex_lock(&tracer->lock);
	usp_map_put(&tracer->pending, tid)->number = pid;
	pthread_mutex_unlock(&tracer->lock);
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

int usp_tracer_probe(pid_t pid)
{
	// Only a stopped thread can be detached, but a tracer that ends lets go of any.
	struct probe probe = { .pid = pid, .code = ESRCH };
	struct usp_proc_stat stat;
	pthread_t thread;
	int code = pthread_create(&thread, NULL, try_to_seize, &probe);
	if (code)
		return code;
	pthread_join(thread, NULL);
	// The join returns a moment before that.
	while (usp_proc_stat(getpid(), probe.prober, &stat))
		usleep(100);
	return probe.code;
}

int usp_tracer_interrupt(struct usp_tracer *tracer, pid_t pid, pid_t tid)
{
	if (usp_tracer_awaits(tracer, tid))
		return 0;
	int code = tracer->has_reaper ? 0 : pthread_create(&tracer->reaper, NULL, reap, tracer);
	tracer->has_reaper = !code;
	if (code || (code = seize(tid)))
		return code;
	// If this fails the thread is ending, which usp_tracer_poll will hear of.
	ptrace(PTRACE_INTERRUPT, tid, NULL, NULL);
	expect(tracer, pid, tid);
	return 0;
}

#if defined(__x86_64__)

// struct user_regs_struct of i386 has eip at this index.
enum { COMPAT_PC_INDEX = 12 };

static void convert_regs(const struct user_regs_struct *raw, struct usp_stopped_thread *thread)
{
	// The kernel's own codes for a call that is to be restarted (include/linux/errno.h).
	enum { FIRST_RESTART = 512, LAST_RESTART = 516 };
	const uint64_t values[] = { raw->rax, raw->rdx, raw->rcx, raw->rbx, raw->rsi, raw->rdi,
				    raw->rbp, raw->rsp, raw->r8,  raw->r9,  raw->r10, raw->r11,
				    raw->r12, raw->r13, raw->r14, raw->r15 };
	for (unsigned reg = 0; reg < USP_COUNT(values); reg++)
		usp_regs_set(&thread->regs, reg, values[reg]);
	thread->regs.pc = raw->rip;
	uint64_t code = -raw->rax;
	thread->in_system_call = (int64_t)raw->orig_rax >= 0;
	thread->was_waiting = thread->in_system_call &&
			      (code == EINTR || (code >= FIRST_RESTART && code <= LAST_RESTART));
}

#elif defined(__aarch64__)

enum { COMPAT_PC_INDEX = 15 };

static void convert_regs(const struct user_regs_struct *raw, struct usp_stopped_thread *thread)
{
	const uint32_t svc = 0xd4000001;
	for (unsigned reg = 0; reg < USP_ARM64_SP; reg++)
		usp_regs_set(&thread->regs, reg, raw->regs[reg]);
	usp_regs_set(&thread->regs, USP_ARM64_SP, raw->sp);
	thread->regs.pc = raw->pc;
	// By the time of the stop, the kernel has moved pc back onto a call that it will restart.
	uint64_t around = ptrace(PTRACE_PEEKTEXT, thread->tid, (void *)(raw->pc - 4), NULL);
	bool after_call = (uint32_t)around == svc, on_call = around >> 32 == svc;
	thread->in_system_call = after_call || on_call;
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

// With WNOWAIT the kernel keeps a signal that is being delivered, and delivers it should we die.
static int peek(pid_t tid, siginfo_t *ret)
{
	ret->si_pid = 0;
	return waitid(P_PID, tid, ret,
		      WEXITED | WSTOPPED | WNOHANG | WNOWAIT | __WALL | __WNOTHREAD);
}

// Returns false if the thread is still on its way.
static bool settle(struct usp_tracer *tracer, struct usp_stopped_thread *thread,
		   void (*visit)(void *context, const struct usp_stopped_thread *thread),
		   void *context)
{
	siginfo_t info;
	if (peek(thread->tid, &info) != 0) {
		// An exec gives the thread its leader's id, under which it will stop.
		if (thread->tid != thread->pid && peek(thread->pid, &info) == 0) {
			expect(tracer, thread->pid, thread->pid);
			kill(getpid(), SIGCHLD); // It may have stopped already.
		}
		thread->ended = true;
	} else if (usp_wait_saw_end(&info)) {
		// Its parent hears of the end only once we have.
		if (thread->tid != tracer->child)
			waitid(P_PID, thread->tid, &info, WEXITED | WNOHANG | __WALL);
		thread->ended = true;
	} else if (!info.si_pid || !read_regs(thread)) {
		return false; // The latter if it was killed just now.
	}
	visit(context, thread);
	if (thread->ended)
		return true;
	// Any stop but our own and a group stop is a signal on its way to the thread.
	long signal = info.si_status >> 8 == PTRACE_EVENT_STOP ? 0 : info.si_status;
	return ptrace(PTRACE_DETACH, thread->tid, NULL, (void *)signal) == 0;
}

void usp_tracer_poll(struct usp_tracer *tracer,
		     void (*visit)(void *context, const struct usp_stopped_thread *thread),
		     void *context)
{
	struct signalfd_siginfo ignored;
	while (read(tracer->signal_fd, &ignored, sizeof(ignored)) > 0)
		continue;
	USP_CLEANUP(usp_ids_deinit) struct usp_ids tids = { 0 };
	usp_map_each (entry, &tracer->pending)
		*usp_vector_add(&tids) = (pid_t)entry->key;
	usp_vector_each (tid, &tids) {
		struct usp_stopped_thread thread = {
			.pid = (pid_t)usp_map_find(&tracer->pending, *tid)->number, .tid = *tid
		};
		if (!settle(tracer, &thread, visit, context))
			continue;
		pthread_mutex_lock(&tracer->lock);
		usp_map_remove(&tracer->pending, *tid);
		pthread_mutex_unlock(&tracer->lock);
	}
}
