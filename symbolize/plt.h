// Linkers give the stubs of the procedure linkage table no symbols. Each jumps through a slot of
// the global offset table, and the relocation of that slot names the function.
#pragma once

#include "symbol_table.h"

struct usp_plt_stub {
	uint64_t elf_vaddr;
	uint32_t size;
	uint32_t symbol_index; // In .dynsym.
	uint64_t resolver_elf_vaddr; // Of an ifunc, where there is no symbol.
};

struct usp_plt {
	struct usp_plt_stub *items; // Sorted.
	size_t count, capacity;
};

void usp_plt_init(struct usp_plt *plt, const struct usp_module *module);
void usp_plt_deinit(struct usp_plt *plt);
// "NAME@plt", in `text`, or NULL. `functions` are the module's.
const char *usp_plt_find(const struct usp_plt *plt, const struct usp_module *module,
			 const struct usp_symbol_table *functions, uint64_t elf_vaddr,
			 struct usp_buffer *text);
