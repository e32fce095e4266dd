// The text of a perf map: lines of "START SIZE NAME", the numbers in hexadecimal.
#pragma once

#include "base/intern.h"

struct usp_jit_range {
	uint64_t start, end;
	const char *name;
};

struct usp_jit_ranges {
	struct usp_jit_range *items;
	size_t count, capacity;
};

// Zeroed storage is an empty one.
struct usp_jit_names {
	struct usp_intern names;
	size_t size_in_use; // Of `names`, when those that no range has were last left out.
	struct usp_jit_ranges settled; // Sorted and disjoint.
	struct usp_jit_ranges recent; // In the order of the file.
	struct usp_buffer line; // What there is of a line whose end has not come yet.
	size_t bad_lines;
	bool full;
};

void usp_jit_names_deinit(struct usp_jit_names *names);
// Takes the next bytes of the file, cut anywhere.
void usp_jit_names_feed(struct usp_jit_names *names, const char *bytes, size_t size);
// The last entry that holds the address, or NULL. The name lasts until the next call.
const char *usp_jit_names_find(struct usp_jit_names *names, uint64_t target_addr);
