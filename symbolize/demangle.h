// From the name in a file to the name in the source.
#pragma once

#include "base/buffer.h"

// Zeroed storage is a fresh one. Belongs to one thread.
struct usp_demangler {
	struct usp_buffer last, mangled, text; // `text` is the spelling of `last`.
	unsigned timeouts;
};

static inline bool usp_is_mangled(const char *name)
{
	return usp_starts_with(name, "_Z") || usp_starts_with(name, "_R");
}

void usp_demangler_deinit(struct usp_demangler *demangler);
// Demangles C++, Rust and gfortran's modules, without parameters or hashes, and drops the symbol
// version and what a compiler adds to the names of its copies of a function. The result lasts until
// the next call.
const char *usp_demangle(struct usp_demangler *demangler, const char *name);
