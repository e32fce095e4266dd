#include "edges.h"

#include "base/clock.h"

#define FIRST_WIDTH_NS (40 * USP_US)
#define MIN_WIDTH_NS (2 * USP_US)
#define MAX_WIDTH_NS (100 * USP_US)

enum {
	LAGS_PER_WIDTH = 4,
	// The width settles where one tick in five is in user code.
	SHRINK_DIVISOR = 8,
	GROWTH_DIVISOR = 32,
};

void usp_edges_deinit(struct usp_edges *edges)
{
	usp_sample_destroy(edges->wait);
	edges->wait = NULL;
}

void usp_edges_expect(struct usp_edges *edges, uint64_t tick_ns, uint64_t lag_ns)
{
	usp_edges_deinit(edges);
	edges->tick_ns = tick_ns;
	edges->max_width_ns = USP_MAX(MAX_WIDTH_NS, LAGS_PER_WIDTH * lag_ns);
	if (!edges->width_ns)
		edges->width_ns = USP_MAX(FIRST_WIDTH_NS, lag_ns);
}

uint64_t usp_edges_next_look(const struct usp_edges *edges, uint64_t count_ns)
{
	const uint64_t end_ns = edges->tick_ns + edges->width_ns;
	return edges->wait || count_ns >= end_ns ? 0 : end_ns - count_ns + edges->width_ns;
}

bool usp_edges_want_wait(const struct usp_edges *edges, uint64_t count_ns)
{
	return !edges->wait && count_ns + edges->width_ns > edges->tick_ns &&
	       count_ns < edges->tick_ns + edges->width_ns;
}

void usp_edges_take_wait(struct usp_edges *edges, struct usp_sample *wait)
{
	edges->wait = wait;
}

void usp_edges_take_user_tick(struct usp_edges *edges)
{
	if (edges->wait)
		edges->width_ns =
			USP_MAX(edges->width_ns - edges->width_ns / SHRINK_DIVISOR, MIN_WIDTH_NS);
}

struct usp_sample *usp_edges_take_kernel_tick(struct usp_edges *edges)
{
	struct usp_sample *wait = edges->wait;
	edges->wait = NULL;
	if (wait)
		edges->width_ns = USP_MIN(edges->width_ns + edges->width_ns / GROWTH_DIVISOR,
					  edges->max_width_ns);
	return wait;
}
