// How long the target's threads stood in stops.
#pragma once

#include "base/buffer.h"

struct usp_pauses {
	uint64_t count, total_ns, longest_ns;
};

void usp_pauses_add(struct usp_pauses *pauses, uint64_t pause_ns);
void usp_pauses_merge(struct usp_pauses *pauses, const struct usp_pauses *more);
// Such as "412 stops of 0.05 ms on average, the longest 0.31 ms".
void usp_pauses_append(const struct usp_pauses *pauses, struct usp_buffer *text);
