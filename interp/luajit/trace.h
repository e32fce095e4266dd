// A compiled trace, and the snapshots from which it can rebuild the interpreter's state.
#pragma once

#include "layout.h"

struct usp_luajit_trace {
	uint64_t ir_addr, snapshots_addr, entries_addr, code_addr;
	uint32_t code_size, loop_offset; // The latter is 0 unless it loops.
	uint16_t snapshot_count, stack_size, link;
};

// What a snapshot's first instruction tests. Its pc is then that of the branch that was not taken.
enum usp_luajit_test {
	USP_LUAJIT_TEST_NONE,
	USP_LUAJIT_TEST_ORDER,
	USP_LUAJIT_TEST_EQUALITY,
};

struct usp_luajit_snapshot {
	uint64_t ir_addr;
	uint64_t pc; // Of the instruction to be run next.
	uint32_t base_offset; // From jit_base to the innermost base.
	enum usp_luajit_test test;
	size_t entry_count;
	uint32_t entries[UINT8_MAX + 2];
};

enum usp_luajit_slot {
	USP_LUAJIT_SLOT_UNCHANGED,
	USP_LUAJIT_SLOT_CONSTANT,
	USP_LUAJIT_SLOT_UNKNOWN,
};

// Finds the trace that holds a native frame's pc.
bool usp_luajit_trace_find(struct usp_luajit *vm, struct usp_memory *memory, uint64_t global_addr,
			   int32_t vmstate, const struct usp_frame *frame,
			   struct usp_luajit_trace *ret);
// Finds the last snapshot at or before an offset into the machine code.
bool usp_luajit_trace_locate(const struct usp_luajit_layout *layout, struct usp_memory *memory,
			     const struct usp_luajit_trace *trace, uint64_t offset, size_t *ret);
// Whether the code at an offset has moved jit_base to where the next trace wants it.
bool usp_luajit_trace_is_leaving(const struct usp_luajit_layout *layout,
				 const struct usp_luajit_trace *trace, uint64_t offset);

bool usp_luajit_snapshot_read(struct usp_memory *memory, const struct usp_luajit_trace *trace,
			      size_t index, struct usp_luajit_snapshot *ret);
bool usp_luajit_snapshot_holds(const struct usp_luajit_snapshot *snapshot, uint64_t slot);
// Slot 0 is that of the function whose base is jit_base. A constant function has no tag.
enum usp_luajit_slot usp_luajit_snapshot_slot(struct usp_memory *memory,
					      const struct usp_luajit_snapshot *snapshot,
					      uint64_t slot, uint64_t *ret);
