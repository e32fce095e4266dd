// libdw is not shown a target's file but an image of the few sections that name code. It would
// otherwise read and inflate them all, fail on zstd, and open whatever paths they hold.
#pragma once

#include "section.h"

#include "base/cursor.h"

#include <elfutils/libdw.h>

enum usp_dwarf_section {
	USP_DWARF_INFO,
	USP_DWARF_ABBREV,
	USP_DWARF_STR,
	USP_DWARF_STR_OFFSETS,
	USP_DWARF_RNGLISTS,
	USP_DWARF_LINE, // From here on, a split unit uses its skeleton's.
	USP_DWARF_LINE_STR,
	USP_DWARF_ADDR,
	USP_DWARF_RANGES,
	USP_DWARF_ARANGES,
	USP_DWARF_SECTION_COUNT,
};

// What an image is made of. A section that is absent is empty.
struct usp_dwarf_source {
	const struct usp_module *file;
	struct usp_section sections[USP_DWARF_SECTION_COUNT];
	bool is_split; // The sections' names end in ".dwo".
	bool copy_all; // Then the image does not need the file.
	uint64_t first_code_elf_vaddr;
};

struct usp_dwarf_image {
	Dwarf *dwarf;
	Elf *elf;
	uint8_t *bytes;
	size_t size;
	size_t copied_size; // The rest is mapped from the file, and costs memory only where read.
	struct usp_cursor sections[USP_DWARF_SECTION_COUNT]; // Zeros follow each.
	// A linker moves the code that it drops to address 0, from where it may reach real code.
	uint64_t first_code_elf_vaddr;
};

// False if a section is damaged or too large.
bool usp_dwarf_source_describe(const struct usp_module *file, bool is_split,
			       struct usp_dwarf_source *ret);

// False if there is no DWARF that can be read. Zeroed storage needs no deinit.
bool usp_dwarf_image_init(struct usp_dwarf_image *image, const struct usp_dwarf_source *source);
void usp_dwarf_image_deinit(struct usp_dwarf_image *image);

// Every use of an image lies between these. A page that its file has lost reads as zeros, where it
// would raise SIGBUS; the end then returns false.
void usp_dwarf_image_guard_begin(void);
bool usp_dwarf_image_guard_end(void);
