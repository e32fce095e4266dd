#include "callout.h"

enum {
	FUNCTIONS_MAX = 32,
};

enum odds {
	ODDS_WEAK,
	ODDS_UNKNOWN,
	ODDS_MATCH,
};

static void share(struct usp_luajit_way *way, bool *has_way, const struct usp_luajit_way *other)
{
	if (!*has_way)
		*way = *other;
	*has_way = true;
	size_t limit =
		way->first_part == other->first_part ? USP_MIN(way->length, other->length) : 0;
	size_t length = 0;
	while (length < limit && way->turns[length].position == other->turns[length].position)
		length++;
	way->length = length;
	way->last_part = other->last_part;
}

static void offer(struct usp_luajit_callout *callout, size_t length, enum odds odds)
{
	callout->current.length = length;
	share(&callout->any, &callout->has_any, &callout->current);
	if (odds != ODDS_WEAK)
		share(&callout->likely, &callout->has_likely, &callout->current);
	callout->has_match |= odds == ODDS_MATCH;
}

// These compile to a few instructions.
static bool is_pure(const char *builtin)
{
	static const char *const pure[] = {
		"bit.b",    "bit.lshift", "bit.rshift", "bit.arshift", "bit.ro",   "bit.tobit",
		"math.abs", "math.ceil",  "math.floor", "math.max",    "math.min", "math.sqrt",
		"type",	    "select",	  "assert",	"string.byte"
	};
	for (size_t i = 0; i < USP_COUNT(pure); i++) {
		if (usp_starts_with(builtin, pure[i]))
			return true;
	}
	return false;
}

static void search_scope(struct usp_luajit_callout *callout, const struct usp_luajit_scope *scope,
			 size_t depth);

static void search_call(struct usp_luajit_callout *callout, const struct usp_luajit_scope *scope,
			const struct usp_luajit_site *site, size_t depth)
{
	struct usp_luajit_turn *turn = &callout->current.turns[depth];
	uint64_t value, addr;
	bool known = callout->functions_seen++ < FUNCTIONS_MAX &&
		     usp_luajit_value_called(callout->memory, scope, site, &value);
	if (known && usp_luajit_value_foreign(callout->memory, value, &addr)) {
		// With another address, it is as likely that a metamethod made the call.
		if (addr == callout->callee.function_addr)
			offer(callout, depth + 1, ODDS_MATCH);
		else
			offer(callout, depth ? 0 : 1, ODDS_WEAK);
		return;
	}
	turn->callee = (struct usp_luajit_frame){ .caller = USP_LUAJIT_CALLER_LUA };
	turn->enters = known && usp_luajit_has_tag(value, LJ_TYPE_FUNCTION) &&
		       usp_luajit_function_read(callout->memory, value, &turn->callee);
	const char *builtin = turn->enters ? callout->layout->builtins[turn->callee.id] : NULL;
	if (turn->enters && turn->callee.id == LJ_ID_LUA && depth + 1 < USP_LUAJIT_WAY_MAX) {
		struct usp_luajit_sweep sweep;
		usp_luajit_sweep(callout->memory, &turn->callee.proto, 0, USP_LUAJIT_NO_END, false,
				 &sweep);
		search_scope(callout, &(struct usp_luajit_scope){ &turn->callee, &sweep, NULL, 0 },
			     depth + 1);
	} else if (!builtin || usp_ends_with(builtin, "pcall")) {
		offer(callout, depth + 1, ODDS_UNKNOWN);
	} else if (!is_pure(builtin)) {
		offer(callout, depth + 1, ODDS_WEAK);
	}
}

static void search_scope(struct usp_luajit_callout *callout, const struct usp_luajit_scope *scope,
			 size_t depth)
{
	if (scope->sweep->incomplete) {
		offer(callout, depth, ODDS_UNKNOWN);
		return;
	}
	for (size_t i = 0; i < scope->sweep->site_count; i++) {
		const struct usp_luajit_site *site = &scope->sweep->sites[i];
		callout->current.turns[depth].position = site->position;
		callout->current.turns[depth].enters = false;
		if (usp_luajit_is_call(site->op))
			search_call(callout, scope, site, depth);
		else if (callout->callee.is_routine || site->op == LJ_OP_POW)
			offer(callout, depth + 1, ODDS_WEAK);
	}
}

void usp_luajit_callout_init(struct usp_luajit_callout *callout,
			     const struct usp_luajit_layout *layout, struct usp_memory *memory,
			     struct usp_luajit_callee callee)
{
	callout->layout = layout;
	callout->memory = memory;
	callout->callee = callee;
	callout->functions_seen = 0;
	callout->has_any = callout->has_likely = callout->has_match = false;
}

void usp_luajit_callout_search(struct usp_luajit_callout *callout, size_t part,
			       const struct usp_luajit_scope *scope)
{
	callout->current.first_part = callout->current.last_part = part;
	search_scope(callout, scope, 0);
}

void usp_luajit_callout_add(struct usp_luajit_callout *callout, size_t part, uint32_t position)
{
	callout->current.first_part = callout->current.last_part = part;
	callout->current.turns[0] = (struct usp_luajit_turn){ .position = position };
	offer(callout, 1, ODDS_WEAK);
}

const struct usp_luajit_way *usp_luajit_callout_way(const struct usp_luajit_callout *callout)
{
	return callout->has_match ? &callout->likely : callout->has_any ? &callout->any : NULL;
}
