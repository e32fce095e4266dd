#include "handlers.h"

#include "base/sort.h"

// A handler has some dozens of jumps.
enum { MAX_WAYS = 512 };

static int compare_ways(const void *first, const void *second)
{
	const struct usp_ruby_way *a = first, *b = second;
	return a->to != b->to ? USP_COMPARE(a->to, b->to) : USP_COMPARE(a->from, b->from);
}

void usp_ruby_handlers_add(struct usp_ruby_handlers *handlers, uint64_t start,
			   const struct usp_branches *branches)
{
	*usp_vector_add(&handlers->ways) = (struct usp_ruby_way){ start, 0 };
	usp_vector_each (branch, &branches->all) {
		if (branch->kind == USP_BRANCH_JUMP || branch->kind == USP_BRANCH_CONDITIONAL)
			*usp_vector_add(&handlers->ways) =
				(struct usp_ruby_way){ branch->target, branch->addr };
		if (branch->kind == USP_BRANCH_JUMP || branch->kind == USP_BRANCH_END)
			*usp_vector_add(&handlers->ways) = (struct usp_ruby_way){ branch->next, 0 };
	}
	qsort(handlers->ways.items, handlers->ways.count, sizeof(*handlers->ways.items),
	      compare_ways);
}

void usp_ruby_handlers_deinit(struct usp_ruby_handlers *handlers)
{
	free(handlers->ways.items);
}

// The machine instructions that can come before one address, each of which is a jump.
struct sources {
	size_t count;
	uint64_t addrs[MAX_WAYS];
};

static bool add_source(struct sources *sources, uint64_t addr)
{
	for (size_t i = 0; i < sources->count; i++)
		if (sources->addrs[i] == addr)
			return true;
	if (sources->count == MAX_WAYS)
		return false;
	sources->addrs[sources->count++] = addr;
	return true;
}

// Goes back along a straight line. False if it begins where only a computed jump can lead.
static bool trace_back(const struct usp_ruby_handlers *handlers, uint64_t handler, uint64_t addr,
		       struct sources *sources)
{
	uint64_t last_target = 0;
	for (size_t i = usp_vector_count_up_to(&handlers->ways, addr); i--;) {
		const struct usp_ruby_way *way = &handlers->ways.items[i];
		if (way->to <= handler && handler <= addr)
			return true;
		if (!way->from)
			return way->to == last_target;
		if (!add_source(sources, way->from))
			return false;
		last_target = way->to;
	}
	return false;
}

bool usp_ruby_handler_owns(const struct usp_ruby_handlers *handlers, uint64_t handler,
			   uint64_t addr)
{
	struct sources sources;
	sources.addrs[0] = addr;
	sources.count = 1;
	for (size_t i = 0; i < sources.count; i++)
		if (!trace_back(handlers, handler, sources.addrs[i], &sources))
			return false;
	return true;
}
