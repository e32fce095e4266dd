#include "unwind/search.h"

#include "base/hash.h"
#include "tables.h"
#include "walker.h"

#include <limits.h>

#define NO_NODE UINT32_MAX
#define DEAD_END (UINT32_MAX - 1) // The frame is known to lead to no root.
#define LOST_END (UINT32_MAX - 2) // No rule leads on from it, but it may be live.

enum {
	WORD = sizeof(uint64_t),
	// Steps in one search. Stale return addresses are many, but most fail at the first.
	STEPS_MAX = 8192,
	// A function with a system call may have made others before it, which have ended.
	STALE_DEPTH_MAX = 3,
	SEEN_CALLS_MAX = 12000,
	WALKS_PER_TIE = 16,
	START_DEPTH = 3, // The C library's calls before main never come to their system calls.
};

struct searcher {
	struct usp_unwinder *unwinder;
	const struct usp_unwind_request *request;
	struct usp_search *search;
	struct usp_walk *walk;
	struct usp_call_reader calls;
	size_t steps;
	bool lacks_rule; // For a branch that could be the thread's.
	bool lost_fragile_call; // Likewise, and there is none to be found.
};

// Where a return address lies, and the frame pointer if that is known from elsewhere.
struct start {
	uint64_t slot_addr, fp;
};

static struct usp_search_node *node_at(const struct searcher *searcher, uint32_t index)
{
	return index == NO_NODE ? NULL : &searcher->unwinder->nodes.items[index];
}

static struct usp_call call_of(struct searcher *searcher, const struct usp_frame *frame)
{
	// A signal interrupts any instruction, and its handler returns to where no call was made.
	if (frame->interrupted)
		return (struct usp_call){ USP_CALL_COMPUTED, 0 };
	return usp_call_before(&searcher->calls, frame->mapping, frame->pc);
}

enum link {
	LINK_IMPOSSIBLE,
	LINK_SOUND,
	LINK_LOOSE, // The call leads elsewhere, and only a jump that cannot be followed explains
		    // it.
};

static enum link judge_link(struct searcher *searcher, const struct usp_frame *caller,
			    const struct usp_frame *callee)
{
	struct usp_call call = call_of(searcher, caller);
	// An interpreter jumps to the code that it has generated, which plants return addresses.
	if (!callee->mapping->module || !caller->mapping->module || call.kind == USP_CALL_COMPUTED)
		return LINK_SOUND;
	if (!call.kind)
		return LINK_IMPOSSIBLE;
	struct usp_call_reach reach =
		usp_call_follow(&searcher->calls, call, usp_frame_address(callee));
	if (reach.includes_wanted)
		return LINK_SOUND;
	return reach.is_open || reach.is_partial ? LINK_LOOSE : LINK_IMPOSSIBLE;
}

static uint32_t find_node(const struct searcher *searcher, const struct usp_frame *frame)
{
	const struct usp_map_entry *entry =
		usp_map_find(&searcher->unwinder->node_indexes, usp_hash_mix(frame->pc, frame->sp));
	return entry ? entry->number : NO_NODE;
}

static uint64_t function_key(const struct usp_frame *frame)
{
	return frame->mapping && frame->mapping->module && frame->function
		       ? usp_hash_mix(frame->mapping->module->id,
				      frame->function - frame->mapping->bias)
		       : 0;
}

static uint64_t call_key(const struct usp_frame *caller, const struct usp_frame *callee)
{
	return usp_hash_mix(function_key(callee),
			    function_key(caller) + caller->pc - caller->function);
}

void usp_unwind_note_calls(struct usp_unwinder *unwinder, const struct usp_walk *walk)
{
	if (!unwinder->walks_to_note)
		return;
	unwinder->walks_to_note--;
	if (unwinder->seen_calls.count > SEEN_CALLS_MAX)
		usp_map_clear(&unwinder->seen_calls);
	for (size_t i = 1; i < walk->count; i++) {
		const struct usp_frame *callee = &walk->frames[i - 1];
		if (!function_key(callee))
			continue;
		usp_map_put(&unwinder->seen_calls, function_key(callee));
		usp_map_put(&unwinder->seen_calls, call_key(callee + 1, callee));
	}
}

static void count_unseen_calls(const struct searcher *searcher, struct usp_search_node *node,
			       const struct usp_frame *frame)
{
	const struct usp_map *seen = &searcher->unwinder->seen_calls;
	const struct usp_search_node *parent = node_at(searcher, node->parent);
	if (!parent)
		return;
	bool is_unseen = (parent->call.kind == USP_CALL_COMPUTED || node->is_loose) &&
			 !usp_map_find(seen, call_key(frame + 1, frame));
	node->unseen_calls = parent->unseen_calls + is_unseen;
	node->stray_calls =
		parent->stray_calls + (is_unseen && usp_map_find(seen, function_key(frame)));
}

// Adds the walk's frames from `count` inwards, but for the stand-in.
static void add_nodes(struct searcher *searcher, size_t count, uint32_t parent, struct start start)
{
	struct usp_unwinder *unwinder = searcher->unwinder;
	for (size_t i = count; i-- > 1;) {
		const struct usp_frame *frame = &searcher->walk->frames[i];
		uint32_t depth = 1;
		if (parent != NO_NODE) {
			node_at(searcher, parent)->has_callee = true;
			depth += node_at(searcher, parent)->depth;
		}
		if (frame->sp - 1 < searcher->search->lowest_sp - 1)
			searcher->search->lowest_sp = frame->sp;
		*usp_vector_add(&unwinder->nodes) = (struct usp_search_node){
			.pc = frame->pc,
			.sp = frame->sp,
			.fp = start.fp,
			.slot_addr = i == 1 ? start.slot_addr : 0,
			.call = call_of(searcher, frame),
			.parent = parent,
			.depth = depth,
			.is_loose = parent != NO_NODE &&
				    judge_link(searcher, frame + 1, frame) == LINK_LOOSE,
		};
		parent = unwinder->nodes.count - 1;
		count_unseen_calls(searcher, node_at(searcher, parent), frame);
		usp_map_put(&unwinder->node_indexes, usp_hash_mix(frame->pc, frame->sp))->number =
			parent;
	}
}

// Spares the stale callees of the walk's first frame the same walk. A frame that is found by a
// register may yet be reached with the right value of that.
static void add_end_mark(struct searcher *searcher, bool used_register, uint32_t mark)
{
	const struct usp_frame *frame = &searcher->walk->frames[1];
	if (!used_register && find_node(searcher, frame) == NO_NODE)
		usp_map_put(&searcher->unwinder->node_indexes, usp_hash_mix(frame->pc, frame->sp))
			->number = mark;
}

// On arm64 the slot is the upper half of a frame record, which may lie anywhere in the callee's
// frame. A caller whose rules go by sp has its own record at sp, unless it passes arguments there.
static bool start_at(const struct searcher *searcher, struct start start, struct usp_walker *walker)
{
	const struct usp_unwind_request *request = searcher->request;
	const struct usp_arch *arch = request->arch;
	struct usp_regs regs = { 0 };
	usp_memory_u64(request->memory, start.slot_addr, &regs.pc);
	bool has_records = arch->link_reg != USP_REG_COUNT;
	if (has_records && (!usp_memory_u64(request->memory, start.slot_addr - WORD, &start.fp) ||
			    start.fp <= start.slot_addr))
		return false;
	usp_regs_set(&regs, arch->sp_reg, has_records ? start.fp : start.slot_addr + WORD);
	if (start.fp)
		usp_regs_set(&regs, arch->fp_reg, start.fp);
	usp_walker_init_at_call(walker, searcher->unwinder, request, &regs, searcher->walk);
	return true;
}

static bool may_enter_kernel(struct searcher *searcher, struct usp_call call)
{
	struct usp_call_reach reach = usp_call_follow(&searcher->calls, call, 0);
	return reach.system_callers || reach.is_open;
}

static void want_rule(struct searcher *searcher, struct usp_call call)
{
	uint64_t *wanted = searcher->search->wanted;
	if (!may_enter_kernel(searcher, call))
		return;
	searcher->lacks_rule = true;
	// The deepest are the likeliest to be needed.
	memmove(wanted + 1, wanted, (USP_SEARCH_WANTED_MAX - 1) * sizeof(*wanted));
	wanted[0] = searcher->walk->frames[searcher->walk->count - 1].pc;
}

static void lose_branch(struct searcher *searcher, struct usp_call call, bool used_register)
{
	add_end_mark(searcher, used_register, LOST_END);
	searcher->lost_fragile_call |=
		searcher->search->sites && usp_call_follow(&searcher->calls, call, 0).is_fragile;
}

static bool is_root(const struct searcher *searcher, const struct usp_frame *frame,
		    enum usp_stop stop)
{
	const struct usp_search *search = searcher->search;
	if (!search->root_sp)
		return stop == USP_STOP_ROOT;
	return frame->sp == search->root_sp &&
	       (stop == USP_STOP_ROOT || frame->pc == search->root_pc);
}

// A return address where a frame has saved a register was put there after that frame had ended.
static bool was_overwritten(struct searcher *searcher, const struct usp_walker *walker)
{
	for (uint32_t left = walker->restored; left; left &= left - 1) {
		uint64_t value = walker->regs->value[__builtin_ctz(left)];
		const struct usp_mapping *mapping =
			usp_space_find(searcher->request->space, value - 1);
		if (mapping && mapping->module &&
		    usp_call_before(&searcher->calls, mapping, value).kind &&
		    !usp_call_may_be_pointer(mapping, value))
			return true;
	}
	return false;
}

// A function that calls alloca finds its frame by a register alone. But its frame record lies just
// below the nearest call that is known to lead to it. Returns 0 if there is none.
static uint64_t find_frame_record(struct searcher *searcher, const struct usp_frame *frame)
{
	for (size_t i = searcher->unwinder->nodes.count; i--;) {
		const struct usp_search_node *node = node_at(searcher, i);
		if (node->sp > frame->sp &&
		    usp_call_follow(&searcher->calls, node->call, usp_frame_address(frame))
			    .includes_wanted)
			return node->sp - 2 * WORD;
	}
	return 0;
}

// Unwinds from the slot until it meets a node or the root. Returns a frame pointer with which to
// try again, or 0.
static uint64_t try_slot(struct searcher *searcher, struct start start, struct usp_call call)
{
	struct usp_walk *walk = searcher->walk;
	struct usp_walker walker;
	if (!start_at(searcher, start, &walker))
		return 0;
	walker.trusts_tables = true;
	bool used_register = start.fp;
	while (searcher->steps++ < STEPS_MAX) {
		size_t index = walk->count - 1;
		const struct usp_frame *frame = &walk->frames[index];
		// The step may settle the frame's sp, or find that it is a trampoline's.
		enum usp_stop stop = usp_walker_advance(&walker);
		used_register |= walker.lacked_frame_pointer;
		uint32_t known = find_node(searcher, frame);
		if (known == LOST_END) {
			lose_branch(searcher, call, used_register);
			break;
		}
		if (known == DEAD_END ||
		    (index > 1 && judge_link(searcher, frame, frame - 1) == LINK_IMPOSSIBLE) ||
		    (known == NO_NODE && stop == USP_GO_ON && was_overwritten(searcher, &walker))) {
			add_end_mark(searcher, used_register, DEAD_END);
			break;
		}
		if (known != NO_NODE || is_root(searcher, frame, stop)) {
			add_nodes(searcher, index + (known == NO_NODE), known, start);
			break;
		}
		if (stop == USP_STOP_DEFERRED)
			want_rule(searcher, call);
		else if (stop != USP_GO_ON && walker.lacked_frame_pointer && !start.fp)
			return find_frame_record(searcher, frame);
		else if (stop != USP_GO_ON && (stop == USP_STOP_NO_RULE || !frame->mapping->module))
			lose_branch(searcher, call, used_register);
		else if (stop != USP_GO_ON)
			add_end_mark(searcher, used_register, DEAD_END);
		if (stop != USP_GO_ON)
			break;
	}
	return 0;
}

// From the top down, so that a frame's callers are known before it.
static void build_tree(struct searcher *searcher)
{
	const struct usp_unwind_request *request = searcher->request;
	const struct usp_memory *memory = request->memory;
	const struct usp_space *space = request->space;
	const uint64_t pc_mask = usp_pc_mask(request), lowest = space->start;
	const uint64_t span = space->end - lowest;
	for (size_t i = memory->slice_size / WORD; i-- && searcher->steps <= STEPS_MAX;) {
		uint64_t pc;
		memcpy(&pc, memory->slice + i * WORD, sizeof(pc));
		pc &= pc_mask;
		const struct usp_mapping *mapping =
			pc - lowest < span ? usp_space_find(space, pc - 1) : NULL;
		struct usp_call call = { USP_CALL_NONE, 0 };
		if (mapping)
			call = usp_call_before(&searcher->calls, mapping, pc);
		struct start start = { memory->slice_addr + i * WORD, 0 };
		if (call.kind && (start.fp = try_slot(searcher, start, call)))
			try_slot(searcher, start, call);
	}
}

// The branches that can be the thread's.
struct ends {
	struct usp_search_node *best, *shared; // `shared` is NULL if they have nothing in common.
	struct usp_call_reach reach; // Of the call at `best`.
	unsigned count;
};

static struct usp_search_node *common_caller(const struct searcher *searcher,
					     struct usp_search_node *a, struct usp_search_node *b)
{
	while (a && b && a != b) {
		if (a->depth > b->depth)
			a = node_at(searcher, a->parent);
		else
			b = node_at(searcher, b->parent);
	}
	return a == b ? a : NULL;
}

static void add_end(const struct searcher *searcher, struct ends *ends,
		    struct usp_search_node *node, struct usp_call_reach reach)
{
	int order = USP_COMPARE(!!reach.system_callers, !!ends->reach.system_callers);
	ends->shared = ends->count++ ? common_caller(searcher, ends->shared, node) : node;
	if (!ends->best || order > 0 || (!order && node->depth > ends->best->depth)) {
		ends->best = node;
		ends->reach = reach;
	}
}

static bool is_exact(struct usp_call_reach reach)
{
	return reach.system_callers == 1 && !reach.is_open && !reach.is_partial;
}

// The last frames of a branch may be the remains of a call that was made just before the thread's.
// That is so where a caller's own call can end in the kernel, and little speaks for the rest.
static struct usp_search_node *back_off(struct searcher *searcher, struct usp_search_node *leaf,
					struct usp_call_reach *reach)
{
	struct usp_search_node *end = leaf, *callee = leaf, *caller;
	for (; (caller = node_at(searcher, callee->parent)) && caller->depth >= START_DEPTH;
	     callee = caller) {
		bool is_near = leaf->depth - caller->depth <= STALE_DEPTH_MAX;
		if (!caller->slot_addr || (!is_near && !callee->is_loose))
			continue;
		struct usp_call_reach outer = usp_call_follow(&searcher->calls, caller->call, 0);
		if (outer.system_callers ||
		    (outer.is_open && callee == leaf && caller->depth > START_DEPTH &&
		     !is_exact(*reach) && (reach->system_callers || reach->is_open))) {
			end = caller;
			*reach = outer;
		}
	}
	return end;
}

static struct ends collect_ends(struct searcher *searcher, unsigned max_stray_calls)
{
	struct ends ends = { 0 };
	usp_vector_each (leaf, &searcher->unwinder->nodes) {
		if (leaf->has_callee)
			continue;
		struct usp_call_reach reach = usp_call_follow(&searcher->calls, leaf->call, 0);
		struct usp_search_node *node = back_off(searcher, leaf, &reach);
		if ((reach.system_callers || reach.is_open) && node != ends.best &&
		    node->stray_calls <= max_stray_calls)
			add_end(searcher, &ends, node, reach);
	}
	return ends;
}

// Of several branches, those drop out whose callee belongs to another call, if the one that is left
// has been seen to belong.
static struct ends find_ends(struct searcher *searcher)
{
	const struct ends all = collect_ends(searcher, UINT_MAX);
	if (all.count < 2 || !all.shared)
		return all;
	searcher->unwinder->walks_to_note = WALKS_PER_TIE;
	const struct ends left = collect_ends(searcher, all.shared->stray_calls);
	return left.shared && left.shared->unseen_calls == all.shared->unseen_calls ? left : all;
}

static struct usp_search_node *deepest_node(const struct searcher *searcher)
{
	struct usp_search_node *deepest = NULL;
	usp_vector_each (node, &searcher->unwinder->nodes)
		if (node->slot_addr && (!deepest || node->depth > deepest->depth))
			deepest = node;
	return deepest;
}

// libffi calls the C library's functions through a pointer, as little else does.
static bool is_foreign_call(const struct searcher *searcher, const struct usp_search_node *node)
{
	const struct usp_mapping *mapping = usp_space_find(searcher->request->space, node->pc - 1);
	return node->call.kind == USP_CALL_COMPUTED && mapping && mapping->module &&
	       usp_starts_with(mapping->module->name, "libffi");
}

static bool calls_main(const struct searcher *searcher, const struct usp_search_node *node)
{
	const struct usp_space *space = searcher->request->space;
	return node->depth == START_DEPTH &&
	       usp_space_find(space, node->pc - 1) ==
		       usp_space_find(space, node_at(searcher, node->parent)->pc - 1);
}

static enum usp_risk judge_branch(struct searcher *searcher, const struct usp_search_node *leaf)
{
	enum usp_risk risk = USP_RISK_NONE;
	for (const struct usp_search_node *node = leaf;
	     node && node->depth >= START_DEPTH && leaf->depth - node->depth <= STALE_DEPTH_MAX;
	     node = node_at(searcher, node->parent)) {
		const struct usp_call_reach reach =
			usp_call_follow(&searcher->calls, node->call, 0);
		if (reach.is_fragile ||
		    searcher->search->sites->addrs[node->pc % USP_FRAGILE_SITE_SLOTS] == node->pc)
			return USP_RISK_CALL;
		if ((node == leaf && reach.switches_stack) || is_foreign_call(searcher, node))
			risk = USP_RISK_UNKNOWN;
		else if (reach.is_open && !calls_main(searcher, node))
			risk = USP_MAX(risk, USP_RISK_POINTER);
	}
	return risk;
}

static enum usp_risk judge_stop(struct searcher *searcher)
{
	if (searcher->request->arch->link_reg != USP_REG_COUNT || !searcher->unwinder->nodes.count)
		return USP_RISK_UNKNOWN;
	enum usp_risk risk = searcher->lost_fragile_call ? USP_RISK_UNKNOWN : USP_RISK_NONE;
	usp_vector_each (leaf, &searcher->unwinder->nodes) {
		enum usp_risk own = leaf->has_callee ? USP_RISK_NONE : judge_branch(searcher, leaf);
		risk = USP_MAX(risk, own);
	}
	return risk;
}

static void walk_from(struct searcher *searcher, const struct usp_search_node *node,
		      uint64_t entry_addr)
{
	struct usp_walker walker;
	// The frame pointer may have been found for a caller, and be left as it is by its callees.
	uint64_t fp = 0;
	for (const struct usp_search_node *outer = node; outer && !fp;
	     outer = node_at(searcher, outer->parent))
		fp = outer->fp;
	if (!entry_addr) {
		start_at(searcher, (struct start){ node->slot_addr, fp }, &walker);
		usp_walker_finish(&walker);
		return;
	}
	// At a function's entry, the return address is all that is on the stack.
	struct usp_regs regs = { .pc = entry_addr };
	usp_regs_set(&regs, searcher->request->arch->sp_reg, node->slot_addr);
	if (fp)
		usp_regs_set(&regs, searcher->request->arch->fp_reg, fp);
	usp_unwind(searcher->unwinder, searcher->request, &regs, searcher->walk);
}

static size_t index_of(const struct usp_walk *walk, const struct usp_search_node *node)
{
	size_t index = 0;
	while (index < walk->count &&
	       !(node && walk->frames[index].pc == node->pc && walk->frames[index].sp == node->sp))
		index++;
	return index;
}

bool usp_unwind_search(struct usp_unwinder *unwinder, const struct usp_unwind_request *request,
		       struct usp_search *search, struct usp_walk *walk)
{
	struct searcher searcher = {
		.unwinder = unwinder,
		.request = request,
		.search = search,
		.walk = walk,
		.calls = { &unwinder->calls, &unwinder->graph.decoder, request, 0, false },
	};
	unwinder->nodes.count = search->lowest_sp = 0;
	usp_map_clear(&unwinder->node_indexes);
	if (request->space->count && walk->capacity > 1)
		build_tree(&searcher);
	// On arm64 a function that calls no other leaves no trace of its caller on the stack, and
	// the remains of a call are not overwritten by the next.
	struct ends ends = { 0 };
	if (request->arch->link_reg == USP_REG_COUNT)
		ends = find_ends(&searcher);
	const struct usp_search_node *node = ends.best ? ends.best : deepest_node(&searcher);
	walk->count = search->first_proved = 0;
	search->is_settled = search->shows_system_call = false;
	search->risk = search->sites ? judge_stop(&searcher) : USP_RISK_UNKNOWN;
	search->is_unfinished = searcher.lacks_rule || searcher.calls.gave_up;
	if (search->is_unfinished || searcher.steps > STEPS_MAX) {
		ends = (struct ends){ 0 };
		search->risk = USP_RISK_UNKNOWN;
	}
	if (!node)
		return false;
	search->shows_system_call = ends.reach.system_callers;
	search->is_settled = ends.count == 1 && search->shows_system_call;
	bool knows_leaf = search->is_settled && is_exact(ends.reach);
	walk_from(&searcher, node, knows_leaf ? ends.reach.system_caller_addr : 0);
	search->first_proved = index_of(walk, ends.shared);
	if (knows_leaf && search->first_proved == 1)
		search->first_proved = 0;
	return true;
}

uint64_t usp_unwind_find_frame_pointer(struct usp_unwinder *unwinder,
				       const struct usp_unwind_request *request,
				       struct usp_frame frame, struct usp_walk *scratch)
{
	struct usp_search search = { 0 };
	struct searcher searcher = {
		.unwinder = unwinder,
		.request = request,
		.search = &search,
		.walk = scratch,
		.calls = { &unwinder->calls, &unwinder->graph.decoder, request, 0, false },
	};
	unwinder->nodes.count = 0;
	usp_map_clear(&unwinder->node_indexes);
	if (request->arch->link_reg != USP_REG_COUNT || !request->space->count ||
	    scratch->capacity < 2)
		return 0;
	build_tree(&searcher);
	uint64_t fp = 0;
	usp_vector_each (node, &unwinder->nodes) {
		if (node->sp <= frame.sp || node->depth < START_DEPTH - 1)
			continue;
		searcher.calls.spent = 0;
		const struct usp_call_reach reach =
			usp_call_follow(&searcher.calls, node->call, usp_frame_address(&frame));
		if (!reach.includes_wanted && (node->has_callee || !reach.is_open))
			continue;
		if (fp)
			return 0;
		fp = node->sp - 2 * WORD;
	}
	return searcher.steps > STEPS_MAX ? 0 : fp;
}

bool usp_unwind_calls_agree(struct usp_unwinder *unwinder, const struct usp_unwind_request *request,
			    const struct usp_walk *walk)
{
	struct searcher searcher = { .calls = { &unwinder->calls, &unwinder->graph.decoder, request,
						0, false } };
	for (const struct usp_frame *frame = walk->frames + 1;
	     frame < walk->frames + USP_MIN(walk->count, STALE_DEPTH_MAX + 1); frame++)
		if (frame->mapping && frame[-1].mapping &&
		    judge_link(&searcher, frame, frame - 1) == LINK_IMPOSSIBLE)
			return false;
	return true;
}

void usp_unwind_learn(struct usp_unwinder *unwinder, const struct usp_space *space,
		      uint64_t return_addr)
{
	const struct usp_mapping *mapping = usp_space_find(space, return_addr - 1);
	struct usp_rule rule;
	for (enum usp_question question = USP_ASK_TABLES;
	     mapping && mapping->module && question <= USP_ASK_CODE; question++)
		usp_tables_answer(
			mapping->module,
			(struct usp_query){ return_addr - mapping->bias, false, question },
			&unwinder->graph, &rule);
}
