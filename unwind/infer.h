// Works out the frames of a module's code from its instructions.
#pragma once

#include "entries.h"
#include "flow.h"

enum { USP_TEXT_BLOCK_SIZE = 4096 };

// A module's code, at its ELF addresses.
struct usp_module_text {
	struct usp_text text;
	const struct usp_module *module;
	const struct usp_fde_index *fdes;
	const struct usp_entries *entries; // Or NULL, for all but usp_infer.
	uint8_t block[USP_TEXT_BLOCK_SIZE];
};

void usp_module_text_init(struct usp_module_text *text, const struct usp_module *module,
			  const struct usp_fde_index *fdes);

// Receives the rule for a frame with this pc.
struct usp_rule_sink {
	void (*put)(void *context, uint64_t pc, bool interrupted, const struct usp_rule *rule);
	void *context;
};

// Gives the rule for `pc`, if it finds one, and as many others of its function as come with that.
// Takes up to milliseconds.
void usp_infer(struct usp_flow_graph *graph, struct usp_module_text *text, uint64_t pc,
	       bool interrupted, const struct usp_rule_sink *sink);
