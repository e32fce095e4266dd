// The kernel's perf records, from a ring or from a file.
#pragma once

#include "base/cursor.h"
#include "target/module_cache.h"

#include <linux/perf_event.h>

// Newer than some of the headers that this builds with.
#define USP_MISC_MMAP_BUILD_ID (1U << 14)

// Points into the bytes that it was parsed from. A field that the record lacks is 0.
struct usp_record {
	uint32_t type; // PERF_RECORD_*.
	uint16_t misc;
	pid_t pid, tid;
	uint64_t time_ns;
	uint64_t event_id; // Of the event that was opened.
	uint64_t stream_id; // Of that one, or of the copy that the thread has inherited.
	union {
		struct {
			uint64_t ip, period;
			struct usp_cursor callchain; // Words, with PERF_CONTEXT_* among them.
			uint64_t abi; // PERF_SAMPLE_REGS_ABI_*.
			struct usp_cursor regs, stack;
			bool stack_is_full;
		} sample;
		struct {
			struct usp_mapping_report report;
			uint64_t generation; // Of the inode.
			bool executable;
		} mmap; // Both kinds.
		const char *comm;
		struct {
			pid_t pid, tid;
		} parent; // Of a fork or an exit.
		uint64_t lost;
	};
};

// `bytes` is one whole record, with its header, from an event opened with `attr`. Of a type that
// is not named above, only the common fields are read. False if it is malformed.
bool usp_record_parse(const struct perf_event_attr *attr, struct usp_cursor bytes,
		      struct usp_record *ret);
