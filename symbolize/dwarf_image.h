// libdw is not shown a target's file but an image of the few sections that name code. It would
// otherwise read and inflate them all, fail on zstd, and open whatever paths they hold.
#pragma once

#include "base/cursor.h"
#include "target/module.h"

#include <elfutils/libdw.h>

struct usp_dwarf_image {
	Dwarf *dwarf;
	Elf *elf;
	uint8_t *bytes;
	size_t size;
	size_t copied_size; // The rest is mapped from the file, and costs memory only where read.
	struct usp_cursor lines, line_strings, strings; // Zeros follow each.
	// A linker moves the code that it drops to address 0, from where it may reach real code.
	uint64_t first_code_elf_vaddr;
};

// False if the file has no DWARF that can be read. Zeroed storage needs no deinit.
bool usp_dwarf_image_init(struct usp_dwarf_image *image, const struct usp_module *file);
void usp_dwarf_image_deinit(struct usp_dwarf_image *image);

// Every use of an image lies between these. A page that its file has lost reads as zeros, where it
// would raise SIGBUS; the end then returns false.
void usp_dwarf_image_guard_begin(void);
bool usp_dwarf_image_guard_end(void);
