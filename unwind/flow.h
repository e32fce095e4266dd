// Follows every path from one address, and finds what holds at each instruction on the way.
#pragma once

#include "base/map.h"
#include "state.h"
#include "subroutine.h"

// Code to analyse. Embed one to implement it.
struct usp_text {
	const struct usp_arch *arch;
	struct usp_memory memory;
	// Optional: whether a function is known to start here.
	bool (*starts_function)(const struct usp_text *text, uint64_t addr);
};

struct usp_flow_node {
	uint64_t addr;
	struct usp_instruction instruction;
	struct usp_state state; // Before the instruction.
	bool queued;
};

// Whether a frame with this pc is at the node: about to run it, or in its call.
static inline bool usp_flow_node_has_frame(const struct usp_flow_node *node, uint64_t pc,
					   bool interrupted)
{
	if (interrupted)
		return node->addr == pc;
	return node->instruction.flow == USP_FLOW_CALL && node->addr + node->instruction.size == pc;
}

static inline bool usp_flow_node_leaves(const struct usp_flow_node *node)
{
	return node->instruction.flow == USP_FLOW_RETURN ||
	       node->instruction.flow == USP_FLOW_LINKED_JUMP;
}

enum { USP_DEAD_ENDS_MAX = 8 };

// One thread's scratch space. Zeroed storage is an empty one.
struct usp_flow_graph {
	struct usp_decoder decoder;
	struct usp_text *text;
	size_t budget;
	USP_VECTOR(struct usp_flow_node) nodes;
	struct usp_map node_indexes; // By address.
	USP_VECTOR(uint32_t) work, calls; // Nodes to run, and calls to go past when there are none.
	size_t calls_done;
	// Whether the start is a function's, so that a jump with the first sp may be a tail call.
	bool from_entry;
	// Calls that are known not to return.
	uint64_t dead_ends[USP_DEAD_ENDS_MAX];
	size_t dead_end_count;
	struct usp_subroutines *subroutines; // Or NULL, to take every call to keep to the ABI.
};

void usp_flow_graph_deinit(struct usp_flow_graph *graph);
// Forgets the nodes, but not the dead ends. `budget` bounds the count of instructions.
void usp_flow_start(struct usp_flow_graph *graph, struct usp_text *text, uint64_t addr,
		    const struct usp_state *state, size_t budget);
// Starts a search for the nearest return.
void usp_flow_start_in_frame(struct usp_flow_graph *graph, struct usp_text *text, uint64_t pc,
			     bool interrupted, size_t budget);
// Runs one more instruction and returns it, until the next call. One runs again if less turns out
// to hold there. NULL at the end, when `budget` is 0 if the analysis was cut short.
const struct usp_flow_node *usp_flow_next(struct usp_flow_graph *graph);
const struct usp_flow_node *usp_flow_find(const struct usp_flow_graph *graph, uint64_t addr);
// The call of a fixed address that left `return_pc`. Where there is none, its target is 0.
struct usp_instruction usp_flow_call_before(struct usp_flow_graph *graph, struct usp_text *text,
					    uint64_t return_pc);
// Whether a function starts at an address, or after the padding there.
bool usp_flow_meets_function(struct usp_flow_graph *graph, struct usp_text *text, uint64_t addr);
