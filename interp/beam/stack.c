#include "stack.h"

#include "base/hash.h"

enum {
	CHUNK_WORDS = 2048,
	// Shared code is called without aligning the return address if it cannot collect garbage.
	UNALIGNED_SLOTS = 6,
	// Room for stale words and shared code's return addresses, on top of the frames wanted.
	SPARE_RETURNS = 64,
	// Bound the scan of a stack whose frames are large.
	WORDS_PER_FRAME = 32,
	SPARE_WORDS = 4096,
};

struct scan {
	const struct usp_beam_stack_request *request;
	const struct usp_mapping *last_mapping;
	uint64_t last_addr;
	size_t count, max_count;
};

// Every term has a tag in its two low bits, so a word without one is no term.
static void note_word(struct scan *scan, uint64_t slot_addr, uint64_t word)
{
	const struct usp_beam_stack_request *request = scan->request;
	if (word % 4 && slot_addr - request->sp >= UNALIGNED_SLOTS * USP_BEAM_WORD)
		return;
	const struct usp_mapping *mapping = scan->last_mapping;
	if (!mapping || word < mapping->start || word >= mapping->end) {
		mapping = usp_space_find(request->hold->space, word);
		if (!usp_beam_is_generated(mapping))
			return;
		scan->last_mapping = mapping;
	}
	struct usp_beam_return *item = usp_buffer_extend(request->hold->scratch, sizeof(*item));
	*item = (struct usp_beam_return){ slot_addr, word };
	if (word != scan->last_addr)
		usp_beam_sites_expect(request->sites, word - 1);
	scan->last_addr = word;
	scan->count++;
}

// Returns whether they hold the bottom of the stack.
static bool note_words(struct scan *scan, uint64_t addr, const uint64_t *words, size_t count)
{
	uint64_t exit_addr = scan->request->sites->node->layout->exit_addr;
	for (size_t i = 0; i < count && scan->count < scan->max_count; i++) {
		note_word(scan, addr + i * USP_BEAM_WORD, words[i]);
		if (words[i] == exit_addr)
			return true;
	}
	return false;
}

// A collection moves the stack, and then sets `stop`, `heap` and `hend` one by one. So `hend` only
// limits what is read, and the stack ends at the return address that ends the process.
bool usp_beam_stack_scan(const struct usp_beam_stack_request *request, struct usp_beam_returns *ret)
{
	struct usp_hold *hold = request->hold;
	const uint64_t *hend = request->process + request->sites->node->layout->hend;
	bool in_heap = request->sp >= hend[-1] && request->sp <= *hend;
	bool in_erlang = request->point && request->point->interrupted;
	if (request->sp % USP_BEAM_WORD || (in_erlang && !in_heap))
		return false;
	if (in_heap && request->sp == hold->regs->value[hold->arch->sp_reg])
		hold->stack_end = *hend;
	uint64_t addr = request->sp, end = in_heap ? *hend : UINT64_MAX, words[CHUNK_WORDS];
	size_t words_left = hold->max_depth * WORDS_PER_FRAME + SPARE_WORDS;
	struct scan scan = { .request = request, .max_count = hold->max_depth + SPARE_RETURNS };
	bool whole = addr == end;
	while (!whole && words_left && scan.count < scan.max_count) {
		size_t wanted = USP_MIN((end - addr) / USP_BEAM_WORD, words_left);
		wanted = USP_MIN(wanted, (size_t)(in_heap ? CHUNK_WORDS : CHUNK_WORDS / 16));
		size_t size =
			usp_memory_read_some(hold->memory, addr, words, wanted * USP_BEAM_WORD);
		size_t count = size / USP_BEAM_WORD;
		if (!count)
			return false;
		whole = note_words(&scan, addr, words, count);
		addr += count * USP_BEAM_WORD;
		words_left -= count;
	}
	*ret = (struct usp_beam_returns){ (const void *)hold->scratch->data, scan.count, whole };
	return whole || in_heap;
}

struct builder {
	const struct usp_beam_stack_request *request;
	struct usp_beam_returns *returns;
	size_t next; // The first of `returns` that has not been looked at.
	size_t room;
};

static void add_frame(struct builder *builder, const struct usp_beam_site *site)
{
	if (!site->code)
		return;
	if (!builder->room) {
		builder->returns->whole = false;
		builder->next = builder->returns->count;
		return;
	}
	builder->room--;
	const struct usp_interp_frame frame = { .code = site->code, .line = site->line };
	usp_buffer_append(builder->request->hold->capture, &frame, sizeof(frame));
}

// How much of a frame may be unset depends on nothing but the instruction.
static uint64_t unset_key(const struct usp_beam_site *site, uint64_t pc, bool interrupted)
{
	return usp_hash_mix(site->stamp, pc << 1 | interrupted) | 1;
}

static bool find_floor(const struct usp_beam_stack_request *request,
		       const struct usp_beam_frame *frame, uint64_t key, uint64_t *ret)
{
	struct usp_beam_node *node = request->sites->node;
	*ret = frame->sp;
	if (request->settled)
		return true;
	if (!node->machine->skip_unset(request->hold->memory, frame, ret))
		return false;
	usp_memo_put(&node->unset_sizes, key, &(uint64_t){ *ret - frame->sp });
	return true;
}

static bool add_innermost(struct builder *builder, const struct usp_beam_site *site, uint64_t floor)
{
	const struct usp_beam_returns *returns = builder->returns;
	while (builder->next < returns->count && returns->items[builder->next].slot_addr < floor)
		builder->next++;
	// The bottom of the stack lies beyond every frame.
	if (builder->next == returns->count && returns->whole)
		return false;
	add_frame(builder, site);
	return true;
}

static bool add_caller_of_shared_code(struct builder *builder, const struct usp_beam_site *site,
				      uint64_t pc, uint64_t sp)
{
	const struct usp_beam_frame frame = { builder->request->point, site, pc, sp };
	uint64_t key = unset_key(site, pc, false), unset_size, floor;
	if (usp_memo_get(&builder->request->sites->node->unset_sizes, key, &unset_size))
		return add_innermost(builder, site, sp + unset_size);
	return find_floor(builder->request, &frame, key, &floor) &&
	       add_innermost(builder, site, floor);
}

// Shared code was called by a function, or by more shared code, or else was jumped to.
static bool start_in_shared_code(struct builder *builder, uint64_t link)
{
	const struct usp_beam_stack_request *request = builder->request;
	const struct usp_beam_returns *returns = builder->returns;
	struct usp_beam_site site;
	// After a jump, the link register may be a copy of what a prologue has pushed.
	if (link && !(returns->count && returns->items[0].addr == link &&
		      returns->items[0].slot_addr == request->sp)) {
		if (!usp_beam_sites_find(request->sites, link - 1, &site))
			return false;
		if (site.code)
			return add_caller_of_shared_code(builder, &site, link, request->sp);
	}
	while (builder->next < returns->count) {
		const struct usp_beam_return *item = &returns->items[builder->next++];
		if (!usp_beam_sites_find(request->sites, item->addr - 1, &site))
			return false;
		if (site.code)
			return add_caller_of_shared_code(builder, &site, item->addr,
							 item->slot_addr + USP_BEAM_WORD);
	}
	return true;
}

static uint64_t find_link(const struct usp_beam_stack_request *request)
{
	const struct usp_beam_machine *machine = request->sites->node->machine;
	if (!machine->find_link)
		return 0;
	uint64_t link = machine->find_link(request->hold->memory, request->point);
	return usp_beam_is_generated(usp_space_find(request->hold->space, link)) ? link : 0;
}

static bool start_at_point(struct builder *builder)
{
	const struct usp_beam_stack_request *request = builder->request;
	struct usp_beam_node *node = request->sites->node;
	struct usp_beam_point *point = request->point;
	struct usp_beam_site *site = &point->site, caller;
	if (!usp_beam_sites_find(request->sites, usp_beam_point_address(point), site))
		return false;
	uint64_t key = unset_key(site, point->regs.pc, point->interrupted);
	uint64_t unset_size, floor;
	if (site->code && usp_memo_get(&node->unset_sizes, key, &unset_size))
		return add_innermost(builder, site, request->sp + unset_size);
	if (site->code && point->interrupted &&
	    node->machine->in_veneer(request->hold->memory, point))
		site->code = NULL;
	uint64_t link = find_link(request);
	if (!site->code)
		return start_in_shared_code(builder, link);
	if (link) {
		if (!usp_beam_sites_find(request->sites, link - 1, &caller))
			return false;
		add_frame(builder, site);
		add_frame(builder, &caller);
		return true;
	}
	const struct usp_beam_frame frame = { point, site, point->regs.pc, request->sp };
	return find_floor(request, &frame, key, &floor) && add_innermost(builder, site, floor);
}

bool usp_beam_stack_add_frames(const struct usp_beam_stack_request *request,
			       struct usp_beam_returns *returns, size_t limit)
{
	struct builder builder = { request, returns, 0, limit };
	if (request->point && !start_at_point(&builder))
		return false;
	struct usp_beam_site site = { 0 };
	uint64_t site_addr = 0;
	while (builder.next < returns->count) {
		uint64_t addr = returns->items[builder.next++].addr;
		if (addr % 4)
			continue;
		if (addr != site_addr && !usp_beam_sites_find(request->sites, addr - 1, &site))
			return false;
		site_addr = addr;
		add_frame(&builder, &site);
	}
	return true;
}
