// Stacks merged by their common callers: what the flame graphs and the timelines are made from.
// Zeroed storage, with the options set, is an empty tree.
#pragma once

#include "kernel_claim.h"
#include "profile/profile.h"

// The language of a frame that stands for a process.
#define USP_LANGUAGE_PROCESS USP_LANGUAGE_COUNT

// A function as a reader tells it from others. The text is borrowed from a profile.
struct usp_call_frame {
	const char *name;
	const char *file, *module; // "" if unknown, or if its occurrences disagree.
	uint32_t first_line;
	uint32_t language;
	enum usp_kernel_claim claim;
};

struct usp_call_site {
	uint32_t frame, line;
};

// A node's id is above its parent's.
struct usp_call_node {
	uint32_t parent; // Or USP_NO_ID.
	uint32_t site;
};

struct usp_call_tree {
	bool by_line; // Otherwise every line is 0.
	bool by_process; // The label `comm` is the outermost frame.

	USP_VECTOR(struct usp_call_frame) frames;
	// The innermost node of each sample that was added, or USP_NO_ID for an empty stack.
	USP_VECTOR(uint32_t) leaves;
	struct usp_intern frame_keys, sites, nodes;
};

void usp_call_tree_deinit(struct usp_call_tree *tree);
// Adds every sample. The profile must outlive the tree.
struct usp_error *usp_call_tree_add(struct usp_call_tree *tree, const struct usp_profile *profile);
// Appends "deflate", "Cart.total (shop.py:12)" or "do_syscall_64_[k]", unescaped.
void usp_call_site_text(const struct usp_call_tree *tree, uint32_t site, struct usp_buffer *text);

// The language in whose colour it is drawn. [kernel] is a marker, but of nothing that is wrong.
static inline uint32_t usp_call_frame_style(const struct usp_call_frame *frame)
{
	return frame->claim == USP_CLAIM_KERNEL_MARKER ? USP_LANGUAGE_KERNEL : frame->language;
}

static inline struct usp_call_node usp_call_tree_node(const struct usp_call_tree *tree, uint32_t id)
{
	return *(const struct usp_call_node *)usp_intern_bytes(&tree->nodes, id);
}

static inline struct usp_call_site usp_call_tree_site(const struct usp_call_tree *tree, uint32_t id)
{
	return *(const struct usp_call_site *)usp_intern_bytes(&tree->sites, id);
}

static inline const struct usp_call_frame *usp_call_site_frame(const struct usp_call_tree *tree,
							       uint32_t site)
{
	return &tree->frames.items[usp_call_tree_site(tree, site).frame];
}
