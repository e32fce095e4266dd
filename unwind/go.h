// Go's frames, and the places where its runtime changes stacks.
#pragma once

#include "rule.h"
#include "target/go_table.h"

// False if the address is not in Go code.
bool usp_go_rule(const struct usp_go_table *table, const struct usp_arch *arch, uint64_t pc,
		 bool interrupted, struct usp_rule *ret);

// Applies such a rule, if it has a `go_switch`, to the walk's last frame.
enum usp_stop usp_go_step(const struct usp_rule *rule, const struct usp_expression_input *input,
			  const struct usp_walk *walk, struct usp_regs *caller);
