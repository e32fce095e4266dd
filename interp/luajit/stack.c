#include "stack.h"

// The low bits of a link (lj_frame.h). The rest is the caller's pc, or the distance to its base.
enum {
	LINK_KIND = 3,
	LINK_LUA = 0,
	LINK_C = 1,
	LINK_TYPE = 7,
	LINK_CONTINUATION = 2,
	LINK_VARARG = 3,

	// Below a continuation's frame.
	CONTINUATION_PC = 3 * LJ_SLOT,
	CONTINUATION_ROUTINE = 4 * LJ_SLOT,
	ROUTINE_FFI_CALLBACK = 1,

	WINDOW_SIZE = 4096,
	PAGE_SIZE_MIN = 4096,
	// Around a return address, enough for a short function's header and names.
	PROTO_BYTES_BEFORE = 256,
	PROTO_BYTES_AFTER = 256,
};

static void want_frame(struct usp_luajit_prefetch *prefetch, uint64_t function, uint64_t link)
{
	bool is_pc = (link & LINK_KIND) == LINK_LUA && link >= PAGE_SIZE_MIN;
	if (!usp_luajit_has_tag(function, LJ_TYPE_FUNCTION) || usp_luajit_untagged(link) != link)
		return;
	usp_luajit_prefetch_want(prefetch, usp_luajit_untagged(function), LJ_FUNCTION_SIZE);
	if (!is_pc)
		return;
	// Only its own page is sure to be mapped.
	size_t before = USP_MIN(link % PAGE_SIZE_MIN, PROTO_BYTES_BEFORE);
	size_t after = USP_MIN(PAGE_SIZE_MIN - link % PAGE_SIZE_MIN, PROTO_BYTES_AFTER);
	usp_luajit_prefetch_want(prefetch, link - before, before + after);
}

// Only a caller's bytecode says where its frame starts, so a plain walk would wait for a system
// call at each step. But whatever looks like a frame nearly always is one.
void usp_luajit_stack_prefetch(struct usp_luajit_stack *stack, uint64_t base)
{
	const struct usp_luajit_thread *thread = stack->thread;
	uint64_t start = thread->bottom - LJ_FRAME_SIZE, slots[WINDOW_SIZE / LJ_SLOT];
	if (base - LJ_FRAME_SIZE >= stack->prefetched_addr || base <= thread->bottom ||
	    base > thread->limit)
		return;
	size_t size = USP_MIN(base - start, WINDOW_SIZE);
	stack->prefetched_addr = base - size;
	usp_luajit_prefetch_want(stack->prefetch, base - size, size);
	usp_luajit_prefetch_run(stack->prefetch);
	size = usp_memory_read_some(stack->memory, base - size, slots, size);
	for (size_t i = 1; i < size / LJ_SLOT; i++)
		want_frame(stack->prefetch, slots[i - 1], slots[i]);
	usp_luajit_prefetch_run(stack->prefetch);
}

// A slot of the stack itself is as good as a constant.
static enum usp_luajit_slot read_slot(const struct usp_luajit_stack *stack, uint64_t addr,
				      uint64_t *ret)
{
	uint64_t first = stack->jit_base - LJ_FRAME_SIZE;
	enum usp_luajit_slot kind = USP_LUAJIT_SLOT_UNCHANGED;
	if (stack->snapshot && addr >= first)
		kind = usp_luajit_snapshot_slot(stack->memory, stack->snapshot,
						(addr - first) / LJ_SLOT, ret);
	if (kind == USP_LUAJIT_SLOT_UNCHANGED && !usp_memory_u64(stack->memory, addr, ret))
		return USP_LUAJIT_SLOT_UNKNOWN;
	return kind;
}

static bool read_word(const struct usp_luajit_stack *stack, uint64_t addr, uint64_t *ret)
{
	return read_slot(stack, addr, ret) != USP_LUAJIT_SLOT_UNKNOWN;
}

static bool follow(const struct usp_luajit_stack *stack, uint64_t link,
		   struct usp_luajit_place *place, uint8_t *caller_ret)
{
	uint64_t distance = link & ~(uint64_t)LINK_TYPE, routine, base = place->base;
	struct usp_luajit_instruction call;
	place->pc = 0;
	*caller_ret = (link & LINK_KIND) == LINK_C ? USP_LUAJIT_CALLER_C : USP_LUAJIT_CALLER_PCALL;
	if ((link & LINK_KIND) == LINK_LUA) {
		if (usp_luajit_untagged(link) != link ||
		    !usp_memory_read(stack->memory, link - LJ_INSTRUCTION, &call, sizeof(call)) ||
		    call.op < LJ_OP_CALLM || call.op > LJ_OP_ITERN)
			return false;
		distance = LJ_FRAME_SIZE + call.a * LJ_SLOT;
		place->pc = link;
		*caller_ret = USP_LUAJIT_CALLER_LUA;
	} else if ((link & LINK_TYPE) == LINK_CONTINUATION) {
		if (!read_word(stack, base - CONTINUATION_ROUTINE, &routine) ||
		    !read_word(stack, base - CONTINUATION_PC, &place->pc))
			return false;
		*caller_ret = routine == ROUTINE_FFI_CALLBACK ? USP_LUAJIT_CALLER_C
							      : USP_LUAJIT_CALLER_LUA;
		if (routine <= ROUTINE_FFI_CALLBACK)
			place->pc = 0;
	}
	place->base -= distance;
	return distance >= LJ_FRAME_SIZE && distance <= base - stack->thread->bottom;
}

static bool may_be_base(const struct usp_luajit_thread *thread, uint64_t base)
{
	return base > thread->bottom && base <= thread->limit && base % LJ_SLOT == 0;
}

bool usp_luajit_stack_follow(const struct usp_luajit_stack *stack, uint64_t link,
			     struct usp_luajit_place *place)
{
	uint8_t caller;
	return may_be_base(stack->thread, place->base) && follow(stack, link, place, &caller);
}

bool usp_luajit_function_read(struct usp_memory *memory, uint64_t value,
			      struct usp_luajit_frame *frame)
{
	uint8_t bytes[LJ_FUNCTION_SIZE];
	if (!usp_memory_read(memory, usp_luajit_untagged(value), bytes, sizeof(bytes)) ||
	    bytes[LJ_OBJECT_TYPE] != LJ_TYPE_FUNCTION)
		return false;
	frame->function = value;
	frame->id = bytes[LJ_FUNCTION_ID];
	frame->proto.bytecode_addr = usp_luajit_field(bytes, LJ_FUNCTION_BYTECODE, 8);
	return frame->id != LJ_ID_LUA ||
	       usp_luajit_proto_read(memory, frame->proto.bytecode_addr, &frame->proto);
}

static bool read_function(const struct usp_luajit_stack *stack, struct usp_luajit_place place,
			  struct usp_luajit_frame *frame)
{
	uint64_t value = 0;
	enum usp_luajit_slot kind = read_slot(stack, place.base - LJ_FRAME_SIZE, &value);
	frame->proto = (struct usp_luajit_proto){ 0 };
	frame->function = 0;
	frame->id = LJ_ID_LUA;
	// A trace that serves many closures of one prototype keeps the closure in a register.
	if (kind == USP_LUAJIT_SLOT_UNKNOWN)
		return stack->snapshot && place.pc &&
		       usp_luajit_proto_around(stack->memory, place.pc, &frame->proto);
	// Errors and tail calls from C push a frame that holds the coroutine itself.
	if (usp_luajit_untagged(value) == stack->thread->addr) {
		frame->id = LJ_ID_C;
		return true;
	}
	return (kind == USP_LUAJIT_SLOT_CONSTANT || usp_luajit_has_tag(value, LJ_TYPE_FUNCTION)) &&
	       usp_luajit_function_read(stack->memory, value, frame);
}

bool usp_luajit_stack_next(const struct usp_luajit_stack *stack, struct usp_luajit_place *place,
			   struct usp_luajit_frame *ret)
{
	ret->position = 0;
	if (!may_be_base(stack->thread, place->base) || !read_function(stack, *place, ret) ||
	    (ret->id == LJ_ID_LUA && place->pc &&
	     !usp_luajit_proto_position(&ret->proto, place->pc, &ret->position)) ||
	    !read_word(stack, place->base - LJ_SLOT, &ret->link))
		return false;
	// A function with varargs has a second frame above its arguments.
	if ((ret->link & LINK_TYPE) == LINK_VARARG &&
	    (!follow(stack, ret->link, place, &ret->caller) ||
	     !may_be_base(stack->thread, place->base) ||
	     !read_word(stack, place->base - LJ_SLOT, &ret->link)))
		return false;
	ret->base = place->base;
	return follow(stack, ret->link, place, &ret->caller);
}

bool usp_luajit_stack_repeat(const struct usp_luajit_stack *stack, struct usp_luajit_place *place,
			     const struct usp_luajit_frame *last, struct usp_luajit_frame *ret)
{
	uint64_t slots[2], distance = last->base - place->base;
	uint32_t position;
	if (place->pc != last->link || last->id != LJ_ID_LUA ||
	    !usp_luajit_proto_position(&last->proto, place->pc, &position) ||
	    distance > place->base - stack->thread->bottom ||
	    !usp_memory_read(stack->memory, place->base - LJ_FRAME_SIZE, slots, sizeof(slots)) ||
	    slots[0] != last->function || slots[1] != last->link)
		return false;
	*ret = *last;
	ret->base = place->base;
	ret->position = position;
	place->base -= distance;
	return true;
}
