// An interpreter's C functions, recognised by their machine code, since no stripped file names
// them. All addresses are ELF addresses.
#pragma once

#include "interp/branches.h"
#include "target/module.h"

enum { USP_ROUTINE_PARTS = 4 };

// A compiler may have split a function into a hot part, which comes first, and cold ones.
struct usp_routine {
	struct usp_routine_part {
		uint64_t start, size;
	} parts[USP_ROUTINE_PARTS]; // The unused ones are empty.
};

static inline bool usp_routine_has(const struct usp_routine *routine, uint64_t elf_vaddr)
{
	for (size_t i = 0; i < USP_ROUTINE_PARTS; i++) {
		if (elf_vaddr - routine->parts[i].start < routine->parts[i].size)
			return true;
	}
	return false;
}

uint64_t usp_routine_size(const struct usp_routine *routine);
// Does nothing if the routine is full.
void usp_routine_add_part(struct usp_routine *routine, struct usp_routine_part part);
// The bounds that the unwind tables give to the code around an address.
bool usp_routine_part_at(struct usp_module *module, uint64_t elf_vaddr,
			 struct usp_routine_part *ret);
struct usp_branches usp_routine_branches(const struct usp_module *module,
					 struct usp_routine_part part);
struct usp_routine usp_routine_with_cold_parts(struct usp_module *module,
					       struct usp_routine_part hot);
// Adds to `callees` the hot parts of the functions that the routine calls or jumps to directly,
// each once. Returns the new count.
size_t usp_routine_callees(struct usp_module *module, const struct usp_routine *routine,
			   struct usp_routine_part *callees, size_t count, size_t capacity);
