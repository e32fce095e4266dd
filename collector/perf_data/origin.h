// How far this host's files can stand for those of the host and the time of a recording.
#pragma once

#include "../record.h"
#include "header.h"

// Zeroed storage, with `header` set, knows nothing of the kernel yet.
struct usp_perf_origin {
	const struct usp_perf_header *header;
	// When the recording's file was made and when it last changed, or 0 if that is unknown.
	struct timespec created, written;
	bool is_of_this_boot; // Worked out only if it does not name its host.
	struct usp_build_id own_vdso;
	// The recorded kernel: its code, and a symbol that tells where it was loaded.
	struct usp_build_id kernel_id;
	uint64_t kernel_start, kernel_end, anchor_addr;
	char *anchor_name;
	// Found at the first kernel frame.
	bool kallsyms_sought;
	char *kallsyms_path;
	uint64_t kernel_shift; // An address in that file, less the recorded one.
};

void usp_perf_origin_deinit(struct usp_perf_origin *origin);

void usp_perf_origin_note_file(struct usp_perf_origin *origin, int fd);
// Gives a process's mapping its build id; or, if it has none, takes away an inode number that has
// passed to other contents since.
void usp_perf_origin_identify(struct usp_perf_origin *origin, struct usp_record *mmap);
void usp_perf_origin_note_kernel(struct usp_perf_origin *origin,
				 const struct usp_mapping_report *report);
// The address to look up in `kallsyms_path`, or one that nothing names.
uint64_t usp_perf_origin_kernel_addr(struct usp_perf_origin *origin, uint64_t recorded_addr);
