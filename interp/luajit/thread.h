// A coroutine (lua_State), and the frames that the interpreter keeps for it on the C stack.
#pragma once

#include "layout.h"

struct usp_luajit_thread {
	uint64_t addr, global_addr;
	uint64_t base; // Stale while bytecode or a trace runs.
	uint64_t bottom, limit; // The bases of its frames lie between these.
	uint64_t cframe_addr; // Its innermost C frame, or 0.
};

// One entry into the interpreter.
struct usp_luajit_cframe {
	uint64_t addr;
	uint64_t previous_addr; // The same coroutine's next one outwards, or 0.
	uint64_t thread_addr, pc, return_addr;
	bool runs_lua; // If not, it only catches the errors of C code, such as the compiler's.
};

// What a Lua state as a whole is doing.
struct usp_luajit_activity {
	int32_t vmstate;
	uint64_t jit_base; // Nonzero while this coroutine is in a trace.
};

// These return false for what cannot be read, or cannot be such a structure.
bool usp_luajit_thread_read(struct usp_memory *memory, uint64_t addr,
			    struct usp_luajit_thread *ret);
bool usp_luajit_cframe_read(const struct usp_luajit_abi *abi, struct usp_memory *memory,
			    uint64_t addr, struct usp_luajit_cframe *ret);
bool usp_luajit_activity_read(const struct usp_luajit_layout *layout, struct usp_memory *memory,
			      const struct usp_luajit_thread *thread,
			      struct usp_luajit_activity *ret);

// Whether the coroutine that runs is another, whose C frame lies further in.
bool usp_luajit_thread_has_resumed(const struct usp_luajit_layout *layout,
				   struct usp_memory *memory,
				   const struct usp_luajit_thread *thread);

// Searches the C stack from `start` to `end` for a C frame that is in use.
bool usp_luajit_cframe_search(const struct usp_luajit_abi *abi, struct usp_memory *memory,
			      uint64_t start, uint64_t end, struct usp_luajit_cframe *cframe_ret,
			      struct usp_luajit_thread *thread_ret);
