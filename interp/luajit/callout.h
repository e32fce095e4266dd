// Finds the way from a stretch of a trace to the C code that it is in, through inlined functions
// that left no snapshot. Of several possible ways, it keeps the part that they share.
#pragma once

#include "value.h"

enum {
	USP_LUAJIT_WAY_MAX = 8,
};

// What a trace had called when the sample was taken.
struct usp_luajit_callee {
	uint64_t function_addr; // Or 0.
	bool is_routine; // It is part of LuaJIT.
	bool is_collector;
};

struct usp_luajit_way {
	size_t first_part, last_part;
	size_t length; // 0 unless the parts are one.
	struct usp_luajit_turn {
		uint32_t position;
		bool enters; // If not, this is the way's end.
		struct usp_luajit_frame callee;
	} turns[USP_LUAJIT_WAY_MAX];
};

struct usp_luajit_callout {
	const struct usp_luajit_layout *layout;
	struct usp_memory *memory;
	struct usp_luajit_callee callee;
	unsigned functions_seen;
	struct usp_luajit_way current;
	// An FFI function may end in a jump to another, so its address rules nothing out unless
	// some other call has the right one.
	struct usp_luajit_way any, likely;
	bool has_any, has_likely, has_match;
};

void usp_luajit_callout_init(struct usp_luajit_callout *callout,
			     const struct usp_luajit_layout *layout, struct usp_memory *memory,
			     struct usp_luajit_callee callee);
// Call these with rising numbers for the parts of the stretch.
void usp_luajit_callout_search(struct usp_luajit_callout *callout, size_t part,
			       const struct usp_luajit_scope *scope);
void usp_luajit_callout_add(struct usp_luajit_callout *callout, size_t part, uint32_t position);
// NULL if nothing in the stretch seems to call C.
const struct usp_luajit_way *usp_luajit_callout_way(const struct usp_luajit_callout *callout);
