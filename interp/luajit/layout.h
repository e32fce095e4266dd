// What is known of one build of LuaJIT 2.1, and how it is found out.
#pragma once

#include "base/memo.h"
#include "interp/runtime.h"

// Offsets that all builds with 64-bit references share (lj_obj.h, lj_jit.h). probe.c confirms them
// against the interpreter's own instructions.
enum {
	LJ_SLOT = 8,
	LJ_FRAME_SIZE = 2 * LJ_SLOT, // Below each base: the function, then the link to its caller.
	LJ_INSTRUCTION = 4,
	LJ_TAG_SHIFT = 47, // Above it, a value holds its type, inverted.

	LJ_OBJECT_TYPE = 9,
	LJ_TYPE_THREAD = 6,
	LJ_TYPE_PROTO = 7,
	LJ_TYPE_FUNCTION = 8,
	LJ_TYPE_TRACE = 9,

	LJ_THREAD_GLOBAL = 16,
	LJ_THREAD_BASE = 32,
	LJ_THREAD_MAXSTACK = 48,
	LJ_THREAD_STACK = 56,
	LJ_THREAD_CFRAME = 80,
	LJ_THREAD_SIZE = 88,

	LJ_FUNCTION_ID = 10,
	LJ_FUNCTION_BYTECODE = 32,
	LJ_FUNCTION_SIZE = 40,
	LJ_ID_LUA = 0,
	LJ_ID_C = 1, // Higher ids are those of built-in functions.

	LJ_STRING_TEXT = 24,
};

// global_State.vmstate, which on x86_64 is the trace's number while one runs.
enum {
	LJ_STATE_INTERPRETER = -1,
	LJ_STATE_C = -2,
	LJ_STATE_GC = -3,
	LJ_STATE_TRACE_EXIT = -4,
	LJ_STATE_RECORD = -5,
	LJ_STATE_ASSEMBLE = -7,
};

// The interpreter's frame on the C stack, and its registers (lj_frame.h, vm_*.dasc).
struct usp_luajit_abi {
	const struct usp_arch *arch;
	uint32_t cframe_size;
	uint32_t cframe_previous, cframe_thread, cframe_pc, cframe_results;
	// What lies below the frame's top, word by word: the return address, then these registers.
	uint8_t saved_regs[11];
	size_t saved_count; // With the return address.
	unsigned base_reg, pc_reg;
	unsigned kept_base_reg; // Where the base waits during calls that do not store it.
};

extern const struct usp_luajit_abi usp_luajit_x86_64, usp_luajit_arm64;

// Instructions at which the unwind table is wrong: it has one rule for each whole routine.
struct usp_luajit_span {
	uint32_t start, end; // From the interpreter's start.
	uint32_t depth; // From sp to the frame's top.
	uint8_t saved_count; // How many of the saved words are on the stack.
	bool is_routine; // It was called by the interpreter or by a trace, and calls nothing.
	bool leaves_trace; // The trace's frame, of unknown size, is still there.
};

enum {
	USP_LUAJIT_SPANS_MAX = 64,
	USP_LUAJIT_FFI_CALL_SIZE_MAX = 256, // vm_ffi_call follows the interpreter, in its own FDE.
	USP_LUAJIT_BUILTIN_IDS = 256,
};

// Per file.
struct usp_luajit_layout {
	const struct usp_luajit_abi *abi;
	uint64_t interpreter_elf_vaddr, interpreter_size;
	// From global_State. `traces` is 0 in a build without the compiler.
	uint32_t vmstate, running_thread, jit_base, traces;
	uint32_t dispatch; // Of r14 on x86_64.
	struct usp_luajit_span spans[USP_LUAJIT_SPANS_MAX];
	size_t span_count;

	char version[48];
	char *builtins[USP_LUAJIT_BUILTIN_IDS]; // By id: "string.rep", or NULL.
	USP_VECTOR(char *) lua_builtins; // Those written in Lua, which have no id.
};

// Per process.
struct usp_luajit {
	const struct usp_luajit_layout *layout;
	const struct usp_module *module;
	uint64_t interpreter_addr;
	struct usp_code_table *codes;
	struct usp_memo entry_sites; // The return addresses seen in interpreter frames.
	struct usp_memo needs; // For each thread: what its last capture read.
	struct usp_memo trace_hints; // From an address of compiled code to a likely trace number.
};

static inline bool usp_luajit_in_interpreter(const struct usp_luajit *vm,
					     const struct usp_frame *frame)
{
	return usp_frame_address(frame) - vm->interpreter_addr < vm->layout->interpreter_size;
}

static inline bool usp_luajit_in_anonymous_code(const struct usp_frame *frame)
{
	return !frame->mapping || !frame->mapping->module;
}

static inline uint64_t usp_luajit_untagged(uint64_t value)
{
	return value & ((UINT64_C(1) << LJ_TAG_SHIFT) - 1);
}

static inline bool usp_luajit_has_tag(uint64_t value, unsigned type)
{
	return ~value >> LJ_TAG_SHIFT == type;
}

// A field of a structure whose bytes were read whole.
static inline uint64_t usp_luajit_field(const uint8_t *bytes, size_t offset, size_t size)
{
	uint64_t value = 0;
	memcpy(&value, bytes + offset, size);
	return value;
}

// NULL if the file holds no interpreter that can be read.
struct usp_luajit_layout *usp_luajit_layout_create(struct usp_module *module);
void usp_luajit_layout_destroy(struct usp_luajit_layout *layout);

// Fills in the offsets and spans from the machine code of the interpreter and of what follows it.
// Returns NULL, or why it cannot.
const char *usp_luajit_probe(struct usp_luajit_layout *layout, const uint8_t *code, size_t size);
// NULL if the usual rule holds for the frame.
const struct usp_luajit_span *usp_luajit_span_of(const struct usp_luajit *vm,
						 const struct usp_frame *frame);

// Fills in the names of built-in functions from constants that hold the libraries' descriptions.
void usp_luajit_name_builtins(struct usp_luajit_layout *layout, const uint8_t *bytes, size_t size);
