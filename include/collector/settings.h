// What turns samples into a profile, whichever source they come from.
#pragma once

#include "target/module_cache.h"
#include "unwind/unwind.h"

#include <regex.h>

enum { USP_DEFAULT_MAX_DEPTH = 4096, USP_MAX_MAX_DEPTH = 1 << 20 };

struct usp_stack_settings {
	enum usp_unwind_method method;
	size_t max_depth;
};

struct usp_fixed_label {
	const char *key, *value;
};

// A sample is kept if no `drop` rule matches it and, where there are `keep` rules, one does.
// A label that the sample lacks counts as empty.
struct usp_sample_rule {
	bool keep;
	const char *key;
	regex_t pattern;
};

// Whoever is given these borrows all that they point to.
struct usp_profile_settings {
	struct usp_stack_settings stacks;
	struct usp_module_search search;
	const char *value_name,
		*value_unit; // Of a sample's weight, such as "cpu" and "nanoseconds".
	uint64_t period; // The usual weight.
	bool wall; // Label each sample with its thread's `state`.
	bool timeline;
	const struct usp_fixed_label *labels;
	size_t label_count;
	const struct usp_sample_rule *rules;
	size_t rule_count;
};
