// A trace records its frames only at snapshots, and between two of them it may return from inlined
// functions and enter others. So the frames of the last snapshot may be stale. The bytecode between
// the two says in which of those functions there was any work to do: if that is one, the sample is
// its own, and if several, it goes to the caller that they share.
#include "inlined.h"

#include <limits.h>

enum {
	TEST_REACH = 128, // From a comparison to its branches.
	// So few operations are within a sample's skid.
	NEGLIGIBLE_OPERATIONS = 2,
};

// A stretch of one function's bytecode.
struct part {
	const struct usp_luajit_inlined *frames;
	size_t index;
	struct usp_luajit_sweep sweep;
};

// The parts in the order in which they run: frames that return, one that stays, frames that start.
struct stretch {
	struct usp_memory *memory;
	struct part parts[2 * USP_LUAJIT_SNAPSHOT_FRAMES_MAX];
	size_t count, leaving_count;
	bool has_staying;
	uint32_t last_test; // The position of the comparison of order that ends it, or 0.
};

static bool read_frames(const struct usp_luajit_stack *stack,
			const struct usp_luajit_snapshot *snapshot, struct usp_luajit_inlined *ret)
{
	struct usp_luajit_stack overlaid = *stack;
	overlaid.snapshot = snapshot;
	ret->rest = (struct usp_luajit_place){ stack->jit_base + snapshot->base_offset,
					       snapshot->pc + LJ_INSTRUCTION };
	for (ret->count = 0; ret->rest.base >= stack->jit_base; ret->count++) {
		if (ret->count == USP_LUAJIT_SNAPSHOT_FRAMES_MAX ||
		    !usp_luajit_stack_next(&overlaid, &ret->rest, &ret->frames[ret->count]))
			return false;
	}
	return ret->count;
}

static bool is_test(unsigned op, enum usp_luajit_test test)
{
	return test == USP_LUAJIT_TEST_ORDER ? op < LJ_OP_ISEQV
					     : op >= LJ_OP_ISEQV && op < LJ_OP_ISTC;
}

// Where a snapshot really stands in its innermost function.
struct standing {
	uint32_t reached; // No instruction from here on has run.
	uint32_t next; // What runs after it lies here or later.
	bool ends_loop;
};

// At a comparison, a snapshot holds the way that the trace does not go.
static struct standing find_standing(struct usp_memory *memory,
				     const struct usp_luajit_frame *frame,
				     enum usp_luajit_test test)
{
	uint32_t exit = frame->position;
	struct standing standing = { exit, exit, false };
	struct usp_luajit_instruction code[2 * TEST_REACH] = { 0 };
	if (frame->id != LJ_ID_LUA || !test || !exit)
		return standing;
	uint32_t first = exit - USP_MIN(exit, TEST_REACH);
	size_t count = USP_MIN(frame->proto.instruction_count - first, USP_COUNT(code));
	if (!usp_memory_read(memory, frame->proto.bytecode_addr + (uint64_t)first * LJ_INSTRUCTION,
			     code, count * LJ_INSTRUCTION))
		return standing;
	unsigned found = 0;
	for (uint32_t at = first; at + 1 < first + count; at++) {
		struct usp_luajit_instruction jump = code[at + 1 - first];
		if (!is_test(code[at - first].op, test) ||
		    (at + 2 != exit && usp_luajit_jump_target(at + 1, jump) != exit))
			continue;
		// Of several, it may be any: go on from before the first.
		if (found++)
			standing.next = USP_MIN(standing.next, standing.reached);
		else
			standing.next =
				at + 2 == exit ? usp_luajit_jump_target(at + 1, jump) : at + 2;
		standing.reached = at;
	}
	unsigned before = code[exit - 1 - first].op;
	if (!found && test == USP_LUAJIT_TEST_ORDER && before >= LJ_OP_FORL && before < LJ_OP_ITERL)
		return (struct standing){ exit - 1, exit - 1, true };
	return standing;
}

static void add_part(struct stretch *stretch, const struct usp_luajit_inlined *frames, size_t index,
		     uint32_t start, uint32_t end, bool replaced)
{
	struct part *part = &stretch->parts[stretch->count++];
	*part = (struct part){ frames, index, { .start = start } };
	if (frames->frames[index].id == LJ_ID_LUA)
		usp_luajit_sweep(stretch->memory, &frames->frames[index].proto, start, end,
				 replaced, &part->sweep);
}

static bool same_call(const struct usp_luajit_frame *a, const struct usp_luajit_frame *b)
{
	return a->base == b->base && a->link == b->link;
}

static void divide(struct stretch *stretch, const struct usp_luajit_inlined *from, uint32_t start,
		   const struct usp_luajit_inlined *to, uint32_t end)
{
	size_t leaving = from->count, entering = to->count;
	while (leaving && entering &&
	       same_call(&from->frames[leaving - 1], &to->frames[entering - 1]) &&
	       from->frames[leaving - 1].proto.bytecode_addr ==
		       to->frames[entering - 1].proto.bytecode_addr) {
		leaving--;
		entering--;
	}
	bool replaced = leaving && entering &&
			same_call(&from->frames[leaving - 1], &to->frames[entering - 1]);
	stretch->leaving_count = leaving;
	stretch->has_staying = leaving < from->count;
	for (size_t i = 0; i < leaving + stretch->has_staying; i++) {
		uint32_t until = i < leaving ? USP_LUAJIT_NO_END
				 : entering  ? to->frames[entering].position
					     : end;
		add_part(stretch, from, i, i ? from->frames[i].position + 1 : start, until,
			 replaced && i + 1 == leaving);
	}
	for (size_t i = entering; i--;)
		add_part(stretch, to, i, 0, i ? to->frames[i].position : end, false);
}

static bool has_work(const struct usp_luajit_sweep *sweep)
{
	return sweep->incomplete || sweep->calls || sweep->operations > NEGLIGIBLE_OPERATIONS;
}

// Finds the parts that may hold a sample, by how much they do.
static void weigh(const struct stretch *stretch, bool in_trace, struct usp_luajit_way *ret)
{
	unsigned most = 0;
	bool any = false;
	for (size_t i = 0; i < stretch->count; i++) {
		most = USP_MAX(most, stretch->parts[i].sweep.operations);
		any |= has_work(&stretch->parts[i].sweep);
	}
	// In C code, skid is no excuse: any operation may have led there, by a metamethod.
	unsigned enough = !in_trace ? USP_MIN(most, 1) : any ? UINT_MAX : most;
	ret->first_part = stretch->count;
	ret->last_part = ret->length = 0;
	for (size_t i = 0; i < stretch->count; i++) {
		const struct usp_luajit_sweep *sweep = &stretch->parts[i].sweep;
		if (has_work(sweep) || sweep->operations >= enough) {
			ret->first_part = USP_MIN(ret->first_part, i);
			ret->last_part = i;
		}
	}
}

static const struct usp_luajit_way *find_way(const struct stretch *stretch,
					     const struct usp_luajit_scope *own,
					     struct usp_luajit_callout *callout)
{
	for (size_t i = 0; i < stretch->count; i++) {
		const struct part *part = &stretch->parts[i];
		struct usp_luajit_scope scope = { &part->frames->frames[part->index], &part->sweep,
						  NULL, own->base };
		if (scope.frame == own->frame)
			scope.snapshot = own->snapshot;
		usp_luajit_callout_search(callout, i, &scope);
	}
	// To compare two strings, it calls a routine just before the snapshot.
	if (stretch->last_test && callout->callee.is_routine)
		usp_luajit_callout_add(callout, stretch->count - 1, stretch->last_test);
	return usp_luajit_callout_way(callout);
}

static void keep_from(const struct usp_luajit_inlined *frames, size_t index,
		      struct usp_luajit_inlined *ret)
{
	size_t count = frames->count - index;
	memmove(ret->frames, frames->frames + index, count * sizeof(*ret->frames));
	ret->count = count;
}

static void follow_way(const struct usp_luajit_way *way, struct usp_luajit_inlined *ret)
{
	for (size_t i = 0; i < way->length; i++) {
		ret->frames[0].position = way->turns[i].position;
		if (!way->turns[i].enters)
			break;
		memmove(ret->frames + 1, ret->frames, ret->count++ * sizeof(*ret->frames));
		ret->frames[0] = way->turns[i].callee;
	}
}

static void attribute(const struct stretch *stretch, const struct usp_luajit_way *way,
		      struct usp_luajit_inlined *ret)
{
	size_t first = way->first_part, last = way->last_part, staying = stretch->leaving_count;
	if (first < staying && last >= staying && !stretch->has_staying) {
		ret->count = 0; // Either side of a tail call.
		return;
	}
	const struct part *part = &stretch->parts[last < staying ? last : USP_MAX(first, staying)];
	keep_from(part->frames, part->index, ret);
	uint32_t position = USP_MAX(part->sweep.start, 1);
	if (first == last && position < ret->frames[0].proto.instruction_count)
		ret->frames[0].position = position;
	follow_way(way, ret);
}

// The snapshot that the code after this one leads to.
static bool find_following(const struct usp_luajit_layout *layout, struct usp_memory *memory,
			   const struct usp_luajit_trace *trace, size_t index, size_t *ret)
{
	*ret = index + 1;
	return *ret < trace->snapshot_count ||
	       (trace->loop_offset &&
		usp_luajit_trace_locate(layout, memory, trace, trace->loop_offset, ret));
}

static void settle(const struct usp_luajit_layout *layout, const struct stretch *stretch,
		   const struct usp_luajit_scope *own, const struct usp_luajit_callee *callee,
		   struct usp_luajit_inlined *ret)
{
	struct usp_luajit_callout callout;
	struct usp_luajit_way weighed;
	const struct usp_luajit_way *way = NULL;
	// The collector's steps are gathered in one place, away from the allocations that earn
	// them.
	if (callee && !callee->is_collector) {
		usp_luajit_callout_init(&callout, layout, stretch->memory, *callee);
		way = find_way(stretch, own, &callout);
	}
	if (!way)
		weigh(stretch, !callee, &weighed);
	attribute(stretch, way ? way : &weighed, ret);
}

bool usp_luajit_inlined_find(const struct usp_luajit_layout *layout,
			     const struct usp_luajit_stack *stack,
			     const struct usp_luajit_trace *trace, uint64_t offset,
			     const struct usp_luajit_callee *callee, struct usp_luajit_inlined *ret)
{
	struct usp_memory *memory = stack->memory;
	struct usp_luajit_snapshot snapshot, following;
	size_t index;
	if (!usp_luajit_trace_locate(layout, memory, trace, offset, &index) ||
	    !usp_luajit_snapshot_read(memory, trace, index, &snapshot))
		return false;
	if (usp_luajit_trace_is_leaving(layout, trace, offset))
		snapshot.entry_count = snapshot.base_offset = 0; // Its frames are real by now.
	if (!read_frames(stack, &snapshot, ret))
		return false;
	struct standing start = find_standing(memory, &ret->frames[0], snapshot.test);
	ret->frames[0].position = start.reached;
	if (start.ends_loop || !find_following(layout, memory, trace, index, &index))
		return true;
	// That fails where the trace returns from its own frame, which moves jit_base.
	struct usp_luajit_inlined after;
	if (!usp_luajit_snapshot_read(memory, trace, index, &following) ||
	    !read_frames(stack, &following, &after)) {
		keep_from(ret, ret->count - 1, ret);
		return true;
	}
	struct standing end = find_standing(memory, &after.frames[0], following.test);
	struct stretch stretch;
	stretch.memory = memory;
	stretch.count = 0;
	stretch.last_test =
		following.test == USP_LUAJIT_TEST_ORDER && !end.ends_loop ? end.reached : 0;
	divide(&stretch, ret, start.next, &after, end.reached);
	struct usp_luajit_scope own = { &ret->frames[ret->count - 1], NULL, &snapshot,
					stack->jit_base };
	settle(layout, &stretch, &own, callee, ret);
	return true;
}
