// Addresses to names. An address outside every symbol never gets its neighbour's.
#pragma once

#include "target/module.h"

// Any string may be NULL and any line 0. Strings last until the symbolizer's next call.
struct usp_symbol {
	const char *name; // Demangled, and without a symbol version.
	const char *system_name; // As the file has it.
	const char *file;
	uint32_t line, first_line;
};

// An inlined call comes before the function that it was inlined into.
struct usp_symbols {
	const struct usp_symbol *items;
	size_t count; // 0 if nothing names the address.
};

enum usp_detail {
	USP_DETAIL_NAMES, // Symbol tables only: cheap enough while recording.
	USP_DETAIL_SYMBOLS, // Also the symbol tables of debug files.
	USP_DETAIL_LINES, // Also DWARF: lines and inlined calls.
};

// Belongs to one thread.
struct usp_symbolizer;

// Borrows the directories for its life.
struct usp_symbolizer *usp_symbolizer_create(const char *const *debug_dirs, size_t debug_dir_count);
void usp_symbolizer_destroy(struct usp_symbolizer *symbolizer);

// Fastest when calls come sorted by module and address.
struct usp_symbols usp_symbolize(struct usp_symbolizer *symbolizer, struct usp_module *module,
				 uint64_t elf_vaddr, enum usp_detail detail);
// Frees the debug files that it has loaded. A later call would load them again.
void usp_symbolizer_trim(struct usp_symbolizer *symbolizer);
// Names kernel code from this borrowed path in place of /proc/kallsyms, or with NULL not at all.
void usp_symbolizer_use_kallsyms(struct usp_symbolizer *symbolizer, const char *path);
// From /proc/kallsyms, without the "_[k]". NULL where addresses are hidden.
const char *usp_symbolize_kernel(struct usp_symbolizer *symbolizer, uint64_t addr);

// The /tmp/perf-PID.map of one process image, as its own namespaces see it. Any thread.
struct usp_perf_map;

// Call it while the process lives. The file need not exist yet, and stays readable after the
// process has ended. With `offline`, only our own /tmp is looked at.
struct usp_perf_map *usp_perf_map_create(pid_t pid, bool offline);
void usp_perf_map_destroy(struct usp_perf_map *map);
// Reads what has been added to the file since the last time.
void usp_perf_map_refresh(struct usp_perf_map *map);
// A last refresh, for when the process has exited or called exec: whatever is written to the file
// from then on is another program's. Closes the descriptors and keeps the names.
void usp_perf_map_finish(struct usp_perf_map *map);
// Replaces the buffer's contents with the name, and returns that. NULL if no entry holds the
// address.
const char *usp_perf_map_find(struct usp_perf_map *map, uint64_t target_addr,
			      struct usp_buffer *name);
