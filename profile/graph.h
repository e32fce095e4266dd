// What the SVG and the HTML flame graphs show alike: of one profile, or of two in comparison.
#pragma once

#include "call_tree.h"
#include "profile/flame.h"

struct usp_graph_side {
	const struct usp_profile *profile;
	size_t value; // The value type that is drawn.
	double scale;
	size_t first_leaf; // In the tree's `leaves`.
	double total; // Scaled.
	double sample_count; // 0 if the profile does not say.
	double step; // In a comparison, the scaled weight of one sample, or 0 if that is not known.
};

struct usp_graph {
	struct usp_call_tree tree;
	struct usp_graph_side sides[2]; // The profile; or AFTER, then BEFORE.
	size_t side_count;
};

struct usp_language_style {
	const char *name;
	int hue, saturation;
};

// In a comparison, a change within this many standard deviations may be sampling noise.
#define USP_NOISE_DEVIATIONS 3

// By language, and for USP_LANGUAGE_PROCESS.
extern const struct usp_language_style usp_language_styles[USP_LANGUAGE_COUNT + 1];

// The caller sets the tree's options in zeroed storage first, and deinitialises after a failure
// too.
struct usp_error *usp_graph_init(struct usp_graph *graph, const struct usp_profile *profile);
struct usp_error *usp_graph_init_diff(struct usp_graph *graph, const struct usp_diff *diff);
void usp_graph_deinit(struct usp_graph *graph);

struct usp_value_type usp_graph_value_type(const struct usp_graph_side *side);
// A sample's scaled value. A box cannot be narrower than nothing, so a negative one counts as 0.
double usp_graph_weight(const struct usp_graph_side *side, uint32_t sample);
// Appends the names of the busiest processes.
void usp_graph_title(const struct usp_graph *graph, struct usp_buffer *title);
