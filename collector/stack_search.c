#include "stack_search.h"

#include <sys/syscall.h>

enum {
	THREAD_SLOTS = 256,
	STACKS_PER_THREAD = 3, // Fibers have their own.
	PAGE_SIZE = 4096,
	CHUNK_SIZE = 4 * PAGE_SIZE,
	NEAR_REACH = 12 << 10,
	// Far enough to get past a buffer of 256 KiB.
	FAR_REACH = 288 << 10,
	TOP_REACH = 48 << 10,
	MAX_DEPTH = 2 << 20,
	MAX_FAR_REST = 32,
	FAILURES_TO_REST = 8,
	TICKS_PER_TRY_AT_REST = 16,
	UNSETTLED_COST = 4,
	DEPTH_LASTS_SEARCHES = 1024,
};

struct stack {
	uint64_t root_pc, root_sp, sp;
	// The stack is known to reach this far down. A read below it could make the kernel grow it.
	uint64_t floor;
	// The deepest branch that recent searches saw, or 0. A function with a large frame can be
	// running there while its frame holds what looks like the stack of another.
	uint64_t lowest_sp, searches_since;
};

union hints {
	struct {
		struct stack stacks[STACKS_PER_THREAD]; // The last used first.
		// Far searches in a row that found nothing deeper, and how many are to be left out
		// for that.
		uint32_t far_misses, far_rest;
		uint64_t failures; // Ticks in a row for which nothing was proved.
	};
	uint64_t words[STACKS_PER_THREAD * 6 + 2];
};

struct search {
	struct usp_unwinder *unwinder;
	const struct usp_unwind_request *request;
	struct usp_buffer *room;
	struct usp_sample *draft;
};

void usp_stack_hints_init(struct usp_memo *hints)
{
	usp_memo_init(hints, THREAD_SLOTS, sizeof(union hints) / sizeof(uint64_t));
}

static union hints get_hints(const struct usp_image *image, pid_t tid)
{
	union hints hints;
	if (!usp_memo_get(&image->stack_hints, tid, hints.words))
		memset(&hints, 0, sizeof(hints));
	return hints;
}

static void move_to_front(union hints *hints, const struct usp_walk *walk)
{
	const struct usp_frame *root = &walk->frames[walk->count - 1];
	size_t index = 0;
	while (index < STACKS_PER_THREAD - 1 && hints->stacks[index].root_sp != root->sp)
		index++;
	struct stack stack = hints->stacks[index];
	if (stack.root_sp != root->sp)
		stack = (struct stack){ .root_sp = root->sp, .floor = UINT64_MAX };
	stack.root_pc = root->pc;
	stack.sp = walk->frames[0].sp;
	stack.floor = USP_MIN(stack.floor, stack.sp);
	memmove(hints->stacks + 1, hints->stacks, index * sizeof(*hints->stacks));
	hints->stacks[0] = stack;
}

void usp_stack_hints_note(struct usp_image *image, pid_t tid, const struct usp_walk *walk)
{
	// Generated code may run on a stack of its own, from which it makes no system call.
	if (walk->count < 2 || walk->stop == USP_STOP_DEFERRED || walk->stop == USP_STOP_MAX_DEPTH)
		return;
	union hints hints = get_hints(image, tid);
	uint64_t sp = walk->frames[0].sp;
	struct stack *last = hints.stacks;
	if (walk->stop != USP_STOP_ROOT && last->root_sp - sp < FAR_REACH) {
		last->sp = sp;
		last->floor = USP_MIN(last->floor, sp);
	} else {
		move_to_front(&hints, walk);
	}
	usp_memo_put(&image->stack_hints, tid, hints.words);
}

uint64_t usp_stack_hints_depth(const struct usp_image *image, pid_t tid, uint64_t sp)
{
	const union hints hints = get_hints(image, tid);
	uint64_t depth = 0;
	for (size_t i = 0; i < STACKS_PER_THREAD; i++)
		if (hints.stacks[i].root_sp - sp < MAX_DEPTH)
			depth = USP_MAX(depth, hints.stacks[i].root_sp - sp);
	return depth;
}

// Reads down from `high` as far as the stack goes, which may be less than to `low`.
static void read_stack(const struct search *search, uint64_t low, uint64_t high)
{
	struct usp_memory *memory = search->request->memory;
	low -= low % PAGE_SIZE;
	memory->slice_size = search->room->size = 0;
	uint8_t *bytes = usp_buffer_extend(search->room, high - low);
	uint64_t start = memory->read(memory, low, bytes, high - low) == high - low ? low : high;
	for (size_t step = CHUNK_SIZE; start > low && step >= PAGE_SIZE;) {
		uint64_t next = start - USP_MIN(start - low, (start - 1) % step + 1);
		if (memory->read(memory, next, bytes + (next - low), start - next) == start - next)
			start = next;
		else
			step /= CHUNK_SIZE / PAGE_SIZE;
	}
	memory->slice_addr = start;
	memory->slice = bytes + (start - low);
	memory->slice_size = high - start;
}

static void note_lowest(struct stack *stack, uint64_t sp)
{
	if (!sp)
		return;
	if (!stack->lowest_sp || sp < stack->lowest_sp ||
	    ++stack->searches_since > DEPTH_LASTS_SEARCHES)
		stack->lowest_sp = sp;
	if (sp < stack->lowest_sp + NEAR_REACH)
		stack->searches_since = 0;
}

static bool search_around(const struct search *search, struct stack *stack, size_t below)
{
	struct usp_sample *draft = search->draft;
	// A signal's handler may run on a stack of its own, anywhere.
	uint64_t high =
		stack->sp + (stack->root_sp ? USP_MIN(FAR_REACH, stack->root_sp - stack->sp) : 0);
	uint64_t low = stack->sp - stack->lowest_sp < FAR_REACH ? stack->lowest_sp : stack->sp;
	low -= USP_MIN(low, USP_MAX(below - USP_MIN(below, stack->sp - low), NEAR_REACH));
	read_stack(search, USP_MAX(low, stack->floor), high - high % sizeof(uint64_t));
	draft->search = (struct usp_search){ .root_pc = stack->root_pc, .root_sp = stack->root_sp };
	bool found =
		usp_unwind_search(search->unwinder, search->request, &draft->search, &draft->walk);
	note_lowest(stack, draft->search.lowest_sp);
	// The last frame of a truncated walk may have ended since.
	if (draft->walk.stop != USP_STOP_ROOT && draft->walk.stop != USP_STOP_MAX_DEPTH)
		draft->search.first_proved = draft->walk.count;
	return found;
}

static void lower_floor(const struct search *search, struct stack *stack, size_t below)
{
	const uint64_t low = stack->sp - USP_MIN(below, stack->sp);
	if (low >= stack->floor)
		return;
	uint64_t floor = usp_proc_lowest_used(search->draft->pid, search->draft->tid, low,
					      USP_MIN(stack->floor, stack->sp));
	stack->floor = floor ? floor : stack->floor;
}

static size_t count_proved(const struct usp_sample *draft)
{
	return draft->walk.count - draft->search.first_proved;
}

// For a thread that has given no sample. glibc keeps the head of its robust list at the top of its
// stack, unless it is a process's first thread. A child of vfork has none.
static uint64_t find_top(const struct usp_sample *draft)
{
	struct usp_proc_stat stat;
	uint64_t head = 0;
	size_t size;
	if (syscall(SYS_get_robust_list, draft->tid, &head, &size) != 0 || !head ||
	    draft->tid != draft->pid || draft->capture_plan->image->was_forked_by_thread)
		return head;
	return usp_proc_stat(draft->pid, draft->tid, &stat) ? stat.stack_addr : 0;
}

// A far search is for when a near one has failed, and for now and then.
static void search_last_stack(const struct search *search, union hints *hints)
{
	struct stack *stack = hints->stacks;
	if (hints->far_rest && search_around(search, stack, NEAR_REACH)) {
		hints->far_rest -= USP_MIN(hints->far_rest,
					   search->draft->search.is_settled ? 1 : UNSETTLED_COST);
		return;
	}
	const uint64_t lowest_sp = stack->lowest_sp;
	lower_floor(search, stack, FAR_REACH);
	search_around(search, stack, FAR_REACH);
	hints->far_misses = stack->lowest_sp + NEAR_REACH < lowest_sp
				    ? 0
				    : USP_MIN(hints->far_misses + 1, MAX_FAR_REST);
	hints->far_rest = hints->far_misses;
}

// A fiber that is suspended is in no system call, so of a thread's stacks one at most is settled.
static void search_stacks(const struct search *search, union hints *hints)
{
	search_last_stack(search, hints);
	if (count_proved(search->draft) || !hints->stacks[1].root_sp)
		return;
	for (size_t i = 1; i < STACKS_PER_THREAD && hints->stacks[i].root_sp; i++)
		if (search_around(search, &hints->stacks[i], NEAR_REACH) &&
		    search->draft->search.is_settled)
			return;
	search_around(search, hints->stacks, NEAR_REACH);
}

static bool has_return_address(const struct usp_unwind_request *request, uint64_t page_addr)
{
	uint64_t words[PAGE_SIZE / sizeof(uint64_t)];
	if (!usp_memory_read(request->memory, page_addr, words, sizeof(words)))
		return true;
	for (size_t i = 0; i < USP_COUNT(words); i++)
		if (words[i] && usp_space_find(request->space, words[i]))
			return true;
	return false;
}

bool usp_stack_search_all(struct usp_unwinder *unwinder, const struct usp_unwind_request *request,
			  struct usp_buffer *room, struct usp_sample *draft,
			  struct usp_stack_bounds bounds, const struct usp_fragile_sites *sites)
{
	const struct search search = { unwinder, request, room, draft };
	bounds.high -= bounds.high % sizeof(uint64_t);
	read_stack(&search, bounds.low, bounds.high);
	draft->search = (struct usp_search){ .sites = sites };
	bool found = usp_unwind_search(unwinder, request, &draft->search, &draft->walk);
	if (request->memory->slice_addr > bounds.low ||
	    (bounds.far_page && has_return_address(request, bounds.far_page)))
		draft->search.risk = USP_RISK_UNKNOWN;
	return found;
}

// A search through generated code of no known runtime reads that code for each word on the stack.
// In a JVM it takes half a millisecond, and proves nothing.
static bool is_in_vain(const struct usp_sample *draft, const union hints *hints)
{
	const struct usp_plan *plan = draft->capture_plan;
	return plan->jit_names && !plan->interps.count && hints->failures >= FAILURES_TO_REST &&
	       hints->failures % TICKS_PER_TRY_AT_REST;
}

bool usp_stack_search(struct usp_unwinder *unwinder, const struct usp_unwind_request *request,
		      struct usp_buffer *room, struct usp_sample *draft)
{
	const struct search search = { unwinder, request, room, draft };
	struct usp_image *image = draft->capture_plan->image;
	union hints hints = get_hints(image, draft->tid);
	struct stack top = { .sp = hints.stacks[0].root_sp ? 0 : find_top(draft) };
	draft->walk.count = 0;
	if (is_in_vain(draft, &hints)) {
		draft->search = (struct usp_search){ .risk = USP_RISK_UNKNOWN };
	} else if (top.sp) {
		top.floor = top.sp;
		lower_floor(&search, &top, TOP_REACH);
		search_around(&search, &top, TOP_REACH);
	} else if (hints.stacks[0].root_sp) {
		search_stacks(&search, &hints);
	}
	if (count_proved(draft) && draft->walk.stop == USP_STOP_ROOT)
		move_to_front(&hints, &draft->walk);
	hints.failures = count_proved(draft) ? 0 : hints.failures + 1;
	usp_memo_put(&image->stack_hints, draft->tid, hints.words);
	return draft->walk.count;
}
