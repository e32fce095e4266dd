// Where runtimes meet the native walk.
#include "interp/interp.h"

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

static enum usp_step step(void *context, const struct usp_walk *walk, struct usp_memory *memory,
			  struct usp_regs *regs)
{
	const struct usp_interps *interps = context;
	const struct usp_mapping *mapping = walk->frames[walk->count - 1].mapping;
	const struct usp_module *module = mapping ? mapping->module : NULL;
	enum usp_step verdict = USP_STEP_UNKNOWN;
	for (size_t i = 0; i < interps->count; i++) {
		const struct usp_interp *interp = interps->items[i];
		if (!interp->runtime->step ||
		    (module && module->readable && module != interps->modules[i]))
			continue;
		// One runtime's failure in anonymous code may mean that the code is another's.
		enum usp_step answer = interp->runtime->step(interp->state, walk, memory, regs);
		if (answer == USP_STEP_CALLER || answer == USP_STEP_ROOT)
			return answer;
		if (answer == USP_STEP_FAILED)
			verdict = answer;
	}
	return verdict;
}

struct usp_step_hook usp_interps_hook(const struct usp_interps *interps)
{
	return (struct usp_step_hook){ step, (void *)interps, interps->modules, interps->count };
}

bool usp_interp_may_run(const struct usp_interp *interp, const struct usp_walk *walk)
{
	for (size_t i = 0; i < walk->count; i++) {
		const struct usp_mapping *mapping = walk->frames[i].mapping;
		if (!mapping || !mapping->module || !mapping->module->readable ||
		    mapping->module == interp->attachment.module)
			return true;
	}
	return walk->stop != USP_STOP_ROOT;
}
