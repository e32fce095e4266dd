// Functions, inlined calls, files and lines from DWARF.
#pragma once

#include "debug_file.h"
#include "demangle.h"

#include "symbolize/symbolize.h"

struct usp_symbol_list {
	struct usp_symbol *items;
	size_t count, capacity;
};

// Belongs to one thread.
struct usp_dwarf_names;

// NULL if the file, which is the module or its debug file, has no DWARF that can be read. All three
// must outlive the result.
struct usp_dwarf_names *usp_dwarf_names_create(const struct usp_debug_dirs *dirs,
					       const struct usp_module *module,
					       const struct usp_module *file);
void usp_dwarf_names_destroy(struct usp_dwarf_names *names);
// Roughly the memory that it holds.
size_t usp_dwarf_names_size(const struct usp_dwarf_names *names);
// Fills an empty list, innermost first. The last has no name if only its line is known. The strings
// last as long as `names`.
void usp_dwarf_names_find(struct usp_dwarf_names *names, struct usp_demangler *demangler,
			  uint64_t elf_vaddr, struct usp_symbol_list *list);
