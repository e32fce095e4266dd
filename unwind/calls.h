// Where a call can lead before the next call is made: to its target, and wherever that jumps.
// The instructions are read from the target, during a hold.
#pragma once

#include "base/map.h"
#include "instruction.h"

enum usp_call_kind {
	USP_CALL_NONE, // No call ends there.
	USP_CALL_DIRECT,
	USP_CALL_LINKED, // Through the word at `target_addr`, as in a GOT.
	USP_CALL_COMPUTED,
};

struct usp_call {
	enum usp_call_kind kind;
	uint64_t target_addr;
};

struct usp_call_reach {
	bool includes_wanted;
	bool is_open; // A computed jump or call may lead anywhere.
	bool is_partial; // Some of the code was too long to read.
	unsigned system_callers; // How many of the functions make a system call themselves.
	uint64_t system_caller_addr; // The entry of the last of those.
	bool is_fragile; // One of those calls may be one that a stop disturbs.
	bool switches_stack;
};

// One thread's. Zeroed storage is an empty one.
struct usp_call_cache {
	struct usp_map sites; // By return address: the distance to the target, then a byte of kind.
	struct usp_map bounds; // By entry: how far back its function starts, then its size.
	struct usp_map body_indexes; // By entry.
	struct {
		struct usp_body *items;
		size_t count, capacity;
	} bodies;
};

void usp_call_cache_deinit(struct usp_call_cache *cache);

// Lasts for one search.
struct usp_call_reader {
	struct usp_call_cache *cache;
	struct usp_decoder *decoder;
	const struct usp_unwind_request *request;
	size_t spent; // Instructions.
	bool gave_up; // Then answers are unsound. What was read is kept for the next search.
};

// The call that left this return address in `mapping`.
struct usp_call usp_call_before(struct usp_call_reader *reader, const struct usp_mapping *mapping,
				uint64_t return_addr);
// Whether a function begins there, right after a call that never returns.
bool usp_call_may_be_pointer(const struct usp_mapping *mapping, uint64_t return_addr);
// Stops as soon as it meets the function around `wanted_addr`, which may be 0.
struct usp_call_reach usp_call_follow(struct usp_call_reader *reader, struct usp_call call,
				      uint64_t wanted_addr);
