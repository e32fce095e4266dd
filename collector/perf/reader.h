// The thread that is pinned to one CPU. Each sample there wakes it, so it preempts the thread that
// was sampled, and holds it for as long as it takes to capture.
#pragma once

#include "../source.h"
#include "events.h"
#include "order.h"
#include "spared.h"

struct usp_reader;

// Returns once the thread waits. `stop_fd` becomes readable when all readers are to end.
struct usp_error *usp_reader_create(const struct usp_source_context *context,
				    const struct usp_perf_events *events,
				    struct usp_cpu_rings *rings, struct usp_spared *spared,
				    int stop_fd, struct usp_reader **ret);
void usp_reader_destroy(struct usp_reader *reader);
// Ends its probes for a while. Their timers would go on ticking fast while unspool is suspended.
void usp_reader_let_go(struct usp_reader *reader);
// Ends the thread once it has emptied its ring. Make `stop_fd` readable between the two.
void usp_reader_ask_to_stop(struct usp_reader *reader);
void usp_reader_join(struct usp_reader *reader);

// Whether what waits to be collected is so much, or so pressing, that the reader has woken the
// tracker's thread.
bool usp_reader_is_urgent(const struct usp_reader *reader);
// Moves what has happened on the CPU to `happenings`, and its losses to the pipeline. `now_ns` was
// read before the call. Returns the time before which nothing more will come. It never waits.
uint64_t usp_reader_collect(struct usp_reader *reader, uint64_t now_ns,
			    struct usp_happenings *happenings);
// Whether a ring has had no room for a sample since the last call. The kernel tells only later.
bool usp_reader_was_overrun(struct usp_reader *reader);
