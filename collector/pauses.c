#include "collector/pauses.h"

#include "base/clock.h"

#include <inttypes.h>

void usp_pauses_add(struct usp_pauses *pauses, uint64_t pause_ns)
{
	usp_pauses_merge(pauses, &(struct usp_pauses){ 1, pause_ns, pause_ns });
}

void usp_pauses_merge(struct usp_pauses *pauses, const struct usp_pauses *more)
{
	pauses->count += more->count;
	pauses->total_ns += more->total_ns;
	pauses->longest_ns = USP_MAX(pauses->longest_ns, more->longest_ns);
}

void usp_pauses_append(const struct usp_pauses *pauses, struct usp_buffer *text)
{
	if (pauses->count == 1)
		usp_buffer_printf(text, "1 stop of ");
	else
		usp_buffer_printf(text, "%" PRIu64 " stops of %.2f ms on average, the longest ",
				  pauses->count,
				  (double)pauses->total_ns / (double)pauses->count / USP_MS);
	usp_buffer_printf(text, "%.2f ms", (double)pauses->longest_ns / USP_MS);
}
