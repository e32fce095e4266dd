// One sample on its way from a source to the tally. It has one owner at a time.
#pragma once

#include "base/cursor.h"
#include "collector/totals.h"
#include "plan.h"
#include "unwind/search.h"

enum usp_activity {
	USP_ACTIVITY_RUNNING,
	USP_ACTIVITY_RUNNABLE, // It waits for a CPU.
	USP_ACTIVITY_WAITING,
};

// How a thread has come into the kernel.
enum usp_kernel_entry {
	USP_ENTRY_UNKNOWN,
	USP_ENTRY_SYSTEM_CALL, // Or, seldom, an interrupt.
	USP_ENTRY_FAULT,
	USP_ENTRY_AFTER_FAULT, // That fault, unless the thread has had time for a system call.
};

struct usp_interp_capture {
	enum usp_capture result;
	struct usp_cursor bytes;
};

struct usp_sample {
	uint64_t time_ns;
	uint64_t read_end_ns; // When the last late read ended, or 0 if there was none.
	pid_t pid, tid;
	uint32_t count; // How many samples it stands for.
	uint32_t stride; // How many of those one tick stands for at a lowered rate, or 0.
	uint64_t weight; // Nanoseconds or events, for all of them.
	enum usp_activity activity;
	// The thread stood still from `time_ns` until all late reads were done, or would have.
	bool held;
	enum usp_doubt doubt; // Why not, if the source knows better than that it ran on.
	bool was_spared; // No hold was tried, because a stop is to replace it.
	bool in_kernel; // A tick that the kernel dropped. Its stack ends in [kernel].
	bool is_by_chance; // Its timer serves other threads too, so a thread gets its due only on
			   // average.
	enum usp_gap gap; // Unless USP_GAP_NONE, it is [unsampled] time and has no stack.

	// Without them there is no user stack, unless `user_chain` gives one.
	const struct usp_arch *arch;
	struct usp_regs regs;
	bool is_32_bit; // Only `regs.pc` is of use.
	struct usp_cursor slice; // The stack from sp up, of the sampled instant.
	bool fills_slice; // So the stack may go on.
	// Addresses as words, leaf first. The kernel's chains are taken as they are.
	struct usp_cursor kernel_chain, user_chain;
	bool user_chain_whole;

	// What a capture adds.
	struct usp_plan *capture_plan; // Or NULL. The frames and captures refer to it.
	struct usp_walk walk; // Empty if the stack has not been unwound yet.
	bool was_searched; // The walk comes from a search, and not from registers.
	struct usp_search search;
	uint64_t window_addr;
	struct usp_cursor window; // More of the stack, read late.
	struct usp_interp_capture captures[USP_MAX_INTERPS];

	// What the tracker adds: the truth at `time_ns`.
	struct usp_plan *plan;
	char thread_name[USP_COMM_SIZE];

	size_t allocated_size;
};

// Copies `draft` and all that it points to, and takes references of its own to the plans.
struct usp_sample *usp_sample_create(const struct usp_sample *draft);
void usp_sample_destroy(struct usp_sample *sample);
// The size of all samples that exist, by which sources bound their queues.
size_t usp_sample_bytes_in_use(void);

struct usp_record;

// Fills a draft that points into a PERF_RECORD_SAMPLE. Its count is 1 and its weight the period.
void usp_sample_from_record(const struct usp_record *record, const struct usp_arch *arch,
			    uint64_t reg_mask, struct usp_sample *draft);
