// Works out a frame from the way that leads from its pc to a return. That needs no start of the
// function, and no switch on the way to the pc stops it.
#pragma once

#include "infer.h"

bool usp_infer_ahead(struct usp_flow_graph *graph, struct usp_module_text *text, uint64_t pc,
		     bool interrupted, struct usp_rule *ret);
