#include "trace.h"

// GCtrace, SnapShot and IRIns (lj_jit.h, lj_ir.h).
enum {
	TRACE_SNAPSHOT_COUNT = 10,
	TRACE_IR = 32,
	TRACE_SNAPSHOTS = 48,
	TRACE_ENTRIES = 56,
	TRACE_CODE_SIZE = 84,
	TRACE_CODE = 88,
	TRACE_LOOP_OFFSET = 96,
	TRACE_STACK_SIZE = 102,
	TRACE_NUMBER = 104,
	TRACE_LINK = 106,
	TRACE_SIZE = 108,

	SNAPSHOT_FIRST_ENTRY = 0,
	SNAPSHOT_FIRST_IR = 4,
	SNAPSHOT_CODE_OFFSET = 6,
	SNAPSHOT_ENTRY_COUNT = 10,
	SNAPSHOT_SIZE = 12,

	IR_SIZE = 8,
	IR_OPCODE = 5,
	IR_EQ = 8, // After the eight comparisons of order.
	IR_NE = 9,
	IR_FIRST_VARIABLE = 0x8000,
	LINK_SLOT = 1, // An entry for it only marks a tail call.
};

enum {
	CODE_SIZE_MAX = 64 * 1024,
	WINDOW_SIZE = 1024,
	WINDOW_OVERLAP = 16,
	HEAD_SIZE_MAX = 256, // Of what a trace runs before it stores its number.
	HINT_SHIFT = 6,
};

// One search for the trace around an address.
struct finder {
	const struct usp_luajit_layout *layout;
	struct usp_memory *memory;
	uint64_t traces_addr, code_addr;
	struct usp_luajit_trace *trace;
	uint64_t number;
};

// Numbers and addresses are used again after a flush, so only the trace itself can confirm one.
static bool try_number(struct finder *finder, uint64_t number)
{
	uint8_t bytes[TRACE_SIZE];
	uint64_t addr;
	if (!number || number > UINT16_MAX ||
	    !usp_memory_u64(finder->memory, finder->traces_addr + 8 * number, &addr) || !addr ||
	    !usp_memory_read(finder->memory, addr, bytes, sizeof(bytes)))
		return false;
	struct usp_luajit_trace *trace = finder->trace;
	*trace = (struct usp_luajit_trace){
		.ir_addr = usp_luajit_field(bytes, TRACE_IR, 8),
		.snapshots_addr = usp_luajit_field(bytes, TRACE_SNAPSHOTS, 8),
		.entries_addr = usp_luajit_field(bytes, TRACE_ENTRIES, 8),
		.code_addr = usp_luajit_field(bytes, TRACE_CODE, 8),
		.code_size = usp_luajit_field(bytes, TRACE_CODE_SIZE, 4),
		.loop_offset = usp_luajit_field(bytes, TRACE_LOOP_OFFSET, 4),
		.snapshot_count = usp_luajit_field(bytes, TRACE_SNAPSHOT_COUNT, 2),
		.stack_size = usp_luajit_field(bytes, TRACE_STACK_SIZE, 2),
		.link = usp_luajit_field(bytes, TRACE_LINK, 2),
	};
	finder->number = number;
	return bytes[LJ_OBJECT_TYPE] == LJ_TYPE_TRACE &&
	       usp_luajit_field(bytes, TRACE_NUMBER, 2) == number && trace->snapshot_count &&
	       finder->code_addr - trace->code_addr < trace->code_size;
}

// Each trace starts by storing its number: mov dword [r14+vmstate], number.
static bool search_x86_64(struct finder *finder)
{
	const size_t store_size = 7;
	uint64_t store = 0x86c741 | (uint64_t)(finder->layout->vmstate - finder->layout->dispatch)
					    << 24;
	uint8_t code[WINDOW_SIZE + WINDOW_OVERLAP];
	uint64_t start = (finder->code_addr + HEAD_SIZE_MAX) & -(uint64_t)WINDOW_SIZE;
	for (size_t back = 0; back <= CODE_SIZE_MAX; back += WINDOW_SIZE) {
		size_t got = usp_memory_read_some(finder->memory, start - back, code, sizeof(code));
		bool passed_a_start = false;
		for (const uint8_t *at = code;
		     (at = memmem(at, got - (at - code), &store, store_size)) &&
		     at + store_size + 4 <= code + got;
		     at++) {
			uint64_t number = usp_luajit_field(at, store_size, 4);
			if (try_number(finder, number))
				return true;
			passed_a_start |= start - back + (at - code) <= finder->code_addr;
		}
		if (passed_a_start || (back && !got))
			break;
	}
	return false;
}

// Each trace ends with its exit stubs: str x30, [sp]; a call; movz w0, #number.
static bool search_arm64(struct finder *finder)
{
	uint32_t code[(WINDOW_SIZE + WINDOW_OVERLAP) / 4];
	for (size_t done = 0; done <= CODE_SIZE_MAX; done += WINDOW_SIZE) {
		size_t got =
			usp_memory_read_some(finder->memory, (finder->code_addr & ~3ull) + done,
					     code, sizeof(code)) /
			4;
		for (size_t i = 0; i + 3 < got; i++) {
			if (code[i] != 0xf90003fe)
				continue;
			// A far call takes two instructions.
			uint32_t move = code[i + 2] >> 21 == 0x294 ? code[i + 2] : code[i + 3];
			if ((move & 0xffe0001f) == 0x52800000)
				return try_number(finder, move >> 5 & UINT16_MAX);
		}
		if (got < USP_COUNT(code))
			break;
	}
	return false;
}

bool usp_luajit_trace_find(struct usp_luajit *vm, struct usp_memory *memory, uint64_t global_addr,
			   int32_t vmstate, const struct usp_frame *frame,
			   struct usp_luajit_trace *ret)
{
	const struct usp_luajit_layout *layout = vm->layout;
	struct finder finder = { layout, memory, 0, usp_frame_address(frame), ret, 0 };
	if (!layout->traces ||
	    !usp_memory_u64(memory, global_addr + layout->traces, &finder.traces_addr))
		return false;
	// The state names no trace on arm64, nor in the collector, and just after a jump another.
	uint64_t key = finder.code_addr >> HINT_SHIFT | UINT64_C(1) << 63, hint;
	if (try_number(&finder, vmstate) ||
	    (usp_memo_get(&vm->trace_hints, key, &hint) && try_number(&finder, hint)))
		return true;
	if (!(layout->abi == &usp_luajit_x86_64 ? search_x86_64(&finder) : search_arm64(&finder)))
		return false;
	usp_memo_put(&vm->trace_hints, key, &finder.number);
	return true;
}

bool usp_luajit_trace_locate(const struct usp_luajit_layout *layout, struct usp_memory *memory,
			     const struct usp_luajit_trace *trace, uint64_t offset, size_t *ret)
{
	uint64_t units = layout->abi == &usp_luajit_arm64 ? offset / 4 : offset;
	size_t low = 0, high = trace->snapshot_count;
	while (low < high) {
		size_t middle = (low + high) / 2;
		uint16_t start;
		if (!usp_memory_read(memory,
				     trace->snapshots_addr + middle * SNAPSHOT_SIZE +
					     SNAPSHOT_CODE_OFFSET,
				     &start, sizeof(start)))
			return false;
		if (start <= units)
			low = middle + 1;
		else
			high = middle;
	}
	*ret = low - 1;
	return low;
}

bool usp_luajit_trace_is_leaving(const struct usp_luajit_layout *layout,
				 const struct usp_luajit_trace *trace, uint64_t offset)
{
	// All that follows the store is to give back the stack, and to jump.
	size_t size = trace->stack_size ? 8 : 4;
	if (layout->abi == &usp_luajit_x86_64)
		size = 5 + (!trace->stack_size ? 0 : trace->stack_size <= INT8_MAX ? 4 : 7);
	return trace->link && !trace->loop_offset && trace->code_size - offset <= size;
}

bool usp_luajit_snapshot_read(struct usp_memory *memory, const struct usp_luajit_trace *trace,
			      size_t index, struct usp_luajit_snapshot *ret)
{
	uint8_t bytes[SNAPSHOT_SIZE], opcode;
	if (!usp_memory_read(memory, trace->snapshots_addr + index * SNAPSHOT_SIZE, bytes,
			     sizeof(bytes)))
		return false;
	ret->ir_addr = trace->ir_addr;
	ret->entry_count = bytes[SNAPSHOT_ENTRY_COUNT];
	uint64_t entries_addr =
		trace->entries_addr + 4 * usp_luajit_field(bytes, SNAPSHOT_FIRST_ENTRY, 4);
	uint64_t first_addr =
		trace->ir_addr + IR_SIZE * usp_luajit_field(bytes, SNAPSHOT_FIRST_IR, 2);
	if (!usp_memory_read(memory, entries_addr, ret->entries, 4 * (ret->entry_count + 2)) ||
	    !usp_memory_read(memory, first_addr + IR_OPCODE, &opcode, 1))
		return false;
	uint64_t place = usp_luajit_field((const uint8_t *)ret->entries, 4 * ret->entry_count, 8);
	ret->pc = place >> 8;
	ret->base_offset = (place & UINT8_MAX) * LJ_SLOT;
	// The first snapshot is the trace's entry, and the last of one that does not loop its end.
	bool may_test = index && (trace->loop_offset || index + 1 < trace->snapshot_count);
	ret->test = !may_test || opcode > IR_NE ? USP_LUAJIT_TEST_NONE
		    : opcode >= IR_EQ		? USP_LUAJIT_TEST_EQUALITY
						: USP_LUAJIT_TEST_ORDER;
	return true;
}

bool usp_luajit_snapshot_holds(const struct usp_luajit_snapshot *snapshot, uint64_t slot)
{
	for (size_t i = 0; i < snapshot->entry_count; i++) {
		if (snapshot->entries[i] >> 24 == slot)
			return true;
	}
	return false;
}

enum usp_luajit_slot usp_luajit_snapshot_slot(struct usp_memory *memory,
					      const struct usp_luajit_snapshot *snapshot,
					      uint64_t slot, uint64_t *ret)
{
	for (size_t i = 0; slot != LINK_SLOT && i < snapshot->entry_count; i++) {
		uint64_t reference = snapshot->entries[i] & UINT16_MAX;
		if (snapshot->entries[i] >> 24 != slot)
			continue;
		// A constant's value follows its instruction.
		bool constant =
			reference < IR_FIRST_VARIABLE &&
			usp_memory_u64(memory, snapshot->ir_addr + IR_SIZE * (reference + 1), ret);
		return constant ? USP_LUAJIT_SLOT_CONSTANT : USP_LUAJIT_SLOT_UNKNOWN;
	}
	// Above the trace's own frame, the Lua stack holds only the remains of earlier calls.
	return slot <= LINK_SLOT ? USP_LUAJIT_SLOT_UNCHANGED : USP_LUAJIT_SLOT_UNKNOWN;
}
