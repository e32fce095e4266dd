#include "proto.h"

#include "base/cursor.h"

// GCproto (lj_obj.h). Its arrays follow it in the same allocation.
enum {
	PROTO_INSTRUCTION_COUNT = 12,
	PROTO_CONSTANTS = 32,
	PROTO_CONSTANT_COUNT = 48,
	PROTO_TOTAL_SIZE = 56,
	PROTO_CHUNK_NAME = 64,
	PROTO_FIRST_LINE = 72,
	PROTO_LINE_COUNT = 76,
	PROTO_LINES = 80,
	PROTO_UPVALUE_NAMES = 88,
	PROTO_LOCAL_NAMES = 96,
};

enum {
	SEARCH_MAX = 4096, // Instructions.
	NAMES_SIZE_MAX = 16384,
	COPIES_MAX = 8, // From one slot to another, between a name and its call.
	FIRST_NAME_BYTE =
		7, // Lower values end a list of locals, or stand for a loop's hidden ones.
};

static const struct usp_luajit_name no_name;

static bool holds(const struct usp_luajit_proto *proto, uint64_t addr)
{
	return addr - (proto->bytecode_addr - LJ_PROTO_SIZE) <= proto->size;
}

bool usp_luajit_proto_read(struct usp_memory *memory, uint64_t bytecode_addr,
			   struct usp_luajit_proto *ret)
{
	uint8_t bytes[LJ_PROTO_SIZE];
	if (!usp_memory_read(memory, bytecode_addr - LJ_PROTO_SIZE, bytes, sizeof(bytes)))
		return false;
	*ret = (struct usp_luajit_proto){
		.bytecode_addr = bytecode_addr,
		.constants_addr = usp_luajit_field(bytes, PROTO_CONSTANTS, 8),
		.chunk_name_addr = usp_luajit_field(bytes, PROTO_CHUNK_NAME, 8),
		.lines_addr = usp_luajit_field(bytes, PROTO_LINES, 8),
		.upvalue_names_addr = usp_luajit_field(bytes, PROTO_UPVALUE_NAMES, 8),
		.local_names_addr = usp_luajit_field(bytes, PROTO_LOCAL_NAMES, 8),
		.size = usp_luajit_field(bytes, PROTO_TOTAL_SIZE, 4),
		.instruction_count = usp_luajit_field(bytes, PROTO_INSTRUCTION_COUNT, 4),
		.constant_count = usp_luajit_field(bytes, PROTO_CONSTANT_COUNT, 4),
		.first_line = usp_luajit_field(bytes, PROTO_FIRST_LINE, 4),
		.line_count = usp_luajit_field(bytes, PROTO_LINE_COUNT, 4),
	};
	return bytes[LJ_OBJECT_TYPE] == LJ_TYPE_PROTO && ret->instruction_count &&
	       holds(ret, bytecode_addr + (uint64_t)ret->instruction_count * LJ_INSTRUCTION) &&
	       holds(ret, ret->constants_addr) && (!ret->lines_addr || holds(ret, ret->lines_addr));
}

bool usp_luajit_proto_around(struct usp_memory *memory, uint64_t pc, struct usp_luajit_proto *ret)
{
	struct usp_luajit_instruction instruction;
	uint32_t position;
	for (uint64_t back = 1; back <= SEARCH_MAX; back++) {
		uint64_t addr = pc - back * LJ_INSTRUCTION;
		if (!usp_memory_read(memory, addr, &instruction, sizeof(instruction)))
			break;
		if (instruction.op > LJ_OP_JMP && usp_luajit_proto_read(memory, addr, ret))
			return usp_luajit_proto_position(ret, pc, &position);
	}
	return false;
}

bool usp_luajit_proto_position(const struct usp_luajit_proto *proto, uint64_t pc, uint32_t *ret)
{
	uint64_t offset = pc - proto->bytecode_addr, next = offset / LJ_INSTRUCTION;
	if (offset % LJ_INSTRUCTION || next > proto->instruction_count)
		return false;
	*ret = next ? next - 1 : 0;
	return true;
}

bool usp_luajit_proto_instruction(struct usp_memory *memory, const struct usp_luajit_proto *proto,
				  uint32_t position, struct usp_luajit_instruction *ret)
{
	return position < proto->instruction_count &&
	       usp_memory_read(memory, proto->bytecode_addr + (uint64_t)position * LJ_INSTRUCTION,
			       ret, sizeof(*ret));
}

uint32_t usp_luajit_proto_line(struct usp_memory *memory, const struct usp_luajit_proto *proto,
			       uint32_t position)
{
	size_t width = proto->line_count <= UINT8_MAX ? 1 : proto->line_count <= UINT16_MAX ? 2 : 4;
	uint32_t offset = 0;
	if (!position && !proto->first_line) // A main chunk starts on no line.
		position = 1;
	if (!proto->lines_addr ||
	    (position &&
	     !usp_memory_read(memory, proto->lines_addr + (position - 1) * width, &offset, width)))
		return 0;
	return offset <= proto->line_count ? proto->first_line + offset : 0;
}

// Reads a list of names, which lasts to the prototype's end at most.
static struct usp_cursor read_names(struct usp_memory *memory, const struct usp_luajit_proto *proto,
				    uint64_t addr, uint64_t end, uint8_t *buffer)
{
	size_t size =
		addr && holds(proto, addr) && holds(proto, end) && end > addr ? end - addr : 0;
	return usp_cursor_of(
		buffer, usp_memory_read_some(memory, addr, buffer, USP_MIN(size, NAMES_SIZE_MAX)));
}

static struct usp_luajit_name upvalue_name(struct usp_memory *memory,
					   const struct usp_luajit_proto *proto, unsigned index)
{
	uint8_t buffer[NAMES_SIZE_MAX];
	struct usp_cursor cur = read_names(memory, proto, proto->upvalue_names_addr,
					   proto->local_names_addr, buffer);
	const char *name;
	while (usp_cursor_text(&cur, &name)) {
		if (!index--)
			return (struct usp_luajit_name){
				.addr = proto->upvalue_names_addr + (name - (const char *)buffer),
			};
	}
	return no_name;
}

// Locals are listed in the order in which their scopes start, and fill the slots in that order.
// False if the slot holds none. If the list is cut short, that cannot be told, and no name is
// given.
static bool local_name(struct usp_memory *memory, const struct usp_luajit_proto *proto,
		       uint32_t position, unsigned slot, struct usp_luajit_name *ret)
{
	static const char *const hidden[FIRST_NAME_BYTE] = {
		NULL,	       "(for index)",	"(for limit)", "(for step)", "(for generator)",
		"(for state)", "(for control)",
	};
	uint8_t buffer[NAMES_SIZE_MAX], first;
	struct usp_cursor cur =
		read_names(memory, proto, proto->local_names_addr,
			   proto->bytecode_addr - LJ_PROTO_SIZE + proto->size, buffer);
	const char *rest;
	for (uint64_t start = 0, advance, length;;) {
		uint64_t addr = proto->local_names_addr + (cur.next - buffer);
		if (!usp_cursor_u8(&cur, &first))
			break;
		if (!first)
			return false;
		if ((first >= FIRST_NAME_BYTE && !usp_cursor_text(&cur, &rest)) ||
		    !usp_cursor_uleb(&cur, &advance) || !usp_cursor_uleb(&cur, &length))
			break;
		start += advance;
		if (start > position)
			return false;
		if (position - start < length && !slot--) {
			*ret = first < FIRST_NAME_BYTE
				       ? (struct usp_luajit_name){ 0, hidden[first] }
				       : (struct usp_luajit_name){ addr, NULL };
			return true;
		}
	}
	*ret = no_name;
	return proto->local_names_addr;
}

bool usp_luajit_proto_constant(struct usp_memory *memory, const struct usp_luajit_proto *proto,
			       uint64_t index, uint64_t *ret)
{
	return index < proto->constant_count &&
	       usp_memory_u64(memory, proto->constants_addr - (index + 1) * 8, ret);
}

static struct usp_luajit_name constant_name(struct usp_memory *memory,
					    const struct usp_luajit_proto *proto, uint64_t index)
{
	uint64_t string_addr;
	if (!usp_luajit_proto_constant(memory, proto, index, &string_addr))
		return no_name;
	return (struct usp_luajit_name){ .addr = string_addr + LJ_STRING_TEXT };
}

static bool writes_a(unsigned op)
{
	return (op >= LJ_OP_ISTC && op < LJ_OP_IST) || (op >= LJ_OP_MOV && op < LJ_OP_KNIL) ||
	       op == LJ_OP_UGET || (op >= LJ_OP_FNEW && op < LJ_OP_TSETV && op != LJ_OP_GSET) ||
	       op > LJ_OP_JMP;
}

static bool writes_from_a(unsigned op)
{
	return op == LJ_OP_KNIL || op == LJ_OP_TSETM || (op >= LJ_OP_CALLM && op <= LJ_OP_RETM) ||
	       (op >= LJ_OP_FORI && op < LJ_OP_LOOP);
}

bool usp_luajit_may_write(struct usp_luajit_instruction instruction, unsigned slot)
{
	if (writes_a(instruction.op))
		return instruction.a == slot;
	return writes_from_a(instruction.op) && slot >= instruction.a &&
	       (instruction.op != LJ_OP_KNIL || slot <= instruction.d);
}

// Moves `*position` back to the instruction that last wrote the slot.
static bool find_load(struct usp_memory *memory, const struct usp_luajit_proto *proto,
		      unsigned slot, uint32_t *position, struct usp_luajit_instruction *ret)
{
	for (unsigned i = 0; *position > 1 && i < SEARCH_MAX; i++) {
		if (!usp_luajit_proto_instruction(memory, proto, --*position, ret))
			break;
		if (usp_luajit_may_write(*ret, slot))
			return true;
	}
	return false;
}

static struct usp_luajit_name slot_name(struct usp_memory *memory,
					const struct usp_luajit_proto *proto, uint32_t position,
					unsigned slot)
{
	for (int copies = 0; copies < COPIES_MAX; copies++) {
		struct usp_luajit_name name;
		struct usp_luajit_instruction load;
		if (local_name(memory, proto, position, slot, &name))
			return name;
		if (!find_load(memory, proto, slot, &position, &load))
			break;
		if (load.op == LJ_OP_GGET || load.op == LJ_OP_TGETS)
			return constant_name(memory, proto,
					     load.op == LJ_OP_GGET ? load.d : load.d & UINT8_MAX);
		if (load.op == LJ_OP_UGET)
			return upvalue_name(memory, proto, load.d);
		if (load.op != LJ_OP_MOV)
			break;
		slot = load.d;
	}
	return no_name;
}

static const char *metamethod_name(unsigned op)
{
	static const char *const arithmetic[] = { "__add", "__sub", "__mul", "__div", "__mod" };
	static const struct {
		uint8_t first, end;
		const char *name;
	} others[] = {
		{ LJ_OP_ISLT, LJ_OP_ISLE, "__lt" },	    { LJ_OP_ISLE, LJ_OP_ISEQV, "__le" },
		{ LJ_OP_ISEQV, LJ_OP_ISTC, "__eq" },	    { LJ_OP_UNM, LJ_OP_LEN, "__unm" },
		{ LJ_OP_LEN, LJ_OP_ADDVN, "__len" },	    { LJ_OP_POW, LJ_OP_CAT, "__pow" },
		{ LJ_OP_CAT, LJ_OP_CAT + 1, "__concat" },   { LJ_OP_GGET, LJ_OP_GSET, "__index" },
		{ LJ_OP_GSET, LJ_OP_TGETV, "__newindex" },  { LJ_OP_TGETV, LJ_OP_TSETV, "__index" },
		{ LJ_OP_TSETV, LJ_OP_CALLM, "__newindex" },
	};
	if (op >= LJ_OP_ADDVN && op < LJ_OP_POW)
		return arithmetic[(op - LJ_OP_ADDVN) % USP_COUNT(arithmetic)];
	for (size_t i = 0; i < USP_COUNT(others); i++) {
		if (op >= others[i].first && op < others[i].end)
			return others[i].name;
	}
	return NULL;
}

struct usp_luajit_name usp_luajit_proto_callee(struct usp_memory *memory,
					       const struct usp_luajit_proto *proto,
					       uint32_t position)
{
	struct usp_luajit_instruction call;
	if (!position || !usp_luajit_proto_instruction(memory, proto, position, &call))
		return no_name;
	// A loop keeps its iterator three slots below where it calls it.
	if (call.op >= LJ_OP_CALLM && call.op <= LJ_OP_ITERN)
		return slot_name(memory, proto, position,
				 call.a - (call.op >= LJ_OP_ITERC ? 3 : 0));
	return (struct usp_luajit_name){ .literal = metamethod_name(call.op) };
}
