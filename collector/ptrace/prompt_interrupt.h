// PTRACE_INTERRUPT is safe only while a look at the thread still holds. If we lost the CPU between
// the two, the thread could go on to a system call meanwhile.
#pragma once

#include "base/util.h"

#include <sys/types.h>

// Zeroed storage is a new one.
struct usp_look_timing {
	unsigned count;
	uint64_t quickest_ns;
};

// Interrupts the seized thread straight after `look` has said yes. False if it did not.
bool usp_interrupt_after(pid_t tid, bool (*look)(void *context), void *context,
			 struct usp_look_timing *timing);
