#include "interp/runtime.h"

size_t usp_walk_owner(const struct usp_walk *walk, size_t first, uint64_t anchor)
{
	for (size_t i = first; i < walk->count; i++) {
		const struct usp_frame *frame = &walk->frames[i];
		// A frame that switches stacks spans all that lies between them, and owns none of
		// it.
		bool switches = i + 1 < walk->count && walk->frames[i + 1].interrupted;
		if (frame->sp <= anchor && anchor < frame->cfa && !switches)
			return i;
	}
	return walk->count;
}
