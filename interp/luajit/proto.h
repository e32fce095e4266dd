// A Lua function's prototype: its bytecode, its lines, and the names that its calls suggest.
#pragma once

#include "layout.h"

// Opcodes up to JMP are the same in all builds (lj_bc.h). After it come bit operators in some, and
// then the functions' headers.
enum {
	LJ_OP_ISLT = 0,
	LJ_OP_ISLE = 2,
	LJ_OP_ISEQV = 4,
	LJ_OP_ISTC = 12,
	LJ_OP_IST = 14,
	LJ_OP_ISTYPE = 16,
	LJ_OP_MOV = 18,
	LJ_OP_UNM = 20,
	LJ_OP_LEN = 21,
	LJ_OP_ADDVN = 22,
	LJ_OP_POW = 37,
	LJ_OP_CAT = 38,
	LJ_OP_KNIL = 44,
	LJ_OP_UGET = 45,
	LJ_OP_USETV = 46,
	LJ_OP_UCLO = 50,
	LJ_OP_FNEW = 51,
	LJ_OP_GGET = 54,
	LJ_OP_GSET = 55,
	LJ_OP_TGETV = 56,
	LJ_OP_TGETS = 57,
	LJ_OP_TSETV = 60,
	LJ_OP_TSETM = 63,
	LJ_OP_CALLM = 65,
	LJ_OP_CALL = 66,
	LJ_OP_CALLMT = 67,
	LJ_OP_CALLT = 68,
	LJ_OP_ITERC = 69,
	LJ_OP_ITERN = 70,
	LJ_OP_RETM = 73,
	LJ_OP_RET = 74,
	LJ_OP_FORI = 77,
	LJ_OP_FORL = 79,
	LJ_OP_ITERL = 82,
	LJ_OP_LOOP = 85,
	LJ_OP_JMP = 88,
};

struct usp_luajit_instruction {
	uint8_t op, a;
	uint16_t d; // Or C in its low byte and B in its high one.
};

struct usp_luajit_proto {
	uint64_t bytecode_addr, constants_addr, chunk_name_addr;
	uint64_t lines_addr, upvalue_names_addr, local_names_addr; // 0 in stripped bytecode.
	uint32_t size, instruction_count, constant_count, first_line, line_count;
};

// Text in the target, ended by a NUL, or text of ours, or neither.
struct usp_luajit_name {
	uint64_t addr;
	const char *literal;
};

enum {
	LJ_PROTO_SIZE = 104, // Its bytecode follows.
};

// The first line of a built-in function that is written in Lua. Its chunk's name is its own.
#define LJ_BUILTIN_LINE UINT32_MAX

bool usp_luajit_proto_read(struct usp_memory *memory, uint64_t bytecode_addr,
			   struct usp_luajit_proto *ret);
// Finds the prototype from an address in its bytecode.
bool usp_luajit_proto_around(struct usp_memory *memory, uint64_t pc, struct usp_luajit_proto *ret);
// A position is the index of an instruction, and a pc points just past the one being run.
bool usp_luajit_proto_position(const struct usp_luajit_proto *proto, uint64_t pc, uint32_t *ret);
bool usp_luajit_proto_instruction(struct usp_memory *memory, const struct usp_luajit_proto *proto,
				  uint32_t position, struct usp_luajit_instruction *ret);
// Position 0 is the header, on the function's first line. Gives 0 if there are no lines.
uint32_t usp_luajit_proto_line(struct usp_memory *memory, const struct usp_luajit_proto *proto,
			       uint32_t position);
// Gives the address of a constant string.
bool usp_luajit_proto_constant(struct usp_memory *memory, const struct usp_luajit_proto *proto,
			       uint64_t index, uint64_t *ret);
bool usp_luajit_may_write(struct usp_luajit_instruction instruction, unsigned slot);
// The name by which the instruction at `position` knows what it calls, as in debug.traceback.
struct usp_luajit_name usp_luajit_proto_callee(struct usp_memory *memory,
					       const struct usp_luajit_proto *proto,
					       uint32_t position);
