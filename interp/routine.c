#include "interp/routine.h"

#include "unwind/unwind.h"

enum {
	PART_SIZE_MAX = 1 << 20,
	// Some builds have all of a dispatch loop but its start in the cold part.
	PROLOGUE_SIZE_MAX = 1024,
	LOOP_SIZE_MIN = 20 << 10,
	NEIGHBOURS_MAX = 256,
};

uint64_t usp_routine_size(const struct usp_routine *routine)
{
	uint64_t size = 0;
	for (size_t i = 0; i < USP_ROUTINE_PARTS; i++)
		size += routine->parts[i].size;
	return size;
}

void usp_routine_add_part(struct usp_routine *routine, struct usp_routine_part part)
{
	for (size_t i = 0; i < USP_ROUTINE_PARTS; i++) {
		if (!routine->parts[i].size) {
			routine->parts[i] = part;
			return;
		}
	}
}

bool usp_routine_part_at(struct usp_module *module, uint64_t elf_vaddr,
			 struct usp_routine_part *ret)
{
	uint64_t start, end;
	if (!usp_unwind_function(module, elf_vaddr, &start, &end))
		return false;
	*ret = (struct usp_routine_part){ start, end - start };
	return true;
}

struct usp_branches usp_routine_branches(const struct usp_module *module,
					 struct usp_routine_part part)
{
	if (!part.size || part.size > PART_SIZE_MAX)
		return (struct usp_branches){ 0 };
	USP_CLEANUP(usp_freep) uint8_t *code = usp_alloc(part.size);
	return usp_branches_of(module->machine, code,
			       usp_module_read(module, part.start, code, part.size), part.start);
}

static bool is_among(const struct usp_routine_part *parts, size_t count, uint64_t elf_vaddr)
{
	for (size_t i = 0; i < count; i++) {
		if (elf_vaddr - parts[i].start < parts[i].size)
			return true;
	}
	return false;
}

// No other function jumps into the middle of this one.
static bool jumps_back(const struct usp_module *module, struct usp_routine_part part,
		       struct usp_routine_part hot)
{
	USP_CLEANUP(usp_branches_deinit)
	struct usp_branches branches = usp_routine_branches(module, part);
	usp_vector_each (branch, &branches.all) {
		if (branch->target != hot.start && is_among(&hot, 1, branch->target))
			return true;
	}
	return false;
}

struct usp_routine usp_routine_with_cold_parts(struct usp_module *module,
					       struct usp_routine_part hot)
{
	struct usp_routine routine = { { hot } };
	struct usp_routine_part others[NEIGHBOURS_MAX], part;
	size_t other_count = 0;
	USP_CLEANUP(usp_branches_deinit)
	struct usp_branches branches = usp_routine_branches(module, hot);
	usp_vector_each (branch, &branches.all) {
		// A function with a frame makes no conditional tail call.
		bool conditional = branch->kind == USP_BRANCH_CONDITIONAL;
		if (!(conditional ||
		      (branch->kind == USP_BRANCH_JUMP && other_count < NEIGHBOURS_MAX &&
		       !is_among(others, other_count, branch->target))) ||
		    usp_routine_has(&routine, branch->target) ||
		    !usp_routine_part_at(module, branch->target, &part))
			continue;
		if (conditional || (hot.size < PROLOGUE_SIZE_MAX && part.size > LOOP_SIZE_MIN) ||
		    jumps_back(module, part, hot))
			usp_routine_add_part(&routine, part);
		else
			others[other_count++] = part;
	}
	return routine;
}

size_t usp_routine_callees(struct usp_module *module, const struct usp_routine *routine,
			   struct usp_routine_part *callees, size_t count, size_t capacity)
{
	for (size_t i = 0; i < USP_ROUTINE_PARTS; i++) {
		USP_CLEANUP(usp_branches_deinit)
		struct usp_branches branches = usp_routine_branches(module, routine->parts[i]);
		usp_vector_each (branch, &branches.all) {
			// The PLT is one large function, but is not entered at its start.
			count += count < capacity && branch->target &&
				 !usp_routine_has(routine, branch->target) &&
				 !is_among(callees, count, branch->target) &&
				 usp_routine_part_at(module, branch->target, &callees[count]) &&
				 callees[count].start == branch->target;
		}
	}
	return count;
}
