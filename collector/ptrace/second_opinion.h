// libunwind's view of a frame at which our own unwinder stops, in the copied stack of a stop. It
// reads call frame information from the process's memory, where we read it from the file.
#pragma once

#include "base/map.h"
#include "unwind/unwind.h"

// Zeroed storage is a new one. It belongs to one thread at a time.
struct usp_second_opinion {
	pid_t tid;
	struct usp_map hopeless; // Asking takes a millisecond, so each address fails only once.
};

void usp_second_opinion_deinit(struct usp_second_opinion *opinion);
// Borrows `opinion` for one walk.
struct usp_step_hook usp_second_opinion_hook(struct usp_second_opinion *opinion, pid_t tid);
