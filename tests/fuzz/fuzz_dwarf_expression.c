// Evaluates any sequence of DWARF operations over memory in which every pointer leads somewhere.
#include "../../unwind/expression.h"
#include "base/cursor.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct fuzz_memory memory = fuzz_memory_of(data, size);
	struct usp_cursor cur = usp_cursor_of(data, size);
	struct usp_regs regs = { 0 };
	Dwarf_Op ops[64];
	size_t count = 0;
	if (!usp_cursor_u32(&cur, &regs.known))
		return 0;
	for (Dwarf_Op op = { 0 }; count < USP_COUNT(ops) && usp_cursor_u8(&cur, &op.atom) &&
				  usp_cursor_sleb(&cur, (int64_t *)&op.number);
	     op.offset++) {
		op.number2 = op.number >> 5;
		ops[count++] = op;
	}
	struct usp_expression_input input = {
		.arch = regs.known & 1 ? &usp_arch_x86_64 : &usp_arch_arm64,
		.regs = &regs,
		.memory = &memory.memory,
	};
	uint64_t value;
	usp_expression_evaluate((struct usp_expression){ ops, count }, &input, &value);
	return 0;
}
