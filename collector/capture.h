// What is done while a thread stands still: unwinding from rules at hand, and copying whatever the
// runtimes will need. Every source of live samples shares it.
#pragma once

#include "collector/settings.h"
#include "stack_search.h"
#include "tracker.h"

// One thread's caches and scratch space.
struct usp_capturer;

// `wake_fd` is an eventfd that wakes the tracker's thread. With -1 there is no later chance, and
// a runtime that wants to be prepared is served without a rest.
struct usp_capturer *usp_capturer_create(const struct usp_stack_settings *settings,
					 struct usp_tracker *tracker, int wake_fd);
void usp_capturer_destroy(struct usp_capturer *capturer);
// Lets go of an old plan, which an idle capturer would keep alive with its files and code.
void usp_capturer_trim(struct usp_capturer *capturer);

// For a thread that was just preempted, and whose slice the kernel took. It reads the process's
// data only if `draft->held`, and with `compare_stack` clears that if the live stack is no longer
// the slice. The draft then points into the capturer, until its next call.
void usp_capture_preempted(struct usp_capturer *capturer, struct usp_sample *draft,
			   bool compare_stack);
// For a thread that is held at a tick in the kernel. After a page fault the draft has its
// registers; otherwise its stack is searched. Returns whether the stack shows how it came into the
// kernel.
bool usp_capture_in_kernel(struct usp_capturer *capturer, struct usp_sample *draft,
			   enum usp_kernel_entry entry);
// For a thread that is held and may be anywhere: searches all of its stack, which tells the risk of
// a stop. With empty bounds, only the usual places are searched.
void usp_capture_search(struct usp_capturer *capturer, struct usp_sample *draft,
			struct usp_stack_bounds bounds, const struct usp_fragile_sites *sites);
// After that, has the runtimes copy their frames, if there is to be no stop.
void usp_capture_searched(struct usp_capturer *capturer, struct usp_sample *draft);
// For a thread that is stopped, of which only registers are known.
void usp_capture_stopped(struct usp_capturer *capturer, struct usp_sample *draft);
// Once it has been let go, works out what was too slow for that, and creates the sample.
struct usp_sample *usp_capture_finish(struct usp_capturer *capturer, const struct usp_sample *draft,
				      const struct usp_step_hook *last_resort);
// For a thread that is blocked, and knows nothing of us. The caller is the tracker's thread, and
// rules and layouts are worked out on the spot. With `may_search`, so is a missing frame pointer.
void usp_capture_blocked(struct usp_capturer *capturer, struct usp_sample *draft, bool may_search);
// Whether a runtime could not tell its frames.
bool usp_capture_in_doubt(const struct usp_sample *sample);
