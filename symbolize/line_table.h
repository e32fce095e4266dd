// The line table of one unit (DWARF 2 to 5, section 6.2). libdw would expand it to some 80 bytes a
// row, which is 80 MB for a Python built with LTO, and mix the rows of code that the linker dropped
// with real ones. This keeps a place in the table's program every so many rows, and runs from
// there.
#pragma once

#include "dwarf_image.h"

struct usp_line_table;

struct usp_source_file {
	const char *folder; // Or NULL.
	const char *name; // NULL if the table has no such file.
};

// Borrows the image. A table that is damaged holds what came before the damage.
struct usp_line_table *usp_line_table_create(const struct usp_dwarf_image *image, uint64_t offset);
void usp_line_table_destroy(struct usp_line_table *table);
// How many bytes of the section it has read.
size_t usp_line_table_stored_size(const struct usp_line_table *table);
// Where a linker has folded equal functions into one, each keeps its lines. `function_line` is
// where the wanted one starts, or 0.
bool usp_line_table_find(const struct usp_line_table *table, uint64_t elf_vaddr,
			 uint32_t function_line, uint32_t *file_ret, uint32_t *line_ret);
// The strings lie in the image.
struct usp_source_file usp_line_table_file(const struct usp_line_table *table, uint64_t index);
