// From a position among a function's instructions to its line.
#pragma once

#include "base/buffer.h"
#include "interp/code.h"
#include "objects.h"

// The insns_info of an instruction sequence.
struct usp_ruby_line_source {
	uint64_t entries_addr, index_addr;
	uint32_t entry_count, position_count;
};

// Appends a table for the `extra` of a usp_code. It is empty for a function that is too long.
bool usp_ruby_copy_lines(const struct usp_ruby_reader *reader,
			 const struct usp_ruby_line_source *source, struct usp_buffer *table);
// 0 if unknown.
uint32_t usp_ruby_line_at(const struct usp_code *code, uint32_t position);
