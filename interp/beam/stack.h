// Reads the frames of one Erlang process.
#pragma once

#include "machine.h"

struct usp_beam_stack_request {
	struct usp_hold *hold;
	struct usp_beam_sites *sites;
	const uint64_t *process;
	struct usp_beam_point *point; // NULL on a dirty scheduler.
	uint64_t sp;
	bool settled; // A BIF or NIF is running, so no slot is unset.
};

// The words of the stack that point into generated code. They are kept in the hold's scratch.
struct usp_beam_returns {
	const struct usp_beam_return {
		uint64_t slot_addr, addr;
	} * items;
	size_t count;
	bool whole;
};

// Also announces them to `sites`. False if the stack does not end as it should.
bool usp_beam_stack_scan(const struct usp_beam_stack_request *request,
			 struct usp_beam_returns *ret);
// Adds a struct usp_interp_frame to the capture for each frame, innermost first, up to `limit`.
// Clears `whole` if there are more.
bool usp_beam_stack_add_frames(const struct usp_beam_stack_request *request,
			       struct usp_beam_returns *returns, size_t limit);
