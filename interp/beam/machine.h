// What generated code is doing at an instruction, told by following it forwards. The JIT describes
// its frames nowhere, but it uses few ways to move its stack pointer.
#pragma once

#include "sites.h"

// A scheduler keeps its ErtsSchedulerRegisters on the C stack, and calls C from just below them.
enum {
	USP_BEAM_REGISTERS_ALIGNMENT = 64,
	USP_BEAM_MAX_C_STACK_DISTANCE = 256,
};

// Where the Erlang stack pointer is. The other places may hold one that is stale but plausible.
enum usp_beam_stack {
	USP_BEAM_STACK_LIVE, // In its own register.
	USP_BEAM_STACK_PARKED, // In rbp, while x86_64 code is on the C stack.
	USP_BEAM_STACK_STORED, // In the process's `stop`.
	USP_BEAM_STACK_NONE, // The scheduler is between two processes.
	USP_BEAM_STACK_CALLERS, // x86_64: wherever the caller of this routine has put it.
};

enum usp_beam_callee {
	USP_BEAM_CALLEE_HELPER,
	USP_BEAM_CALLEE_BIF, // Its Export is among the scheduler's registers.
	USP_BEAM_CALLEE_NIF, // Or a BIF that is called as one. The process's `current` names it.
};

// It depends on nothing but the address.
struct usp_beam_route {
	enum usp_beam_stack stack;
	enum usp_beam_callee callee;
};

// A frame of generated code.
struct usp_beam_point {
	struct usp_regs regs;
	bool interrupted; // Otherwise it has called C.
	bool shared; // It lies in no module.
	struct usp_beam_site site; // Not yet set for `find_route`.
};

static inline uint64_t usp_beam_point_address(const struct usp_beam_point *point)
{
	return point->regs.pc - !point->interrupted;
}

// The innermost Erlang function's frame. Its slots are not cleared when it is allocated, so they
// may hold return addresses of calls that have long since returned.
struct usp_beam_frame {
	const struct usp_beam_point *point; // Its own, or that of the shared code that it called.
	const struct usp_beam_site *site;
	uint64_t pc, sp;
};

struct usp_beam_machine {
	uint8_t process_reg, stack_reg;
	// Whether a frame that lies in no file has the registers of the emulator's generated code.
	bool (*owns)(const struct usp_regs *regs);
	// Whether `pc` is on its way out of a module, to shared code. The stubs that a module calls
	// for this may lie within the bounds of a function that has nothing to do with them.
	bool (*in_veneer)(struct usp_memory *memory, const struct usp_beam_point *point);
	// False if the code cannot be read or followed.
	bool (*find_route)(struct usp_memory *memory, const struct usp_beam_point *point,
			   struct usp_beam_route *ret);
	// The address of the scheduler's ErtsSchedulerRegisters, in a frame that has called C.
	uint64_t (*scheduler_registers)(const struct usp_regs *regs);
	// Optional. A return address that is not on the Erlang stack at the moment, or 0.
	uint64_t (*find_link)(struct usp_memory *memory, const struct usp_beam_point *point);
	// Gives an address in the frame, or at its end, from which on no slot is unset.
	bool (*skip_unset)(struct usp_memory *memory, const struct usp_beam_frame *frame,
			   uint64_t *ret);
};

extern const struct usp_beam_machine usp_beam_x86_64, usp_beam_arm64;

// The search behind `skip_unset`. The compiler sets every slot before a call that may collect
// garbage, or to a function, or that never returns. So a slot that is unset now is touched or
// released before then on any path, and whatever is touched or released lies within the frame.
// Other calls are passed: those to a helper in shared code, such as a comparison or a guard's BIF.
struct usp_beam_path {
	uint64_t pc, sp;
	bool on_c_stack;
};

enum usp_beam_flow {
	USP_BEAM_FLOW_ON,
	USP_BEAM_FLOW_SETTLED, // Every slot that is left is set.
	USP_BEAM_FLOW_RELEASED, // There is no frame left, so no other path can tell more.
	USP_BEAM_FLOW_LOST,
};

struct usp_beam_search {
	struct usp_memory *memory;
	const struct usp_beam_frame *frame;
	uint64_t floor; // The answer so far.
	bool may_be_settled; // A helper that was passed may be one that collects garbage.
	size_t branch_count;
	struct usp_beam_path branches[32];
	// Runs the instruction at the path's pc.
	enum usp_beam_flow (*follow)(struct usp_beam_search *search, struct usp_beam_path *path);
};

bool usp_beam_search_run(struct usp_beam_search *search, struct usp_beam_path path, uint64_t *ret);
// For `follow`: the path may go to `target` too, or goes there and nowhere else.
void usp_beam_search_branch(struct usp_beam_search *search, const struct usp_beam_path *path,
			    uint64_t target);
enum usp_beam_flow usp_beam_search_jump(const struct usp_beam_search *search,
					struct usp_beam_path *path, uint64_t target);

static inline void usp_beam_search_reach(struct usp_beam_search *search, uint64_t addr)
{
	search->floor = USP_MAX(search->floor, addr);
}

static inline bool usp_beam_in_module(const struct usp_beam_site *site, uint64_t addr)
{
	return addr >= site->module_start && addr < site->module_end;
}

static inline uint64_t usp_beam_reg(const struct usp_regs *regs, unsigned reg)
{
	uint64_t value;
	return usp_regs_get(regs, reg, &value) ? value : 0;
}
