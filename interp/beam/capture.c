// Finds the Erlang process that a thread is running, and joins its frames with the native ones.
//
// C never calls back into Erlang code. So a scheduler's native walk ends at its first frame of
// generated code, and the Erlang frames take that frame's place.
#include "stack.h"

enum {
	// ERTS_PSFLG_*.
	STATE_EXITING = 1 << 11,
	STATE_COLLECTING = 1 << 17,
	// The word of ErtsSchedulerRegisters in which call_light_bif_shared keeps its Export.
	BIF_EXPORT = 2,
	EXPORT_WORDS = 16,
	// thr_wrapper, the scheduler's thread function and erts_dirty_process_main.
	DIRTY_OUTER_FRAMES = 3,
};

// A capture is this, and then the frames.
struct capture {
	uint64_t generated_sp; // Of the frame of generated code; 0 if the walk has none.
	const char *label;
	bool dirty, whole;
};

// One hold's work.
struct visit {
	struct usp_beam_node *node;
	const struct usp_beam_layout *layout;
	struct usp_hold *hold;
	const struct usp_beam_scheduler *scheduler; // Or NULL.
	struct usp_beam_sites sites;
	uint64_t process[USP_BEAM_PROCESS_WORDS];
	struct capture head;
};

static const struct usp_frame *last_frame(const struct usp_walk *walk)
{
	return &walk->frames[walk->count - 1];
}

// A NIF may bring a JIT of its own.
static bool ends_in_generated_code(const struct usp_beam_node *node, const struct usp_walk *walk,
				   const struct usp_regs *regs)
{
	const struct usp_frame *frame = last_frame(walk);
	const struct usp_beam_schedulers *schedulers = node->schedulers;
	if (!usp_beam_is_generated(frame->mapping))
		return false;
	if (frame->interrupted || !schedulers)
		return node->machine->owns(regs);
	const struct usp_beam_scheduler *scheduler = usp_beam_scheduler_find(schedulers, frame->sp);
	return scheduler && scheduler->registers_addr - frame->sp <= USP_BEAM_MAX_C_STACK_DISTANCE;
}

enum usp_step usp_beam_step(void *state, const struct usp_walk *walk,
			    USP_UNUSED struct usp_memory *memory, struct usp_regs *regs)
{
	struct usp_beam_node *node = state;
	if (!ends_in_generated_code(node, walk, regs))
		return USP_STEP_UNKNOWN;
	// There are no more native frames to find. `decode` says if the Erlang ones are cut off.
	return node->refused ? USP_STEP_FAILED : USP_STEP_ROOT;
}

static struct usp_interp_frame at_start(const struct usp_code *code)
{
	return (struct usp_interp_frame){ code, code ? code->first_line : 0, 0 };
}

static void add_frame(struct visit *visit, struct usp_interp_frame frame)
{
	if (frame.code)
		usp_buffer_append(visit->hold->capture, &frame, sizeof(frame));
}

static const struct usp_code *named_frame(struct usp_beam_node *node, enum usp_language language,
					  const char *name)
{
	const struct usp_code code = { .language = language, .name = name, .file = "" };
	return usp_code_intern(node->attachment.codes, &code);
}

static bool has_state(const struct visit *visit, uint32_t flag)
{
	return visit->layout->state && visit->process[visit->layout->state] & flag;
}

static bool read_process(struct visit *visit, uint64_t process_addr)
{
	const struct usp_piece pieces[] = {
		{ visit->layout->ranges_addr, visit->sites.ranges, sizeof(visit->sites.ranges) },
		{ process_addr, visit->process, sizeof(visit->process) },
	};
	// Between two processes, the register may point to one that has been freed.
	if (!process_addr || !usp_memory_read_pieces(visit->hold->memory, pieces, 2)) {
		memset(visit->process, 0, sizeof(visit->process));
		if (!usp_memory_read_pieces(visit->hold->memory, pieces, 1))
			return false;
	}
	usp_beam_sites_begin(&visit->sites, visit->node, visit->hold->memory);
	return true;
}

static uint64_t scheduled_process(const struct visit *visit)
{
	uint64_t addr;
	return visit->scheduler && usp_memory_u64(visit->hold->memory,
						  visit->scheduler->current_process_addr, &addr)
		       ? addr
		       : 0;
}

static uint64_t current_mfa_addr(const struct visit *visit)
{
	return visit->process[visit->layout->initial + USP_BEAM_MFA_WORDS];
}

static const struct usp_code *current_function(struct visit *visit)
{
	uint64_t addr = current_mfa_addr(visit), mfa[USP_BEAM_MFA_WORDS];
	if (!addr || !usp_beam_read_words(visit->hold->memory, addr, mfa, USP_COUNT(mfa)))
		return NULL;
	return usp_beam_call_code(visit->node, visit->hold->memory, mfa);
}

// The BIF's own C function may have made a tail call, and has no name in a stripped emulator.
static const struct usp_code *called_bif(struct visit *visit, const struct usp_beam_point *point)
{
	struct usp_memory *memory = visit->hold->memory;
	uint64_t registers = visit->node->machine->scheduler_registers(&point->regs);
	uint64_t export_addr, kept, export[EXPORT_WORDS];
	if (!usp_memory_u64(memory, registers + BIF_EXPORT * USP_BEAM_WORD, &export_addr))
		return NULL;
	// An Export is never freed.
	if (usp_memo_get(&visit->node->exports, export_addr, &kept))
		return (const struct usp_code *)(uintptr_t)kept;
	if (!export_addr || !usp_beam_read_words(memory, export_addr, export, EXPORT_WORDS))
		return NULL;
	for (size_t i = USP_BEAM_CODE_INDEXES + 2; i + USP_BEAM_MFA_WORDS <= EXPORT_WORDS; i++) {
		if (!usp_beam_is_atom(export[i]) || !usp_beam_is_atom(export[i + 1]))
			continue;
		const struct usp_code *code = usp_beam_call_code(visit->node, memory, export + i);
		if (code)
			usp_memo_put(&visit->node->exports, export_addr,
				     &(uint64_t){ (uintptr_t)code });
		return code;
	}
	return NULL;
}

static enum usp_capture finish(struct visit *visit)
{
	memcpy(visit->hold->capture->data, &visit->head, sizeof(visit->head));
	return USP_CAPTURE_FRAMES;
}

static enum usp_capture finish_without_process(struct visit *visit)
{
	visit->head.whole = true;
	return finish(visit);
}

static enum usp_capture capture_process(struct visit *visit, struct usp_beam_stack_request *request,
					struct usp_interp_frame callee)
{
	struct usp_hold *hold = visit->hold;
	if (!usp_beam_is_pid(visit->process[USP_BEAM_PROCESS_ID]))
		return USP_CAPTURE_DOUBT;
	// Its stack is being freed.
	if (has_state(visit, STATE_EXITING))
		return finish_without_process(visit);
	if (has_state(visit, STATE_COLLECTING) && !visit->node->facts->names_collector)
		add_frame(visit, at_start(named_frame(visit->node, USP_LANGUAGE_BEAM, "[gc]")));
	add_frame(visit, callee);
	size_t added =
		(hold->capture->size - sizeof(visit->head)) / sizeof(struct usp_interp_frame);
	struct usp_beam_returns returns;
	if (!usp_beam_stack_scan(request, &returns))
		return USP_CAPTURE_DOUBT;
	usp_beam_sites_check(&visit->sites);
	if (!usp_beam_stack_add_frames(request, &returns,
				       hold->max_depth - USP_MIN(added, hold->max_depth)))
		return USP_CAPTURE_DOUBT;
	visit->head.whole = returns.whole;
	visit->head.label = usp_beam_process_label(visit->node, hold->memory, visit->process);
	return finish(visit);
}

static bool find_site(struct visit *visit, uint64_t addr, struct usp_beam_site *ret)
{
	if (!usp_beam_is_generated(usp_space_find(visit->hold->space, addr)))
		return false;
	usp_beam_sites_expect(&visit->sites, addr);
	usp_beam_sites_check(&visit->sites);
	return usp_beam_sites_find(&visit->sites, addr, ret) && ret->code;
}

// A process that needs a long collection is handed over as it enters a function. One that waits in
// a receive, or has yielded on its way back from a call, has no `current`.
static struct usp_interp_frame dirty_frame(struct visit *visit)
{
	uint64_t entry_addr = current_mfa_addr(visit) + USP_BEAM_MFA_WORDS * USP_BEAM_WORD;
	struct usp_beam_site site;
	if (!current_mfa_addr(visit) && visit->layout->resume &&
	    find_site(visit, visit->process[visit->layout->resume] - 1, &site))
		return (struct usp_interp_frame){ site.code, site.line, 0 };
	return at_start(find_site(visit, entry_addr, &site) ? site.code : current_function(visit));
}

static enum usp_capture capture_dirty(struct visit *visit)
{
	uint64_t process_addr = scheduled_process(visit);
	if (!process_addr)
		return USP_CAPTURE_NONE;
	if (!read_process(visit, process_addr))
		return USP_CAPTURE_DOUBT;
	visit->head.dirty = true;
	struct usp_beam_stack_request request = {
		.hold = visit->hold,
		.sites = &visit->sites,
		.process = visit->process,
		.sp = visit->process[USP_BEAM_PROCESS_STOP],
	};
	return capture_process(visit, &request, dirty_frame(visit));
}

// Shared code is generated once, when the node starts. A return address can also be interrupted at.
static uint64_t route_key(const struct usp_beam_point *point)
{
	return point->regs.pc << 1 | point->interrupted;
}

static bool recall_route(const struct visit *visit, const struct usp_beam_point *point,
			 struct usp_beam_route *ret)
{
	uint64_t kept[2];
	if (!usp_memo_get(&visit->node->stubs, route_key(point), kept))
		return false;
	*ret = (struct usp_beam_route){ kept[0], kept[1] };
	return true;
}

static bool find_route(const struct visit *visit, const struct usp_beam_point *point,
		       struct usp_beam_route *ret)
{
	if (point->shared && recall_route(visit, point, ret))
		return true;
	if (!visit->node->machine->find_route(visit->hold->memory, point, ret))
		return false;
	if (point->shared)
		usp_memo_put(&visit->node->stubs, route_key(point),
			     (uint64_t[]){ ret->stack, ret->callee });
	return true;
}

static uint64_t stack_pointer(const struct visit *visit, const struct usp_regs *regs,
			      enum usp_beam_stack stack)
{
	if (stack == USP_BEAM_STACK_STORED)
		return visit->process[USP_BEAM_PROCESS_STOP];
	return usp_beam_reg(regs, stack == USP_BEAM_STACK_PARKED ? USP_X86_RBP
								 : visit->node->machine->stack_reg);
}

static const struct usp_code *callee_code(struct visit *visit, const struct usp_beam_point *point,
					  enum usp_beam_callee callee)
{
	if (callee == USP_BEAM_CALLEE_BIF)
		return called_bif(visit, point);
	// The first C function on the way to a NIF has yet to set `current` when it starts.
	if (callee == USP_BEAM_CALLEE_NIF && visit->hold->walk->count > 2)
		return current_function(visit);
	return NULL;
}

// A module that is known is checked later, in one system call with those of the callers.
static bool classify(struct visit *visit, struct usp_beam_point *point)
{
	uint64_t addr = usp_beam_point_address(point);
	if (usp_beam_sites_expect(&visit->sites, addr))
		return true;
	if (!usp_beam_sites_find(&visit->sites, addr, &point->site))
		return false;
	point->shared = !point->site.module_start;
	return true;
}

// Code that builds a bitstring calls shared routines while it is on the C stack. Just below the
// scheduler's registers lies their return address, and then perhaps the caller's rbp.
static bool move_to_caller(struct visit *visit, struct usp_beam_point *point,
			   struct usp_beam_route *ret)
{
	struct usp_memory *memory = visit->hold->memory;
	struct usp_regs regs = point->regs;
	uint64_t depth = -regs.value[USP_X86_RSP] % USP_BEAM_REGISTERS_ALIGNMENT;
	uint64_t sp = regs.value[USP_X86_RSP] + depth, record = sp - 2 * USP_BEAM_WORD;
	if (!depth || !usp_memory_u64(memory, sp - USP_BEAM_WORD, &regs.pc) ||
	    !usp_beam_is_generated(usp_space_find(visit->hold->space, regs.pc)) ||
	    (usp_beam_reg(&regs, USP_X86_RBP) == record &&
	     !usp_memory_u64(memory, record, &regs.value[USP_X86_RBP])))
		return false;
	usp_regs_set(&regs, USP_X86_RSP, sp);
	*point = (struct usp_beam_point){ .regs = regs };
	return classify(visit, point) && find_route(visit, point, ret) &&
	       ret->stack != USP_BEAM_STACK_CALLERS;
}

static enum usp_capture capture_generated(struct visit *visit, struct usp_beam_point *point)
{
	struct usp_beam_route route;
	// An idle scheduler needs no read at all.
	if (recall_route(visit, point, &route) && route.stack == USP_BEAM_STACK_NONE)
		return finish_without_process(visit);
	uint64_t process_addr;
	if (!usp_regs_get(&point->regs, visit->node->machine->process_reg, &process_addr))
		process_addr = scheduled_process(visit);
	if (!read_process(visit, process_addr) || !classify(visit, point) ||
	    !find_route(visit, point, &route) ||
	    (route.stack == USP_BEAM_STACK_CALLERS && !move_to_caller(visit, point, &route)))
		return USP_CAPTURE_DOUBT;
	if (route.stack == USP_BEAM_STACK_NONE)
		return finish_without_process(visit);
	struct usp_beam_stack_request request = {
		.hold = visit->hold,
		.sites = &visit->sites,
		.process = visit->process,
		.point = point,
		.sp = stack_pointer(visit, &point->regs, route.stack),
		.settled = route.callee != USP_BEAM_CALLEE_HELPER,
	};
	return capture_process(visit, &request, at_start(callee_code(visit, point, route.callee)));
}

// The walk stopped in a NIF that cannot be unwound, or for want of a register.
static enum usp_capture capture_behind_gap(struct visit *visit)
{
	if (!scheduled_process(visit))
		return finish_without_process(visit);
	// A thread that an interrupt took into the kernel has the remains of its last call there.
	if (visit->hold->was_searched)
		return USP_CAPTURE_DOUBT;
	// x86_64 enters C with sp at the scheduler's registers.
	struct usp_beam_point point = { 0 };
	uint64_t sp = visit->scheduler->registers_addr;
	if (visit->node->machine != &usp_beam_x86_64 ||
	    !usp_memory_u64(visit->hold->memory, sp - USP_BEAM_WORD, &point.regs.pc) ||
	    !usp_beam_is_generated(usp_space_find(visit->hold->space, point.regs.pc)))
		return USP_CAPTURE_DOUBT;
	usp_regs_set(&point.regs, USP_X86_RSP, sp);
	return capture_generated(visit, &point);
}

enum usp_capture usp_beam_capture(void *state, struct usp_hold *hold)
{
	struct usp_beam_node *node = state;
	const struct usp_walk *walk = hold->walk;
	const struct usp_frame *last = last_frame(walk);
	if (node->refused)
		return USP_CAPTURE_NONE;
	struct visit visit;
	visit.node = node;
	visit.hold = hold;
	// The layout is published first, so in this order no scheduler comes without one.
	visit.scheduler = usp_beam_scheduler_find(node->schedulers, last->sp);
	visit.layout = node->layout;
	visit.head = (struct capture){ 0 };
	usp_buffer_extend(hold->capture, sizeof(visit.head));

	bool generated = ends_in_generated_code(node, walk, &walk->last_regs);
	// The schedulers start last. Until then there is nothing to probe.
	if (!node->schedulers && !node->schedulers_refused)
		hold->wants_prepare = generated || node->started;
	if (generated) {
		node->started = true;
		visit.head.generated_sp = last->sp;
		struct usp_beam_point point = { .regs = walk->last_regs,
						.interrupted = last->interrupted };
		return visit.layout ? capture_generated(&visit, &point) : USP_CAPTURE_DOUBT;
	}
	// A worker may yet find that the walk leads to generated code.
	bool unfinished = walk->stop == USP_STOP_UNMAPPED ||
			  (walk->stop == USP_STOP_DEFERRED && node->started);
	if (!visit.scheduler)
		return hold->wants_prepare || unfinished ? USP_CAPTURE_DOUBT : USP_CAPTURE_NONE;
	return visit.scheduler->dirty ? capture_dirty(&visit) : capture_behind_gap(&visit);
}

static size_t dirty_index(const struct usp_beam_node *node, const struct usp_walk *walk)
{
	size_t index = walk->count;
	if (walk->stop != USP_STOP_ROOT)
		return index;
	for (size_t left = DIRTY_OUTER_FRAMES; left && index;) {
		const struct usp_mapping *mapping = walk->frames[--index].mapping;
		left -= mapping && mapping->module == node->attachment.module;
	}
	return index;
}

bool usp_beam_decode(void *state, const void *capture, size_t size, struct usp_merge *merge)
{
	struct usp_beam_node *node = state;
	const struct capture *head = capture;
	const struct usp_interp_frame *frames = (const void *)(head + 1);
	size_t count = (size - sizeof(*head)) / sizeof(*frames);
	const struct usp_walk *walk = merge->walk;
	const struct usp_frame *last = last_frame(walk);
	// A worker may have finished a walk that the hold could not.
	bool joined = !head->dirty && usp_beam_is_generated(last->mapping) &&
		      (!head->generated_sp || head->generated_sp == last->sp);
	if (head->generated_sp && !joined)
		return false;
	size_t index = head->dirty ? dirty_index(node, walk) : walk->count - joined;
	for (size_t i = 0; i < count; i++)
		*usp_vector_add(&merge->frames) =
			(struct usp_interp_frame){ frames[i].code, frames[i].line, index };
	if (joined) {
		merge->hidden[index] = true;
		// The JIT's own name for the scheduler's loop, with which its stack begins.
		const struct usp_code *loop =
			count ? NULL : named_frame(node, USP_LANGUAGE_JIT, "process_main");
		if (loop)
			*usp_vector_add(&merge->frames) =
				(struct usp_interp_frame){ loop, 0, index };
	}
	merge->truncated |= !head->whole;
	if (head->label) {
		merge->label_key = "erlang_process";
		merge->label_value = head->label;
	}
	return true;
}
