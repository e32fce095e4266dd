// A command run under ptrace, whose stack unspool's unwinder walks at each stop.
#pragma once

#include "../unit/check.h"
#include "target/live.h"
#include "target/module_cache.h"
#include "unwind/unwind.h"

enum { DEPTH_MAX = 2048 };

struct tracee {
	pid_t pid;
	struct usp_regs regs;
	struct usp_remote remote;
	struct usp_live live;
	struct usp_module_cache *modules;
	struct usp_space *space;
	struct usp_unwinder *unwinder;
	struct usp_frame frames[DEPTH_MAX];
	struct usp_walk walk;
};

// Leaves it stopped at its first instruction, with its output discarded.
void tracee_start(struct tracee *tracee, char **command);
// Waits for the next stop and reads the registers. Returns its signal, or 0 if the command ended.
int tracee_wait(struct tracee *tracee);
void tracee_unwind(struct tracee *tracee, const struct usp_regs *regs);
void tracee_end(struct tracee *tracee);
// Prints " MODULE+ADDRESS".
void print_address(const struct usp_space *space, uint64_t addr);

// What a file of saved samples has for each. Then come its callers' pcs, and its stack.
struct saved_sample {
	uint64_t perf_regs[USP_REG_COUNT + 1];
	uint32_t caller_count, stack_size;
};
