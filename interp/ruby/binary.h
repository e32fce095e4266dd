// What the interpreter's machine code tells about it. A stripped file tells the same.
#pragma once

#include "target/module.h"

// A function, as ELF addresses. The compiler may have moved its rare paths to a second part.
struct usp_ruby_routine {
	struct {
		uint64_t start, size;
	} parts[2];
};

static inline bool usp_ruby_routine_has(const struct usp_ruby_routine *routine, uint64_t elf_vaddr)
{
	return elf_vaddr - routine->parts[0].start < routine->parts[0].size ||
	       elf_vaddr - routine->parts[1].start < routine->parts[1].size;
}

enum { USP_RUBY_MAX_FIELD_OFFSET = 4096 };

struct usp_ruby_binary {
	struct usp_ruby_routine exec; // rb_vm_exec, by which C code enters Ruby code.
	struct usp_ruby_routine loop; // vm_exec_core, the dispatch loop that it calls.
	// The way from rb_vm_t to the collector's state. All 0 with a collector that is a plug-in.
	uint32_t vm_objspace, objspace_flags, objspace_count;
};

// False if the dispatch loop cannot be found.
bool usp_ruby_read_binary(struct usp_module *module, struct usp_ruby_binary *ret);
