// From an address in generated code to its function and line.
//
// A purged module's memory is reused, so nothing that is cached is trusted until the module's
// header, MD5 and lines have been read again in the same hold.
#pragma once

#include "node.h"

enum {
	USP_BEAM_RANGE_SIZE = 16,
	USP_BEAM_HEADER_LINES = 9, // The index of BeamCodeHeader's line_table.
	USP_BEAM_MAX_HEADER_WORDS = 40,
	USP_BEAM_MODULES_AT_HAND = 32,
};

// Nothing but words, so that a memo can hold it.
struct usp_beam_module {
	uint64_t start, end;
	uint64_t epoch; // When it was last seen in the table of modules.
	uint64_t function_count, lines_addr, md5_addr;
	uint64_t stamped_addr, stamped_size; // The part of its line table that the stamp covers.
	uint64_t stamp; // Differs between two versions, also if only their lines do.
};

struct usp_beam_site {
	const struct usp_code *code; // NULL in shared code, and between a module's functions.
	uint32_t line;
	uint64_t stamp; // Its module's.
	uint64_t module_start, module_end; // 0 in shared code.
	uint64_t function_start, function_end;
};

// One hold's view of a node's code.
struct usp_beam_sites {
	struct usp_beam_node *node;
	struct usp_memory *memory;
	struct usp_beam_ranges ranges[USP_BEAM_CODE_INDEXES];
	uint64_t epoch; // If it changes, a module has been loaded.
	size_t module_count;
	struct usp_beam_module modules[USP_BEAM_MODULES_AT_HAND];
	size_t checked_count; // The modules after these have only been announced.
};

// Sets up the node's memos.
void usp_beam_sites_init(struct usp_beam_node *node);
// `ranges` has been read by the caller, who can save a system call by it.
void usp_beam_sites_begin(struct usp_beam_sites *sites, struct usp_beam_node *node,
			  struct usp_memory *memory);
// Announce addresses, and then check all their modules with one system call, before finding any.
// An announcement returns whether the address is known to have been in a module.
bool usp_beam_sites_expect(struct usp_beam_sites *sites, uint64_t addr);
void usp_beam_sites_check(struct usp_beam_sites *sites);
// False if the code's tables are unreadable or make no sense.
bool usp_beam_sites_find(struct usp_beam_sites *sites, uint64_t addr, struct usp_beam_site *ret);
