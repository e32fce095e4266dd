// The interpreter keeps the base in a register, and stores it in the coroutine only for the C code
// that needs it. Around calls and returns the base and the pc change one after the other, and the
// slots above the top hold whole frames that are stale. So a base counts only if the pc agrees.
#include "top.h"

enum {
	LINK_TYPE_BITS = 7,
	LINK_KIND_BITS = 3,
	DISTANCE_MAX = 1 << 20,
	ARM64_RESULTS_REG = 2,
	ARM64_OLD_BASE_REG = 17,
};

static bool read_frame(const struct usp_luajit_stack *stack, struct usp_luajit_place place,
		       struct usp_luajit_frame *ret)
{
	return usp_luajit_stack_next(stack, &place, ret);
}

static bool is_running(const struct usp_luajit_stack *stack, struct usp_luajit_place place)
{
	struct usp_luajit_frame frame;
	return place.pc && read_frame(stack, place, &frame) &&
	       (frame.id == LJ_ID_LUA || place.pc == frame.link ||
		place.pc - frame.proto.bytecode_addr <= LJ_INSTRUCTION);
}

// The base is that of a frame that is being built or taken down, and the pc is its link.
static bool find_caller(const struct usp_luajit_stack *stack, struct usp_luajit_place *place)
{
	uint64_t link = place->pc;
	struct usp_luajit_frame frame;
	// On the way back to C, the pc loses the link's low bits.
	if (link < DISTANCE_MAX &&
	    (!usp_memory_u64(stack->memory, place->base - LJ_SLOT, &link) ||
	     !(link & LINK_KIND_BITS) || (link ^ place->pc) > LINK_TYPE_BITS))
		return false;
	return usp_luajit_stack_follow(stack, link, place) &&
	       (place->base == stack->thread->bottom || read_frame(stack, *place, &frame));
}

static bool find_in_register(const struct usp_luajit_stack *stack, struct usp_luajit_place place,
			     struct usp_luajit_place *ret)
{
	*ret = place;
	if (is_running(stack, place) || find_caller(stack, ret))
		return true;
	// Built-in functions use the pc's register for other things, and so does the way to a
	// metamethod and back.
	struct usp_luajit_frame frame;
	*ret = (struct usp_luajit_place){ place.base, 0 };
	return read_frame(stack, *ret, &frame) &&
	       (frame.id != LJ_ID_LUA || place.pc < DISTANCE_MAX);
}

// On arm64 the base's register also runs over the results of a return, and takes two steps to a
// call's new base. Scratch registers have the bases meanwhile.
static bool find_in_arm64_scratch(const struct usp_luajit_stack *stack, const struct usp_regs *regs,
				  uint64_t pc, struct usp_luajit_place *ret)
{
	*ret = (struct usp_luajit_place){ 0, pc };
	if (pc < DISTANCE_MAX)
		return false;
	if (usp_regs_get(regs, ARM64_RESULTS_REG, &ret->base)) {
		ret->base += LJ_FRAME_SIZE;
		if (find_caller(stack, ret))
			return true;
	}
	ret->pc = pc;
	return usp_regs_get(regs, ARM64_OLD_BASE_REG, &ret->base) && is_running(stack, *ret);
}

// On the way back to C, x86_64 works out the caller's base in the pc's register and arm64 stores it
// at once. The way in from C leaves it stored.
static bool find_at_c_boundary(const struct usp_luajit_abi *abi,
			       const struct usp_luajit_stack *stack, uint64_t pc,
			       struct usp_luajit_place *ret)
{
	struct usp_luajit_frame frame;
	*ret = (struct usp_luajit_place){ abi == &usp_luajit_x86_64 ? pc : stack->thread->base, 0 };
	return ret->base == stack->thread->bottom ||
	       (read_frame(stack, *ret, &frame) && frame.id != LJ_ID_LUA);
}

// Whether the registers show that the coroutine's own record of its base is up to date.
static bool base_is_stored(const struct usp_luajit_abi *abi, const struct usp_luajit_thread *thread,
			   const struct usp_regs *regs, bool interrupted)
{
	uint64_t kept, argument;
	if (!usp_regs_get(regs, abi->kept_base_reg, &kept))
		return false;
	if (kept - thread->base <= LJ_SLOT) // coroutine.resume steps over its first argument.
		return true;
	if (!interrupted)
		return kept < thread->bottom || kept > thread->limit;
	return abi == &usp_luajit_x86_64 &&
	       (kept == thread->addr ||
		(usp_regs_get(regs, USP_X86_RDI, &argument) && argument == thread->addr));
}

bool usp_luajit_top_find(const struct usp_luajit_abi *abi, struct usp_luajit_stack *stack,
			 const struct usp_regs *regs, bool interrupted, int32_t vmstate,
			 struct usp_luajit_place *ret)
{
	const struct usp_luajit_thread *thread = stack->thread;
	uint64_t pc = 0, base;
	usp_regs_get(regs, abi->pc_reg, &pc);
	if (interrupted && usp_regs_get(regs, abi->base_reg, &base)) {
		usp_luajit_stack_prefetch(stack, base);
		if (find_in_register(stack, (struct usp_luajit_place){ base, pc }, ret) ||
		    (abi == &usp_luajit_arm64 && find_in_arm64_scratch(stack, regs, pc, ret)) ||
		    (vmstate == LJ_STATE_C && find_at_c_boundary(abi, stack, pc, ret)))
			return true;
	}
	*ret = (struct usp_luajit_place){ 0, pc };
	if (usp_regs_get(regs, abi->kept_base_reg, &ret->base)) {
		usp_luajit_stack_prefetch(stack, ret->base);
		if (is_running(stack, *ret))
			return true;
	}
	bool stored = base_is_stored(abi, thread, regs, interrupted);
	if (interrupted && !stored)
		return false;
	ret->base = thread->base;
	usp_luajit_stack_prefetch(stack, ret->base);
	if (is_running(stack, *ret))
		return true;
	ret->pc = 0;
	return stored;
}
