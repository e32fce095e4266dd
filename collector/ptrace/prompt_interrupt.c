#include "prompt_interrupt.h"

#include "base/clock.h"

#include <sys/ptrace.h>
#include <sys/syscall.h>

enum { LOOKS_TO_TIME = 2, MAX_LOOKS = 8, LOOK_TIME_FACTOR = 2 };

#if defined(__x86_64__) && __has_include(<sys/rseq.h>)

#include <sys/rseq.h>

// A restartable sequence that ends with the system call. If we are preempted before it, the kernel
// clears the thread's pointer to it; if within it, we go on at its abort handler.
static __attribute__((noinline)) bool interrupt_by(pid_t tid, uint64_t deadline_ns)
{
	struct rseq *area = (struct rseq *)((char *)__builtin_thread_pointer() + __rseq_offset);
	long result = SYS_ptrace;
	__asm__ volatile(".pushsection .data.rel.ro, \"aw\"\n"
			 ".balign 32\n"
			 "usp_interrupt_sequence: .long 0, 0\n"
			 ".quad .Lusp_start, .Lusp_end - .Lusp_start, .Lusp_abort\n"
			 ".popsection\n"
			 "leaq usp_interrupt_sequence(%%rip), %%rcx\n"
			 "movq %%rcx, %0"
			 : "=m"(area->rseq_cs)
			 :
			 : "rcx", "memory");
	const bool is_late = usp_now_ns() > deadline_ns;
	__asm__ volatile(".Lusp_start: cmpq $0, %[sequence]\n"
			 "je .Lusp_abort\n"
			 "testb %[is_late], %[is_late]\n"
			 "jne .Lusp_abort\n"
			 "syscall\n"
			 ".Lusp_end: jmp 1f\n"
			 ".long %c[signature]\n"
			 ".Lusp_abort: movq $1, %%rax\n"
			 "1: movq $0, %[sequence]"
			 : "+a"(result), [sequence] "+m"(area->rseq_cs)
			 : "D"((long)PTRACE_INTERRUPT),
			   "S"((long)tid), [is_late] "r"(is_late), [signature] "i"(RSEQ_SIG)
			 : "rcx", "r11", "memory", "cc");
	return result != 1;
}

#else

static bool interrupt_by(pid_t tid, uint64_t deadline_ns)
{
	if (usp_now_ns() > deadline_ns)
		return false;
	ptrace(PTRACE_INTERRUPT, tid, NULL, NULL);
	return true;
}

#endif

// A look that took much longer than the quickest was preempted, perhaps after it had its answer.
bool usp_interrupt_after(pid_t tid, bool (*look)(void *context), void *context,
			 struct usp_look_timing *timing)
{
	for (int try = 0; try < MAX_LOOKS; try++) {
		const uint64_t start_ns = usp_now_ns();
		if (!look(context))
			return false;
		if (timing->count == LOOKS_TO_TIME &&
		    interrupt_by(tid, start_ns + LOOK_TIME_FACTOR * timing->quickest_ns + USP_US))
			return true;
		const uint64_t span_ns = usp_now_ns() - start_ns;
		timing->quickest_ns =
			timing->count ? USP_MIN(timing->quickest_ns, span_ns) : span_ns;
		timing->count += timing->count < LOOKS_TO_TIME;
	}
	return false;
}
