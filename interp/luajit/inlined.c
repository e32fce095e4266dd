// A trace records its frames only at snapshots, and between two of them it may return from inlined
// functions and enter others. So the frames of the last snapshot may be stale. The bytecode between
// the two says in which of those functions there was any work to do: if that is one, the sample is
// its own, and if several, it goes to the caller that they share.
#include "inlined.h"

enum {
	SWEEP_MAX = 256, // Instructions.
	TEST_REACH = 128, // From a comparison to its branches.
	JUMP_BIAS = 0x8000,
	NO_END = UINT32_MAX,
	// So few operations are within a sample's skid.
	NEGLIGIBLE_OPERATIONS = 2,
};

// A stretch of one function's bytecode.
struct part {
	const struct usp_luajit_inlined *frames;
	size_t index;
	uint32_t start;
	unsigned operations, helper_operations, calls;
	uint32_t call_position; // Of the last.
};

// The parts in the order in which they run: frames that return, one that stays, frames that start.
struct stretch {
	struct usp_memory *memory;
	struct part parts[2 * USP_LUAJIT_INLINED_MAX];
	size_t count, leaving_count;
	bool has_staying;
};

static bool read_frames(const struct usp_luajit_stack *stack,
			const struct usp_luajit_snapshot *snapshot, struct usp_luajit_inlined *ret)
{
	struct usp_luajit_stack overlaid = *stack;
	overlaid.snapshot = snapshot;
	ret->rest = (struct usp_luajit_place){ stack->jit_base + snapshot->base_offset,
					       snapshot->pc + LJ_INSTRUCTION };
	for (ret->count = 0; ret->rest.base >= stack->jit_base; ret->count++) {
		if (ret->count == USP_LUAJIT_INLINED_MAX ||
		    !usp_luajit_stack_next(&overlaid, &ret->rest, &ret->frames[ret->count]))
			return false;
	}
	return ret->count;
}

static uint32_t jump_target(uint32_t position, struct usp_luajit_instruction jump)
{
	return position + 1 + jump.d - JUMP_BIAS;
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
	struct usp_luajit_instruction code[2 * TEST_REACH];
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
		    (at + 2 != exit && jump_target(at + 1, jump) != exit))
			continue;
		// Of several, it may be any: go on from before the first.
		if (found++)
			standing.next = USP_MIN(standing.next, standing.reached);
		else
			standing.next = at + 2 == exit ? jump_target(at + 1, jump) : at + 2;
		standing.reached = at;
	}
	unsigned before = code[exit - 1 - first].op;
	if (!found && test == USP_LUAJIT_TEST_ORDER && before >= LJ_OP_FORL && before < LJ_OP_ITERL)
		return (struct standing){ exit - 1, exit - 1, true };
	return standing;
}

static void tally(struct part *part, unsigned op, uint32_t position)
{
	bool arithmetic = (op >= LJ_OP_UNM && op < LJ_OP_POW && op != LJ_OP_LEN) || op > LJ_OP_JMP;
	bool on_objects = op == LJ_OP_LEN || op == LJ_OP_CAT ||
			  (op >= LJ_OP_FNEW && op < LJ_OP_CALLM && op != LJ_OP_GGET) ||
			  (op >= LJ_OP_USETV && op < LJ_OP_UCLO) || op == LJ_OP_ITERC ||
			  op == LJ_OP_ITERN;
	part->operations += arithmetic || on_objects || op < LJ_OP_ISTC;
	// Arithmetic too: on cdata it allocates, and a modulo may be a routine.
	part->helper_operations += arithmetic || on_objects;
	if (op == LJ_OP_POW || (op >= LJ_OP_CALLM && op <= LJ_OP_CALLT)) {
		part->calls++;
		part->call_position = position;
	}
}

// Counts what may run from the part's start up to `end`, on any way through the branches.
// `replaced` says that a tail call leads to a frame with a part of its own.
static void sweep(struct usp_memory *memory, struct part *part, uint32_t end, bool replaced)
{
	const struct usp_luajit_frame *frame = &part->frames->frames[part->index];
	struct usp_luajit_instruction instruction;
	uint32_t at = part->start, open_until = 0; // A branch leads that far.
	bool after_test = false;
	for (unsigned steps = 0; frame->id == LJ_ID_LUA && at != end; steps++) {
		if (steps == SWEEP_MAX ||
		    !usp_luajit_proto_instruction(memory, &frame->proto, at, &instruction)) {
			part->calls += 2; // Anything may follow, and on any line.
			return;
		}
		unsigned op = instruction.op;
		bool tail_call = op == LJ_OP_CALLMT || op == LJ_OP_CALLT;
		bool returns = tail_call || (op >= LJ_OP_RETM && op < LJ_OP_FORI);
		bool repeats = op >= LJ_OP_FORL && op < LJ_OP_LOOP && end < at;
		if (at && !(tail_call && replaced))
			tally(part, op, at);
		if ((returns || repeats) && open_until <= at)
			return;
		uint32_t target = jump_target(at, instruction), next = at + 1;
		if (op == LJ_OP_JMP || op == LJ_OP_UCLO) {
			if (!after_test && open_until <= at && (target > at || end < at))
				next = target;
			else if (target <= end || end < at)
				open_until = USP_MAX(open_until, target);
		}
		after_test = op < LJ_OP_ISTYPE;
		open_until = next > at ? open_until : 0;
		at = next;
	}
}

static void add_part(struct stretch *stretch, const struct usp_luajit_inlined *frames, size_t index,
		     uint32_t start, uint32_t end, bool replaced)
{
	struct part *part = &stretch->parts[stretch->count++];
	*part = (struct part){ .frames = frames, .index = index, .start = start };
	sweep(stretch->memory, part, end, replaced);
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
		uint32_t until = i < leaving ? NO_END
				 : entering  ? to->frames[entering].position
					     : end;
		add_part(stretch, from, i, i ? from->frames[i].position + 1 : start, until,
			 replaced && i + 1 == leaving);
	}
	for (size_t i = entering; i--;)
		add_part(stretch, to, i, 0, i ? to->frames[i].position : end, false);
}

static bool may_hold_sample(const struct part *part, enum usp_luajit_work work)
{
	if (work == USP_LUAJIT_WORK_OWN)
		return part->calls || part->operations > NEGLIGIBLE_OPERATIONS;
	return part->calls || (work == USP_LUAJIT_WORK_HELPER && part->helper_operations);
}

// Finds the first and the last of the parts that may hold the sample.
static void find_candidates(const struct stretch *stretch, enum usp_luajit_work work,
			    size_t *first_ret, size_t *last_ret)
{
	unsigned most = 0;
	bool any = false;
	for (size_t i = 0; i < stretch->count; i++) {
		most = USP_MAX(most, stretch->parts[i].operations);
		any |= may_hold_sample(&stretch->parts[i], work);
	}
	// A call that none of them seems to make comes from a metamethod.
	unsigned enough = work == USP_LUAJIT_WORK_OWN ? most : USP_MIN(most, 1);
	*first_ret = stretch->count;
	*last_ret = 0;
	for (size_t i = 0; i < stretch->count; i++) {
		const struct part *part = &stretch->parts[i];
		if (any ? may_hold_sample(part, work) : part->operations >= enough) {
			*first_ret = USP_MIN(*first_ret, i);
			*last_ret = i;
		}
	}
}

static void keep_from(const struct usp_luajit_inlined *frames, size_t index,
		      struct usp_luajit_inlined *ret)
{
	size_t count = frames->count - index;
	memmove(ret->frames, frames->frames + index, count * sizeof(*ret->frames));
	ret->count = count;
}

static void attribute(const struct stretch *stretch, enum usp_luajit_work work,
		      struct usp_luajit_inlined *ret)
{
	size_t first, last, staying = stretch->leaving_count;
	find_candidates(stretch, work, &first, &last);
	size_t chosen = last < staying ? last : USP_MAX(first, staying);
	if (first < staying && last >= staying && !stretch->has_staying) {
		ret->count = 0; // Either side of a tail call.
		return;
	}
	const struct part *part = &stretch->parts[chosen];
	keep_from(part->frames, part->index, ret);
	if (first != last)
		return;
	bool sure_of_call = part->calls == 1 && work == USP_LUAJIT_WORK_FOREIGN;
	uint32_t position = sure_of_call ? part->call_position : USP_MAX(part->start, 1);
	if (position < ret->frames[0].proto.instruction_count)
		ret->frames[0].position = position;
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

bool usp_luajit_inlined_find(const struct usp_luajit_layout *layout,
			     const struct usp_luajit_stack *stack,
			     const struct usp_luajit_trace *trace, uint64_t offset,
			     enum usp_luajit_work work, struct usp_luajit_inlined *spare,
			     struct usp_luajit_inlined *ret)
{
	struct usp_memory *memory = stack->memory;
	struct usp_luajit_snapshot snapshot;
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
	if (!usp_luajit_snapshot_read(memory, trace, index, &snapshot) ||
	    !read_frames(stack, &snapshot, spare)) {
		keep_from(ret, ret->count - 1, ret);
		return true;
	}
	struct stretch stretch;
	stretch.memory = memory;
	stretch.count = 0;
	divide(&stretch, ret, start.next, spare,
	       find_standing(memory, &spare->frames[0], snapshot.test).reached);
	attribute(&stretch, work, ret);
	return true;
}
