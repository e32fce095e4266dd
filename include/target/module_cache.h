// Turns what the kernel says of a mapping into the module that is really mapped.
#pragma once

#include "target/space.h"

// An executable mapping, from an mmap record or a line of /proc/PID/maps.
struct usp_mapping_report {
	pid_t pid, tid; // Of a live process; `tid` still works when the leader has exited.
	uint64_t start, end, file_off;
	const char *path;
	// The file's identity: a build id, or a device and inode, or both.
	struct usp_build_id build_id;
	uint32_t device_major, device_minor;
	uint64_t inode;
	// When a live record was made, or 0. An inode that was written later is another file.
	uint64_t time_ns;
};

struct usp_module_search {
	bool offline; // The mappings come from a recording: look at no process.
	const char *sysroot; // Or NULL.
	const char *const *debug_dirs;
	size_t debug_dir_count;
};

// Belongs to one thread.
struct usp_module_cache;

// Borrows what `search` points to for the cache's life.
struct usp_module_cache *usp_module_cache_create(const struct usp_module_search *search);
void usp_module_cache_destroy(struct usp_module_cache *cache);
// Never fails: a file that cannot be used gives an unreadable module, and one notice if an address
// in it is ever symbolized. The cache lends the module until its next call.
struct usp_mapping usp_module_cache_resolve(struct usp_module_cache *cache,
					    const struct usp_mapping_report *report);
// Closes modules that nothing else has referred to since the last call.
void usp_module_cache_trim(struct usp_module_cache *cache);
// Whether it has opened so many files since then that the next call should not wait.
bool usp_module_cache_has_grown(const struct usp_module_cache *cache);
