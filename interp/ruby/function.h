// Works out the name, file and lines of what a control frame runs.
#pragma once

#include "state.h"

// A control frame, with the flags from its environment.
struct usp_ruby_control {
	uint64_t pc, iseq, env; // The iseq is 0 for a method written in C.
	uint32_t flags;
};

struct usp_ruby_function {
	const struct usp_code *code;
	uint64_t addr; // Of the first instruction: the VM's, or the machine's for a C method.
	uint64_t position_count; // The words of VM instructions.
};

struct usp_ruby_description {
	struct usp_ruby_function function;
	// The method entry that the name depends on. 0 for code that is written in no method.
	uint64_t method;
	struct usp_ruby_witness witness;
	bool cacheable;
	bool old; // No minor collection can free the code or the method entry.
};

// The word that holds the method entry of the `def` in which a frame's code is written.
bool usp_ruby_method_slot(struct usp_memory *memory, const struct usp_ruby_control *control,
			  uint64_t *ret);
// The method entry that this word leads to, or 0.
uint64_t usp_ruby_method_in_slot(const struct usp_ruby_reader *reader, uint64_t slot);
// Takes a dozen reads. Uses the end of the hold's scratch buffer, and gives it back.
bool usp_ruby_describe(const struct usp_ruby *ruby, const struct usp_hold *hold,
		       const struct usp_ruby_control *control, struct usp_ruby_description *ret);
