// The errand that samples one thread by stops that meet no system call, and depend on no scheduler.
//
// A timer of the thread's own sends it a signal when it ticks in user code, and so the thread stops
// at that very instruction. The errand swallows the signal. It is one that the thread ignores, so
// it does nothing if we die. The thread is traced only from shortly before each tick.
#pragma once

#include "../ptrace/tracer.h"

// There are no more stops than one in `period_ns` of the thread's CPU time. The errand ends when
// the thread has been idle for a while. The last report's refusal is an enum usp_stop_refusal.
bool usp_timed_stops_start(struct usp_tracer *tracer, pid_t pid, pid_t tid, uint64_t period_ns);
