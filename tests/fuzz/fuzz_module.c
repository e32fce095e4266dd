// An ELF file, from its headers to the names of its code.
#include "fuzz.h"

#include "symbolize/symbolize.h"
#include "target/module_file.h"

enum {
	ADDRESSES_PER_SEGMENT = 64,
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	USP_CLEANUP(usp_module_unrefp)
	struct usp_module *module = usp_module_of_bytes(data, size, "/nonexistent/module");
	if (!module)
		return 0;
	uint64_t elf_vaddr, extent;
	usp_module_symbol(module, "main", &elf_vaddr, &extent);
	usp_module_section(module, ".text", &elf_vaddr, &extent);
	struct usp_symbolizer *symbolizer = usp_symbolizer_create(NULL, 0);
	for (size_t i = 0; i < USP_MIN(module->segment_count, 16); i++) {
		const struct usp_segment *segment = &module->segments[i];
		for (size_t part = 0; segment->flags & PF_X && part < ADDRESSES_PER_SEGMENT; part++)
			usp_symbolize(symbolizer, module,
				      segment->elf_vaddr +
					      segment->memory_size / ADDRESSES_PER_SEGMENT * part,
				      USP_DETAIL_LINES);
	}
	usp_symbolizer_destroy(symbolizer);
	return 0;
}
