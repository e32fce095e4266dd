#include "graph.h"

#define TITLE_NAMES 3

const struct usp_language_style usp_language_styles[] = {
	[USP_LANGUAGE_NATIVE] = { "Native", 36, 85 },
	[USP_LANGUAGE_KERNEL] = { "Kernel", 14, 45 },
	[USP_LANGUAGE_JIT] = { "JIT", 176, 50 },
	[USP_LANGUAGE_PYTHON] = { "Python", 210, 80 },
	[USP_LANGUAGE_RUBY] = { "Ruby", 345, 80 },
	[USP_LANGUAGE_LUA] = { "Lua", 268, 70 },
	[USP_LANGUAGE_BEAM] = { "Erlang, Elixir", 120, 42 },
	[USP_LANGUAGE_MARKER] = { "Marker", 0, 0 },
	[USP_LANGUAGE_PROCESS] = { "Process", 215, 12 },
};

struct usp_value_type usp_graph_value_type(const struct usp_graph_side *side)
{
	return side->profile->value_types.items[side->value];
}

double usp_graph_weight(const struct usp_graph_side *side, uint32_t sample)
{
	int64_t value = usp_profile_sample(side->profile, sample).values[side->value];
	return value > 0 ? (double)value * side->scale : 0;
}

static struct usp_error *add_side(struct usp_graph *graph, const struct usp_profile *profile,
				  double scale, double step)
{
	struct usp_graph_side *side = &graph->sides[graph->side_count++];
	*side = (struct usp_graph_side){ .profile = profile,
					 .value = usp_profile_weight_column(profile),
					 .scale = scale,
					 .first_leaf = graph->tree.leaves.count,
					 .step = step * scale };
	size_t counts;
	bool counted = usp_profile_find_column(profile, "samples", &counts);
	for (uint32_t id = 0; id < usp_profile_sample_count(profile); id++) {
		side->total += usp_graph_weight(side, id);
		if (counted)
			side->sample_count +=
				(double)usp_profile_sample(profile, id).values[counts];
	}
	return usp_call_tree_add(&graph->tree, profile);
}

struct usp_error *usp_graph_init(struct usp_graph *graph, const struct usp_profile *profile)
{
	return add_side(graph, profile, 1, 0);
}

struct usp_error *usp_graph_init_diff(struct usp_graph *graph, const struct usp_diff *diff)
{
	struct usp_error *error = add_side(graph, diff->after, 1, diff->after_step);
	return error ? error : add_side(graph, diff->before, diff->before_scale, diff->before_step);
}

void usp_graph_deinit(struct usp_graph *graph)
{
	usp_call_tree_deinit(&graph->tree);
}

void usp_graph_title(const struct usp_graph *graph, struct usp_buffer *title)
{
	const struct usp_graph_side *side = &graph->sides[0];
	uint32_t sample_count = usp_profile_sample_count(side->profile);
	USP_CLEANUP(usp_intern_deinit) struct usp_intern names = {};
	USP_CLEANUP(usp_freep) double *weights = usp_zalloc(sample_count, sizeof(*weights));
	for (uint32_t id = 0; id < sample_count; id++) {
		struct usp_profile_sample sample = usp_profile_sample(side->profile, id);
		const char *name = usp_profile_label(side->profile, &sample, "comm");
		if (name)
			weights[usp_intern_add_text(&names, name)] += usp_graph_weight(side, id);
	}
	uint32_t count = usp_intern_count(&names);
	for (uint32_t shown = 0; shown < USP_MIN(count, TITLE_NAMES); shown++) {
		uint32_t best = 0;
		for (uint32_t id = 1; id < count; id++)
			best = weights[id] > weights[best] ? id : best;
		weights[best] = -1;
		usp_buffer_printf(title, "%s%s", shown ? ", " : "",
				  (const char *)usp_intern_bytes(&names, best));
	}
	if (count > TITLE_NAMES)
		usp_buffer_printf(title, " and %u more", count - TITLE_NAMES);
	if (!count)
		usp_buffer_printf(title, "Profile");
}
