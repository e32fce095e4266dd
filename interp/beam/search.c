// Follows the paths through one function. machine.h says why.
#include "machine.h"

enum {
	// The first path that settles is nearly always enough; a few more cover a misjudged call.
	STEPS_ONCE_SETTLED = 96,
	MAX_STEPS = 4096,
};

// The function's first instruction is the target of a tail call.
static bool stays_inside(const struct usp_beam_search *search, uint64_t target)
{
	const struct usp_beam_site *site = search->frame->site;
	return target > site->function_start && target < site->function_end;
}

void usp_beam_search_branch(struct usp_beam_search *search, const struct usp_beam_path *path,
			    uint64_t target)
{
	if (target < path->pc || !stays_inside(search, target) ||
	    search->branch_count == USP_COUNT(search->branches))
		return;
	search->branches[search->branch_count] = *path;
	search->branches[search->branch_count++].pc = target;
}

enum usp_beam_flow usp_beam_search_jump(const struct usp_beam_search *search,
					struct usp_beam_path *path, uint64_t target)
{
	// Only a receive, or an error exit shared with earlier code, lies backwards.
	if (target < path->pc || !stays_inside(search, target))
		return USP_BEAM_FLOW_SETTLED;
	path->pc = target;
	return USP_BEAM_FLOW_ON;
}

bool usp_beam_search_run(struct usp_beam_search *search, struct usp_beam_path path, uint64_t *ret)
{
	bool settled = false;
	search->floor = path.sp;
	search->branch_count = 0;
	for (size_t left = MAX_STEPS; left; left--) {
		enum usp_beam_flow flow = path.pc < search->frame->site->function_end
						  ? search->follow(search, &path)
						  : USP_BEAM_FLOW_LOST;
		usp_beam_search_reach(search, path.sp);
		if (flow == USP_BEAM_FLOW_ON)
			continue;
		if (flow != USP_BEAM_FLOW_LOST) {
			settled = true;
			left = USP_MIN(left, (size_t)STEPS_ONCE_SETTLED);
		}
		if (flow == USP_BEAM_FLOW_RELEASED || !search->branch_count)
			break;
		path = search->branches[--search->branch_count];
	}
	*ret = search->floor;
	return settled || search->may_be_settled;
}
