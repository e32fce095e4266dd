// What a stop does to the system calls of this architecture. To a call that it meets, a stop is a
// pending signal.
#pragma once

#include "base/util.h"

enum usp_call_effect {
	USP_CALL_UNKNOWN, // Taken to be as bad as any.
	USP_CALL_UNHARMED, // It goes on, or the kernel restarts it with the time that was left.
	USP_CALL_FAILS, // It returns EINTR, having done nothing.
	// It returns what it has moved so far. If that is nothing it is restarted, or on a socket
	// with a timeout it fails.
	USP_CALL_READS,
	USP_CALL_WRITES,
};

enum usp_call_effect usp_call_effect_of(long number);
bool usp_call_reads_cpu_clock(long number);

// What /proc/TID/syscall tells of a thread that is not running.
struct usp_blocked_call {
	long number; // -1 outside a system call.
	uint64_t first_argument, sp, pc;
};

// False for the text of a thread that is running.
bool usp_blocked_call_parse(const char *text, struct usp_blocked_call *ret);
