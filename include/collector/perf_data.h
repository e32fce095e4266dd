// Reading a recording by `perf record`, as a file or a pipe, into a profile.
#pragma once

#include "profile/input.h"
#include "target/module_cache.h"
#include "unwind/unwind.h"

struct usp_perf_data_settings {
	enum usp_unwind_method method;
	size_t max_depth; // 0 for the default.
	struct usp_module_search search;
	const char *event; // NULL for the first.
	bool no_inline; // Read no DWARF.
	bool timeline;
	size_t worker_count;
};

// Takes the first 8 bytes of the input.
bool usp_perf_data_recognise(const void *head, size_t size);
// Memory does not grow with the input. One that is cut off or damaged gives the records before that
// point, and a notice. Every error names the input, which must have a descriptor.
struct usp_error *usp_perf_data_read(const struct usp_input *input,
				     const struct usp_perf_data_settings *settings,
				     struct usp_profile **ret);
