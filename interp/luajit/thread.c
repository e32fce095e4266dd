#include "thread.h"

enum {
	CFRAME_SIZE_MAX = 208,
	CFRAME_ALIGNMENT = 16,
	CFRAME_FLAGS = 3,
	STACK_BYTES_MAX = 1 << 20, // LuaJIT allows 65,500 slots.
	STACK_SPARE_BYTES = 10 * LJ_SLOT, // A frame that has yet to grow the stack lies in these.
	NESTED_CFRAMES_MAX = 8,
};

static bool may_be_object(uint64_t addr)
{
	return addr >= 4096 && addr % 8 == 0 && !(addr >> 47);
}

bool usp_luajit_thread_read(struct usp_memory *memory, uint64_t addr, struct usp_luajit_thread *ret)
{
	uint8_t bytes[LJ_THREAD_SIZE];
	if (!may_be_object(addr) || !usp_memory_read(memory, addr, bytes, sizeof(bytes)))
		return false;
	*ret = (struct usp_luajit_thread){
		.addr = addr,
		.global_addr = usp_luajit_field(bytes, LJ_THREAD_GLOBAL, 8),
		.base = usp_luajit_field(bytes, LJ_THREAD_BASE, 8),
		.bottom = usp_luajit_field(bytes, LJ_THREAD_STACK, 8) + LJ_FRAME_SIZE,
		.limit = usp_luajit_field(bytes, LJ_THREAD_MAXSTACK, 8) + STACK_SPARE_BYTES,
		.cframe_addr =
			usp_luajit_field(bytes, LJ_THREAD_CFRAME, 8) & ~(uint64_t)CFRAME_FLAGS,
	};
	return bytes[LJ_OBJECT_TYPE] == LJ_TYPE_THREAD && may_be_object(ret->global_addr) &&
	       may_be_object(ret->bottom) && ret->limit - ret->bottom < STACK_BYTES_MAX;
}

bool usp_luajit_cframe_read(const struct usp_luajit_abi *abi, struct usp_memory *memory,
			    uint64_t addr, struct usp_luajit_cframe *ret)
{
	uint8_t bytes[CFRAME_SIZE_MAX];
	ret->addr = 0;
	if (!usp_memory_read(memory, addr, bytes, abi->cframe_size))
		return false;
	int32_t results = (int32_t)usp_luajit_field(bytes, abi->cframe_results, 4);
	*ret = (struct usp_luajit_cframe){
		.addr = addr,
		.previous_addr =
			usp_luajit_field(bytes, abi->cframe_previous, 8) & ~(uint64_t)CFRAME_FLAGS,
		.thread_addr = usp_luajit_field(bytes, abi->cframe_thread, 8),
		.pc = usp_luajit_field(bytes, abi->cframe_pc, 8),
		.return_addr = usp_luajit_field(bytes, abi->cframe_size - 8, 8),
		.runs_lua = results >= 0,
	};
	return may_be_object(ret->thread_addr) && ret->return_addr >= 4096 &&
	       ret->previous_addr % CFRAME_ALIGNMENT == 0 && results > -STACK_BYTES_MAX &&
	       results < STACK_BYTES_MAX;
}

bool usp_luajit_activity_read(const struct usp_luajit_layout *layout, struct usp_memory *memory,
			      const struct usp_luajit_thread *thread,
			      struct usp_luajit_activity *ret)
{
	uint32_t vmstate;
	uint64_t jit_base;
	if (!usp_memory_u32(memory, thread->global_addr + layout->vmstate, &vmstate) ||
	    !usp_memory_u64(memory, thread->global_addr + layout->jit_base, &jit_base))
		return false;
	ret->vmstate = (int32_t)vmstate;
	ret->jit_base = jit_base > thread->bottom && jit_base <= thread->limit ? jit_base : 0;
	return ret->vmstate >= LJ_STATE_ASSEMBLE && ret->vmstate <= UINT16_MAX;
}

bool usp_luajit_thread_has_resumed(const struct usp_luajit_layout *layout,
				   struct usp_memory *memory,
				   const struct usp_luajit_thread *thread)
{
	uint64_t addr;
	struct usp_luajit_thread running;
	return usp_memory_u64(memory, thread->global_addr + layout->running_thread, &addr) &&
	       addr != thread->addr && usp_luajit_thread_read(memory, addr, &running) &&
	       running.cframe_addr && running.cframe_addr < thread->cframe_addr;
}

// The stack keeps the remains of frames that have returned. Those in use are on their coroutine's
// chain.
static bool in_use(const struct usp_luajit_abi *abi, struct usp_memory *memory,
		   const struct usp_luajit_thread *thread, uint64_t cframe_addr)
{
	struct usp_luajit_cframe link = { .previous_addr = thread->cframe_addr };
	for (int i = 0; i < NESTED_CFRAMES_MAX && link.previous_addr; i++) {
		if (link.previous_addr == cframe_addr)
			return true;
		if (!usp_luajit_cframe_read(abi, memory, link.previous_addr, &link))
			break;
	}
	return false;
}

bool usp_luajit_cframe_search(const struct usp_luajit_abi *abi, struct usp_memory *memory,
			      uint64_t start, uint64_t end, struct usp_luajit_cframe *cframe_ret,
			      struct usp_luajit_thread *thread_ret)
{
	for (uint64_t addr = start + -start % CFRAME_ALIGNMENT; addr < end;
	     addr += CFRAME_ALIGNMENT) {
		if (!usp_luajit_cframe_read(abi, memory, addr, cframe_ret)) {
			if (!cframe_ret->addr) // The stack's end.
				break;
		} else if ((!cframe_ret->previous_addr || cframe_ret->previous_addr > addr) &&
			   usp_luajit_thread_read(memory, cframe_ret->thread_addr, thread_ret) &&
			   in_use(abi, memory, thread_ret, addr)) {
			return true;
		}
	}
	return false;
}
