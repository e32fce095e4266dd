// What the interpreter's machine code tells about it. A stripped file tells the same.
#pragma once

#include "interp/routine.h"

enum { USP_RUBY_MAX_FIELD_OFFSET = 4096 };

struct usp_ruby_binary {
	struct usp_routine exec; // rb_vm_exec, by which C code enters Ruby code.
	struct usp_routine loop; // vm_exec_core, the dispatch loop that it calls.
	// The way from rb_vm_t to the collector's state. All 0 with a collector that is a plug-in.
	uint32_t vm_objspace, objspace_flags, objspace_count;
};

// False if the dispatch loop cannot be found.
bool usp_ruby_read_binary(struct usp_module *module, struct usp_ruby_binary *ret);
