// The interactive flame graph: the page in page/, with the profile inside it as JSON.
// page/data.js reads what this file writes.
#include "formats.h"
#include "graph.h"
#include "json.h"
#include "profile/summary.h"

#include <inttypes.h>

#define DATA_MARK "@DATA@"

static const unsigned char page[] = {
#include "page.inc"
	0
};

// Long lists of numbers are strings: five bits to a character, lowest first, and 32 added to all
// but the last. That is a third of the size of JSON's, and quicker to read.
static void write_packed(FILE *file, uint64_t number)
{
	static const char digits[] =
		"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
	for (; number >= 32; number >>= 5)
		putc_unlocked(digits[32 + (number & 31)], file);
	putc_unlocked(digits[number], file);
}

static void write_tree(FILE *file, const struct usp_call_tree *tree)
{
	fputs(",\n\"frames\":[", file);
	for (size_t i = 0; i < tree->frames.count; i++) {
		const struct usp_call_frame *frame = &tree->frames.items[i];
		usp_json_text(file, i ? ",\n[" : "\n[", frame->name);
		usp_json_text(file, ",", frame->file);
		usp_json_text(file, ",", frame->module);
		fprintf(file, ",%" PRIu32 ",%d]", usp_call_frame_style(frame), frame->claim);
	}
	fputs("],\n\"sites\":\"", file);
	for (uint32_t id = 0; id < usp_intern_count(&tree->sites); id++) {
		struct usp_call_site site = usp_call_tree_site(tree, id);
		write_packed(file, site.frame);
		write_packed(file, site.line);
	}
	fputs("\",\n\"nodes\":\"", file);
	for (uint32_t id = 0; id < usp_intern_count(&tree->nodes); id++) {
		struct usp_call_node node = usp_call_tree_node(tree, id);
		write_packed(file, id - node.parent); // Wraps to id + 1 for USP_NO_ID.
		write_packed(file, node.site);
	}
	fputc('"', file);
}

static void write_label_sets(FILE *file, const struct usp_profile *profile,
			     const struct usp_intern *sets)
{
	fputs(",\n\"labelSets\":[", file);
	for (uint32_t id = 0; id < usp_intern_count(sets); id++) {
		const struct usp_label *labels = usp_intern_bytes(sets, id);
		fputs(id ? ",\n[" : "\n[", file);
		for (size_t i = 0; i < usp_intern_size(sets, id) / sizeof(*labels); i++) {
			usp_json_text(file, i ? ",[" : "[",
				      usp_profile_string(profile, labels[i].key));
			usp_json_text(file, ",", usp_profile_string(profile, labels[i].value));
			fputc(']', file);
		}
		fputc(']', file);
	}
	fputc(']', file);
}

static void write_samples(FILE *file, const struct usp_graph *graph,
			  const struct usp_graph_side *side)
{
	const struct usp_profile *profile = side->profile;
	USP_CLEANUP(usp_intern_deinit) struct usp_intern sets = {};
	fputs(",\n\"samples\":\"", file);
	for (uint32_t id = 0; id < usp_profile_sample_count(profile); id++) {
		struct usp_profile_sample sample = usp_profile_sample(profile, id);
		write_packed(file, graph->tree.leaves.items[side->first_leaf + id] + 1);
		write_packed(file, usp_intern_add(&sets, sample.labels,
						  sample.label_count * sizeof(*sample.labels)));
		for (size_t i = 0; i < profile->value_types.count; i++)
			write_packed(file, USP_MAX(sample.values[i], 0));
	}
	fputc('"', file);
	write_label_sets(file, profile, &sets);
}

static void write_lines(FILE *file, const char *key, const struct usp_summary *summary,
			size_t start, size_t end)
{
	fprintf(file, ",\"%s\":[", key);
	for (size_t i = start; i < end; i++)
		usp_json_text(file, usp_json_comma(i - start), summary->lines.items[i]);
	fputc(']', file);
}

static void write_summary(FILE *file, const struct usp_profile *profile)
{
	USP_CLEANUP(usp_summary_deinit) struct usp_summary summary;
	usp_summary_init_profile(&summary, profile);
	usp_json_text(file, ",\"shares\":", summary.shares);
	fprintf(file, ",\"lost\":%" PRIu64, profile->counts.lost);
	write_lines(file, "times", &summary, 0, summary.first_cause);
	write_lines(file, "causes", &summary, summary.first_cause, summary.lines.count);
}

static void write_side(FILE *file, const struct usp_graph *graph, const struct usp_graph_side *side)
{
	const struct usp_profile *profile = side->profile;
	fprintf(file,
		"{\"metric\":%zu,\"scale\":%.17g,\"step\":%.17g,\"startMs\":%" PRId64
		",\"durationNs\":%" PRId64,
		side->value, side->scale, side->step, profile->start_unix_ns / 1000000,
		profile->duration_ns);
	write_summary(file, profile);
	fputs(",\"metrics\":[", file);
	for (size_t i = 0; i < profile->value_types.count; i++) {
		struct usp_value_type type = profile->value_types.items[i];
		usp_json_text(file, i ? ",{\"name\":" : "{\"name\":",
			      usp_profile_string(profile, type.name));
		usp_json_text(file, ",\"unit\":", usp_profile_string(profile, type.unit));
		fputc('}', file);
	}
	fputs("],\"comments\":[", file);
	for (size_t i = 0; i < profile->comments.count; i++)
		usp_json_text(file, usp_json_comma(i),
			      usp_profile_string(profile, profile->comments.items[i]));
	fputc(']', file);
	write_samples(file, graph, side);
	fputc('}', file);
}

static void write_languages(FILE *file)
{
	fputs(",\n\"languages\":[", file);
	for (size_t i = 0; i < USP_COUNT(usp_language_styles); i++) {
		const struct usp_language_style *style = &usp_language_styles[i];
		fprintf(file,
			"%s{\"id\":\"%s\",\"name\":\"%s\",\"hue\":%d,\"saturation\":%d,"
			"\"interpreted\":%s}",
			usp_json_comma(i),
			i == USP_LANGUAGE_PROCESS ? "process" : usp_language_names[i], style->name,
			style->hue, style->saturation,
			usp_language_is_interpreted(i) ? "true" : "false");
	}
	fputc(']', file);
}

static void write_page(FILE *file, const struct usp_graph *graph)
{
	const char *start = (const char *)page, *mark = strstr(start, DATA_MARK);
	fwrite(start, 1, mark - start, file);
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer title = {};
	usp_graph_title(graph, &title);
	usp_json_text(file, "{\"title\":", usp_buffer_text(&title));
	fprintf(file, ",\"noiseDeviations\":%d", USP_NOISE_DEVIATIONS);
	write_languages(file);
	write_tree(file, &graph->tree);
	fputs(",\n\"sides\":[", file);
	for (size_t i = 0; i < graph->side_count; i++) {
		fputs(usp_json_comma(i), file);
		write_side(file, graph, &graph->sides[i]);
	}
	fputs("]}", file);
	fputs(mark + strlen(DATA_MARK), file);
}

struct usp_error *usp_html_write(FILE *file, const struct usp_profile *profile)
{
	USP_CLEANUP(usp_graph_deinit) struct usp_graph graph = { .tree.by_line = true };
	struct usp_error *error = usp_graph_init(&graph, profile);
	if (!error)
		write_page(file, &graph);
	return error;
}

struct usp_error *usp_html_write_diff(FILE *file, const struct usp_diff *diff)
{
	// Not by line: an edit moves every line below it.
	USP_CLEANUP(usp_graph_deinit) struct usp_graph graph = {};
	struct usp_error *error = usp_graph_init_diff(&graph, diff);
	if (!error)
		write_page(file, &graph);
	return error;
}
