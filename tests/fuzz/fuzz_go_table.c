// Asks a damaged table of Go functions about each address of a small program.
#include "../../unwind/go.h"
#include "fuzz.h"

enum {
	TEXT_START = 0x1000,
	TEXT_SIZE = 256,
	WORDS = 9, // Of the header.
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	// One byte stands for each word of the header, so that its offsets are mostly in range.
	uint64_t header[WORDS];
	if (size < WORDS)
		return 0;
	for (size_t i = 0; i < WORDS; i++)
		header[i] = data[i];
	header[0] = UINT64_C(0x08010000fffffff0) + (data[0] & 1);
	USP_CLEANUP(usp_freep) uint8_t *bytes = usp_alloc(sizeof(header) + size);
	memcpy(bytes, header, sizeof(header));
	memcpy(bytes + sizeof(header), data, size);
	struct usp_go_table *table =
		usp_go_table_create_from(bytes, sizeof(header) + size, TEXT_START);
	for (uint64_t pc = TEXT_START; table && pc < TEXT_START + TEXT_SIZE; pc += 7) {
		struct usp_go_function function;
		struct usp_go_line line;
		struct usp_rule rule;
		if (usp_go_table_find(table, pc, &function))
			usp_go_table_lines(table, &function, pc, &line, 1);
		usp_go_rule(table, pc & 2 ? &usp_arch_x86_64 : &usp_arch_arm64, pc, pc & 1, &rule);
	}
	usp_go_table_destroy(table);
	return 0;
}
