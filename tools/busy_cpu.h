// Keeps the calling thread on a CPU that a process tree is using.
#pragma once

#include <pthread.h>
#include <sys/types.h>

// Zeroed storage with `root` set is a new one. With a root of 0, the thread runs wherever it may.
struct usp_busy_cpu {
	pid_t root;
	pid_t pid, tid; // The thread that was last seen running, or 0.
	unsigned turn;
};

// It reads a bounded number of files in /proc, and most often one.
void usp_busy_cpu_follow(struct usp_busy_cpu *busy);
// Joins a thread that has followed, even if it cannot get its CPU.
void usp_busy_cpu_join(pthread_t thread);
