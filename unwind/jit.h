// Frames in code that no readable file holds.
#pragma once

#include "jit_code.h"

// Finds the rule for a walk's last frame, if its stack or its code proves one. Quick enough for a
// hold. `pc_mask` removes the signature from a return address.
enum usp_stop usp_jit_rule(struct usp_jit_reader *reader, const struct usp_frame *frame,
			   const struct usp_regs *regs, uint64_t pc_mask, struct usp_rule *ret);
