#include "sweep.h"

enum {
	INSTRUCTIONS_MAX = 256,
	ARITHMETIC_KINDS = 5,
	KIND_MODULO = 4,
};

static bool has_routine(unsigned op)
{
	if (op >= LJ_OP_ADDVN && op < LJ_OP_POW)
		return (op - LJ_OP_ADDVN) % ARITHMETIC_KINDS == KIND_MODULO;
	return op == LJ_OP_LEN || op == LJ_OP_POW || op == LJ_OP_CAT ||
	       (op >= LJ_OP_FNEW && op < LJ_OP_GGET) || op == LJ_OP_GSET ||
	       (op >= LJ_OP_TSETV && op <= LJ_OP_ITERN);
}

// Moves, constants, upvalues and globals cost a trace next to nothing.
static bool is_operation(unsigned op)
{
	return op < LJ_OP_ISTC || (op >= LJ_OP_UNM && op <= LJ_OP_CAT) ||
	       (op >= LJ_OP_USETV && op < LJ_OP_UCLO) ||
	       (op >= LJ_OP_FNEW && op <= LJ_OP_ITERN && op != LJ_OP_GGET) || op > LJ_OP_JMP;
}

static void tally(struct usp_luajit_sweep *sweep, struct usp_luajit_site site)
{
	sweep->operations += is_operation(site.op);
	sweep->calls += usp_luajit_is_call(site.op) || site.op == LJ_OP_POW;
	if (!has_routine(site.op))
		return;
	if (sweep->site_count == USP_LUAJIT_SITES_MAX)
		sweep->incomplete = true;
	else
		sweep->sites[sweep->site_count++] = site;
}

void usp_luajit_sweep(struct usp_memory *memory, const struct usp_luajit_proto *proto,
		      uint32_t start, uint32_t end, bool replaced, struct usp_luajit_sweep *ret)
{
	*ret = (struct usp_luajit_sweep){ .start = start };
	struct usp_luajit_instruction instruction;
	uint32_t at = start, straight_from = start, open_until = 0; // A branch leads that far.
	bool after_test = false;
	for (unsigned steps = 0; at != end; steps++) {
		if (steps == INSTRUCTIONS_MAX ||
		    !usp_luajit_proto_instruction(memory, proto, at, &instruction)) {
			ret->incomplete = true;
			return;
		}
		unsigned op = instruction.op;
		bool tail_call = op == LJ_OP_CALLMT || op == LJ_OP_CALLT;
		bool returns = tail_call || (op >= LJ_OP_RETM && op < LJ_OP_FORI);
		bool repeats = op >= LJ_OP_FORL && op < LJ_OP_LOOP && end < at;
		if (at == open_until)
			straight_from = at;
		if (at && !(tail_call && replaced))
			tally(ret,
			      (struct usp_luajit_site){ at, straight_from, op, instruction.a });
		if ((returns || repeats) && open_until <= at)
			return;
		uint32_t target = usp_luajit_jump_target(at, instruction), next = at + 1;
		if (op == LJ_OP_JMP || op == LJ_OP_UCLO) {
			if (!after_test && open_until <= at && (target > at || end < at))
				next = target;
			else if (target <= end || end < at)
				open_until = USP_MAX(open_until, target);
			straight_from = next;
		}
		after_test = op < LJ_OP_ISTYPE;
		open_until = next > at ? open_until : 0;
		at = next;
	}
}
