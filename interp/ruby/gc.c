#include "gc.h"

#include "base/cursor.h"

enum {
	// rb_objspace.flags (gc.c).
	MODE_MASK = 3,
	MODE_NONE = 0,
	MODE_MARKING = 1,
	DURING_GC = 1 << 5,
	DURING_COMPACTING = 1 << 6,
	// In rb_objspace.profile, the counts of minor and major collections precede their sum.
	COUNTS_DISTANCE = 128,
};

// An object seen during marking may still be swept in the same collection, and one seen during
// compaction may still move. One seen after both stays where it is until the next collection.
enum phase {
	PHASE_MARKING = 1,
	PHASE_COMPACTING,
	PHASE_SETTLED,
	PHASE_COUNT,
};

size_t usp_ruby_objspace_size(const struct usp_ruby_binary *binary)
{
	return binary->vm_objspace ? USP_MAX(binary->objspace_flags, binary->objspace_count) + 8
				   : 0;
}

// The first pair that adds up is the right one, or starts a word early and so counts minor
// collections as major ones, which is safe.
static uint64_t old_epoch(struct usp_cursor objspace, size_t count_offset, uint64_t count)
{
	uint64_t minor, major;
	for (size_t distance = COUNTS_DISTANCE; distance > 8; distance -= 8)
		if (usp_cursor_u64_at(objspace, count_offset - distance, &minor) &&
		    usp_cursor_u64_at(objspace, count_offset - distance + 8, &major) &&
		    minor <= count && major == count - minor)
			return major * COUNTS_DISTANCE + distance;
	return 0;
}

struct usp_ruby_gc usp_ruby_gc_state(const struct usp_ruby_binary *binary, const void *objspace)
{
	struct usp_cursor bytes = usp_cursor_of(objspace, usp_ruby_objspace_size(binary));
	uint8_t flags = 0;
	uint64_t count;
	usp_cursor_u8_at(bytes, binary->objspace_flags, &flags);
	struct usp_ruby_gc gc = { .running = flags & DURING_GC };
	// With no mode, a running collection may be at its start or at its end.
	if (!binary->objspace_count || !usp_cursor_u64_at(bytes, binary->objspace_count, &count) ||
	    (gc.running && (flags & MODE_MASK) == MODE_NONE))
		return gc;
	enum phase phase = (flags & MODE_MASK) == MODE_MARKING ? PHASE_MARKING
			   : flags & DURING_COMPACTING	       ? PHASE_COMPACTING
							       : PHASE_SETTLED;
	gc.epochs.any = count * PHASE_COUNT + phase;
	gc.epochs.old = old_epoch(bytes, binary->objspace_count, count);
	gc.epochs.settled = phase == PHASE_SETTLED;
	return gc;
}
