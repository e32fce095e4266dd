#include "subroutine.h"

#include "base/buffer.h"

enum {
	BUDGET = 16384, // Instructions, for all of them together.
};

// In place of the registers, for code that cannot be followed.
#define OPAQUE UINT64_MAX

void usp_subroutines_deinit(struct usp_subroutines *subroutines)
{
	usp_map_deinit(&subroutines->written);
}

static uint32_t written_by(const struct usp_instruction *instruction)
{
	uint32_t written = instruction->clobbered;
	for (size_t i = 0; i < instruction->effect_count; i++) {
		if (instruction->effects[i].kind != USP_EFFECT_STORE)
			written |= UINT32_C(1) << instruction->effects[i].reg;
	}
	return written;
}

struct search {
	struct usp_map seen;
	USP_VECTOR(uint64_t) work;
};

static void search_deinit(struct search *search)
{
	usp_map_deinit(&search->seen);
	free(search->work.items);
}

static void reach(struct search *search, uint64_t addr)
{
	if (!usp_map_put(&search->seen, addr)->number++)
		*usp_vector_add(&search->work) = addr;
}

// Those that it calls count as part of it.
static uint64_t find_written(struct usp_subroutines *subroutines, uint64_t start)
{
	USP_CLEANUP(search_deinit) struct search search = { 0 };
	uint32_t written = 0;
	bool returns = false;
	for (reach(&search, start); search.work.count;) {
		if (subroutines->spent++ >= BUDGET)
			return OPAQUE;
		uint64_t addr = search.work.items[--search.work.count];
		struct usp_instruction instruction = usp_decode(
			subroutines->decoder, subroutines->arch, subroutines->code, addr);
		enum usp_flow flow = instruction.flow;
		bool has_target =
			flow == USP_FLOW_CALL || flow == USP_FLOW_JUMP || flow == USP_FLOW_BRANCH;
		if (flow == USP_FLOW_RETURN || flow == USP_FLOW_RETURN_BY) {
			returns = true;
			continue;
		}
		if (has_target ? !instruction.target
			       : flow != USP_FLOW_NEXT && flow != USP_FLOW_PADDING)
			return OPAQUE;
		written |= written_by(&instruction);
		if (has_target)
			reach(&search, instruction.target);
		if (flow != USP_FLOW_JUMP)
			reach(&search, addr + instruction.size);
	}
	return returns ? written : OPAQUE;
}

void usp_subroutines_describe(struct usp_subroutines *subroutines, uint64_t addr,
			      struct usp_instruction *instruction)
{
	const struct usp_arch *arch = subroutines->arch;
	uint64_t target = instruction->target;
	// A call of the next instruction only fetches its address.
	if (instruction->flow != USP_FLOW_CALL || !target || target == addr + instruction->size)
		return;
	if (!usp_map_find(&subroutines->written, target))
		usp_map_put(&subroutines->written, target)->number =
			find_written(subroutines, target);
	uint64_t written = usp_map_find(&subroutines->written, target)->number;
	if (written == OPAQUE)
		return;
	instruction->is_local_call = true;
	instruction->clobbered =
		(written | UINT64_C(1) << arch->link_reg) & ~(UINT64_C(1) << arch->sp_reg);
}
