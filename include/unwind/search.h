// Finds the stack of a thread that stands still in a system call, without any of its registers.
//
// Each call in progress has left its return address on the stack, among those of calls that have
// ended. A return address counts if the unwind rules lead from it to the thread's root, and if each
// call on the way can reach the function of the frame inside it. Those that count form a tree, of
// which the thread's stack is one branch: one that ends in a call that can make a system call.
// Where several do, only what they share is proved.
#pragma once

#include "unwind/unwind.h"

enum { USP_SEARCH_WANTED_MAX = 4 };

// Whether the thread can be in a system call that a stop would disturb. The later, the likelier.
enum usp_risk {
	USP_RISK_NONE,
	USP_RISK_POINTER, // Only if a call through a pointer leads straight to one.
	USP_RISK_UNKNOWN, // A branch cannot be followed, or leads to another stack.
	USP_RISK_CALL, // A branch ends in one. That may also be the remains of the last.
};

enum { USP_FRAGILE_SITE_SLOTS = 61 };

// The return addresses of calls through pointers that have led to such a system call. Any thread.
struct usp_fragile_sites {
	_Atomic uint64_t addrs[USP_FRAGILE_SITE_SLOTS];
};

static inline void usp_fragile_sites_add(struct usp_fragile_sites *sites, uint64_t return_addr)
{
	sites->addrs[return_addr % USP_FRAGILE_SITE_SLOTS] = return_addr;
}

struct usp_search {
	// The last frame of an earlier walk of this stack, at which a branch must end. With a
	// `root_sp` of 0, any root will do.
	uint64_t root_pc, root_sp;
	const struct usp_fragile_sites *sites; // NULL unless `risk` is wanted.

	// The results. Frames from this index outwards are proved. Those before it are only the
	// likeliest, and so is the whole walk if this is its count.
	size_t first_proved;
	uint64_t lowest_sp; // Of any branch, or 0.
	bool shows_system_call; // A branch ends in a function with a system call.
	bool is_settled; // And there is no other.
	enum usp_risk risk;
	bool is_unfinished; // Another search would know more, once the wanted rules are found.
	// Return addresses whose rules could not be found during the hold. See usp_unwind_learn.
	uint64_t wanted[USP_SEARCH_WANTED_MAX];
};

// Searches the slice of the request's memory, which must be the only stack in it. False, with an
// empty walk, if nothing leads to the root. Where the function with the system call is not known,
// the walk begins with a stand-in for it, whose pc is 0 and which is never proved.
bool usp_unwind_search(struct usp_unwinder *unwinder, const struct usp_unwind_request *request,
		       struct usp_search *search, struct usp_walk *walk);
// For a frame that is found by its frame pointer alone, as after alloca: that pointer, if just one
// call in the slice can have made the frame, or else 0. It overwrites `scratch`. Not during a hold.
uint64_t usp_unwind_find_frame_pointer(struct usp_unwinder *unwinder,
				       const struct usp_unwind_request *request,
				       struct usp_frame frame, struct usp_walk *scratch);
// Tells of a walk from registers. A call through a pointer can lead anywhere, so the remains of any
// call at the same depth seem to hang from it. Exact walks show where each belongs.
void usp_unwind_note_calls(struct usp_unwinder *unwinder, const struct usp_walk *walk);
// Whether each of the walk's innermost calls can lead to the frame inside it. They cannot if the
// registers are older than the stack.
bool usp_unwind_calls_agree(struct usp_unwinder *unwinder, const struct usp_unwind_request *request,
			    const struct usp_walk *walk);
// Works out the rules for a return address, so that a later hold has them. Not during a hold.
void usp_unwind_learn(struct usp_unwinder *unwinder, const struct usp_space *space,
		      uint64_t return_addr);
