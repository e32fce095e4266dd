// Registers, stack bytes and a snapshot in; native frames out. It opens nothing, so live, saved and
// recorded samples share it.
#pragma once

#include "target/memory.h"
#include "target/space.h"
#include "unwind/arch.h"

enum usp_unwind_method {
	USP_UNWIND_AUTO,
	USP_UNWIND_DWARF,
	USP_UNWIND_FP,
};

// Why a walk ended. Only the first means that it is whole.
enum usp_stop {
	USP_STOP_ROOT,
	USP_STOP_MAX_DEPTH,
	USP_STOP_NO_MEMORY, // The stack goes on, but could not be read.
	USP_STOP_UNMAPPED, // An address lies in no known code.
	USP_STOP_NO_RULE, // Nothing trustworthy describes the frame.
	USP_STOP_BAD_FRAME, // A rule needed an unknown register or gave an impossible caller.
	USP_STOP_DEFERRED, // The next rule is too slow to find during a hold.
	USP_STOP_IN_KERNEL, // There were no registers to start from.
	USP_STOP_NO_REGISTERS, // Nor without perf events, where no stop for them was safe.
	USP_STOP_UNREAD, // The thread was off the CPU, and was never read there.
	USP_STOP_COUNT,
};

// A few words for the summary.
const char *usp_stop_text(enum usp_stop stop);

struct usp_frame {
	uint64_t pc, sp;
	uint64_t cfa; // The caller's sp; 0 in the last frame if unknown.
	uint64_t function; // The target address at which its FDE or function starts, or 0.
	const struct usp_mapping *mapping; // In the walk's snapshot, or NULL.
	bool interrupted; // `pc` is the instruction being run, and no return address.
	bool sp_is_least; // A frame pointer led here on arm64, so the real `sp` may be higher.
	bool sp_is_presumed; // Generated code led here, which may return with another `sp`.
};

// An address inside the instruction being run: a call may be the last of its function.
static inline uint64_t usp_frame_address(const struct usp_frame *frame)
{
	return frame->pc - !frame->interrupted;
}

enum { USP_SAVED_REG_MAX = 11 };

// A frame's callee-saved registers. Read them with usp_walk_reg.
struct usp_saved_regs {
	uint32_t known;
	uint64_t value[USP_SAVED_REG_MAX];
};

// The caller gives the storage.
struct usp_walk {
	struct usp_frame *frames; // Innermost first.
	struct usp_saved_regs *saved; // One for each frame, or NULL if they are not wanted.
	size_t count, capacity;
	const struct usp_space *space; // For a hook, while the walk is being made.
	enum usp_stop stop;
	struct usp_regs last_regs; // Those of the last frame, from which a walk can resume.
};

bool usp_walk_reg(const struct usp_arch *arch, const struct usp_walk *walk, size_t index,
		  unsigned reg, uint64_t *ret);

enum usp_step {
	USP_STEP_UNKNOWN, // Not the hook's code: unwind as usual.
	USP_STEP_CALLER, // The registers are now the caller's, with a return address as pc.
	USP_STEP_ROOT, // The stack is whole at this frame.
	USP_STEP_FAILED, // The hook's code, but its caller cannot be told: end here.
};

// A runtime's rules for the code that it generates or hand-writes. Asked first about each frame
// that lies in no module, in an unreadable one, or in one of `modules`.
struct usp_step_hook {
	// The frame is the walk's last; its `function` is set. Changes `regs` only for
	// USP_STEP_CALLER, and then clears `known` for whatever it could not restore.
	enum usp_step (*step)(void *context, const struct usp_walk *walk, struct usp_memory *memory,
			      struct usp_regs *regs);
	void *context;
	const struct usp_module *const *modules;
	size_t module_count;
};

struct usp_unwind_request {
	const struct usp_arch *arch;
	const struct usp_space *space;
	struct usp_memory *memory;
	enum usp_unwind_method method;
	const struct usp_step_hook *hook; // Or NULL.
	// Or NULL. Asked, whatever the module, where the walk would end with USP_STOP_NO_RULE or
	// USP_STOP_BAD_FRAME. Its caller counts only if it is further up and its pc follows a call.
	const struct usp_step_hook *last_resort;
	// A thread is held: wait for no lock, load no table, and stop with USP_STOP_DEFERRED at a
	// rule that would take more than microseconds to find.
	bool in_hold;
};

// One thread's rule cache and scratch space.
struct usp_unwinder;

struct usp_unwinder *usp_unwinder_create(void);
void usp_unwinder_destroy(struct usp_unwinder *unwinder);

// Always gives at least the frame of `regs`, which must have pc and sp. Others may be unknown.
void usp_unwind(struct usp_unwinder *unwinder, const struct usp_unwind_request *request,
		const struct usp_regs *regs, struct usp_walk *walk);
// Goes on from the last frame of a walk that stopped short.
void usp_unwind_resume(struct usp_unwinder *unwinder, const struct usp_unwind_request *request,
		       struct usp_walk *walk);
// Loads a module's tables now, so that its rules can be found during a hold, unless those of living
// modules already add up to 12 MiB. Any thread, but one at a time.
void usp_unwind_load_ahead(struct usp_module *module);
// The bounds of the FDE around an address, as ELF addresses. Any thread, but not during a hold.
bool usp_unwind_function(struct usp_module *module, uint64_t elf_vaddr, uint64_t *start_ret,
			 uint64_t *end_ret);
// Any thread calls this before it uses Capstone, whose first use is not safe beside another.
void usp_capstone_prepare(void);
