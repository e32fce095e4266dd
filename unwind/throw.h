// The functions with which libgcc ends a C++ throw or a Rust panic, such as
// _Unwind_RaiseException. They overwrite their saved registers and their return address with those
// of a frame further up, and jump to its handler. From the first such write, that frame is their
// caller, whatever their CFI says. On arm64 the stack is truncated there.
#pragma once

#include "flow.h"

// Adjusts a rule if it is such a function's. `saved` has a bit for each register with a slot.
void usp_throw_adjust_rule(const struct usp_arch *arch, uint32_t saved, struct usp_rule *rule);
// Replaces a rule that has USP_RULE_THROWS, if the writes have begun at this pc.
void usp_throw_settle_rule(struct usp_flow_graph *graph, struct usp_text *text, uint64_t pc,
			   bool interrupted, struct usp_rule *rule);
// Applies a rule of kind USP_RULE_HANDLER.
enum usp_stop usp_throw_step(const struct usp_expression_input *input, struct usp_regs *caller);
