// A flame graph as a picture: no script, and a tooltip on each box. The root is at the top, or one
// deep stack would push all the rest out of sight.
#include "base/hash.h"
#include "base/text.h"
#include "formats.h"
#include "graph.h"
#include "profile/rank.h"
#include "profile/summary.h"

#include <inttypes.h>
#include <math.h>

// In pixels.
#define WIDTH 1200
#define MARGIN 10
#define FIRST_LINE_Y 43
#define LINE_HEIGHT 15
#define LEGEND_HEIGHT 18
#define ROW_HEIGHT 17
#define GLYPH_WIDTH 6.7
#define NARROWEST_BOX 0.2

struct box {
	double weights[2]; // By side, with the callees.
	double left; // As a weight.
	double next_left; // Where the next callee goes.
	uint32_t row;
};

struct picture {
	FILE *file;
	const struct usp_graph *graph;
	// By node, plus one: box 0 is the whole profile.
	struct box *boxes;
	USP_VECTOR(uint32_t) drawn; // Callers come before callees.
	uint32_t row_count;
	double pixels_per_weight;
	USP_VECTOR(char *) lines; // Of the header.
	unsigned legend_y, graph_y;
	struct usp_buffer text;
};

static double box_weight(const struct box *box)
{
	return box->weights[0] + box->weights[1];
}

static uint32_t parent_box(const struct picture *picture, uint32_t box)
{
	return usp_call_tree_node(&picture->graph->tree, box - 1).parent + 1;
}

static uint32_t box_site(const struct picture *picture, uint32_t box)
{
	return usp_call_tree_node(&picture->graph->tree, box - 1).site;
}

static void weigh_boxes(struct picture *picture)
{
	const struct usp_graph *graph = picture->graph;
	for (size_t i = 0; i < graph->side_count; i++) {
		const struct usp_graph_side *side = &graph->sides[i];
		for (uint32_t id = 0; id < usp_profile_sample_count(side->profile); id++) {
			uint32_t box = graph->tree.leaves.items[side->first_leaf + id] + 1;
			picture->boxes[box].weights[i] += usp_graph_weight(side, id);
		}
		for (uint32_t box = usp_intern_count(&graph->tree.nodes); box; box--)
			picture->boxes[parent_box(picture, box)].weights[i] +=
				picture->boxes[box].weights[i];
	}
}

static int compare_boxes(const void *left, const void *right, void *context)
{
	const struct picture *picture = context;
	uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;
	if (picture->boxes[a].row != picture->boxes[b].row)
		return USP_COMPARE(picture->boxes[a].row, picture->boxes[b].row);
	const struct usp_call_tree *tree = &picture->graph->tree;
	int order = strcmp(usp_call_site_frame(tree, box_site(picture, a))->name,
			   usp_call_site_frame(tree, box_site(picture, b))->name);
	return order ? order : USP_COMPARE(a, b);
}

static void place_boxes(struct picture *picture)
{
	struct box *boxes = picture->boxes;
	double total = box_weight(&boxes[0]);
	picture->pixels_per_weight = total > 0 ? (WIDTH - 2 * MARGIN) / total : 0;
	picture->row_count = 1;
	for (uint32_t box = 1; box <= usp_intern_count(&picture->graph->tree.nodes); box++) {
		if (box_weight(&boxes[box]) * picture->pixels_per_weight < NARROWEST_BOX)
			continue;
		boxes[box].row = boxes[parent_box(picture, box)].row + 1;
		picture->row_count = USP_MAX(picture->row_count, boxes[box].row + 1);
		*usp_vector_add(&picture->drawn) = box;
	}
	if (picture->drawn.count)
		qsort_r(picture->drawn.items, picture->drawn.count, sizeof(uint32_t), compare_boxes,
			picture);
	usp_vector_each (box, &picture->drawn) {
		struct box *parent = &boxes[parent_box(picture, *box)];
		boxes[*box].left = boxes[*box].next_left = parent->next_left;
		parent->next_left += box_weight(&boxes[*box]);
	}
}

// Ends with an ellipsis if the text has more than `most` characters.
static void write_text(FILE *file, const char *text, size_t most)
{
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer escaped = {};
	for (size_t count = 1; *text; count++) {
		uint32_t character = usp_utf8_next(&text);
		if (count == most && *text) {
			usp_buffer_printf(&escaped, "…");
			break;
		}
		if (character == '<' || character == '>' || character == '&')
			usp_buffer_printf(&escaped, "&%s;",
					  character == '&'   ? "amp"
					  : character == '<' ? "lt"
							     : "gt");
		else if (character < ' ' || character == 0xfffe || character == 0xffff)
			usp_utf8_append(&escaped, USP_REPLACEMENT_CHARACTER); // XML has no way.
		else
			usp_utf8_append(&escaped, character);
	}
	fputs(usp_buffer_text(&escaped), file);
}

static void append_amount(struct usp_buffer *text, const struct usp_graph_side *side, double amount)
{
	const struct usp_profile *profile = side->profile;
	struct usp_value_type type = usp_graph_value_type(side);
	const char *unit = usp_profile_string(profile, type.unit);
	char value[USP_VALUE_TEXT_SIZE];
	usp_buffer_printf(text, "%s", usp_value_text(amount, unit, value));
	if (amount && !strchr(value, ' '))
		usp_buffer_printf(
			text, " %s",
			strcmp(unit, "count") != 0 ? unit : usp_profile_string(profile, type.name));
}

// From -1 to 1, and 0 for a change that may be noise.
static double box_change(const struct usp_graph *graph, const struct box *box)
{
	double variance = 0, change = box->weights[0] - box->weights[1];
	for (size_t i = 0; i < 2; i++)
		variance += box->weights[i] * graph->sides[i].step;
	if (fabs(change) <= USP_NOISE_DEVIATIONS * sqrt(variance))
		return 0;
	return change / USP_MAX(box->weights[0], box->weights[1]);
}

static void append_figures(struct usp_buffer *text, const struct usp_graph *graph,
			   const struct box *box)
{
	const struct usp_graph_side *side = &graph->sides[0];
	if (graph->side_count == 1) {
		append_amount(text, side, box->weights[0]);
		usp_buffer_printf(text, ", %.2f%%", 100 * box->weights[0] / side->total);
		return;
	}
	append_amount(text, side, box->weights[1]);
	usp_buffer_printf(text, " → ");
	append_amount(text, side, box->weights[0]);
	if (box->weights[1] > 0)
		usp_buffer_printf(text, ", %+.1f%%", 100 * (box->weights[0] / box->weights[1] - 1));
	if (box_change(graph, box) == 0)
		usp_buffer_printf(text, ", within noise");
}

// Not every program that shows SVG knows hsl().
static uint32_t rgb_of(double hue, double saturation, double lightness)
{
	double reach = saturation * USP_MIN(lightness, 1 - lightness);
	uint32_t rgb = 0;
	for (int channel = 0; channel < 3; channel++) {
		double sector = fmod(12 - 4 * channel + hue / 30, 12);
		double level = lightness - reach * fmax(-1, fmin(fmin(sector - 3, 9 - sector), 1));
		rgb = rgb << 8 | (uint32_t)lround(255 * level);
	}
	return rgb;
}

static uint32_t change_colour(double change)
{
	if (change == 0)
		return rgb_of(0, 0, 0.88);
	return rgb_of(change > 0 ? 4 : 212, 0.85, 0.88 - 0.24 * sqrt(fabs(change)));
}

// The hue is the language's, and the shade is the file's or the library's.
static uint32_t frame_colour(const struct usp_call_frame *frame)
{
	const struct usp_language_style *style = &usp_language_styles[usp_call_frame_style(frame)];
	const char *origin =
		usp_language_is_interpreted(frame->language) ? frame->file : frame->module;
	double shade = *origin ? (double)(usp_hash_bytes(origin, strlen(origin)) % 5) - 2 : 0;
	return rgb_of(style->hue + 3 * shade, style->saturation / 100.0, 0.76 + 0.025 * shade);
}

static void write_box(struct picture *picture, uint32_t id)
{
	static const struct usp_call_frame whole = { "all",	    "", "", 0, USP_LANGUAGE_PROCESS,
						     USP_CLAIM_NONE };
	const struct usp_graph *graph = picture->graph;
	const struct box *box = &picture->boxes[id];
	const struct usp_call_frame *frame =
		id ? usp_call_site_frame(&graph->tree, box_site(picture, id)) : &whole;
	struct usp_buffer *text = &picture->text;
	text->size = 0;
	if (id)
		usp_call_site_text(&graph->tree, box_site(picture, id), text);
	else
		usp_buffer_printf(text, "%s", whole.name);
	size_t name_size = text->size;
	usp_buffer_printf(text, " (");
	append_figures(text, graph, box);
	usp_buffer_printf(text, ")%s%s", *frame->module ? " in " : "", frame->module);
	fputs("<g><title>", picture->file);
	write_text(picture->file, usp_buffer_text(text), SIZE_MAX);

	double x = MARGIN + box->left * picture->pixels_per_weight;
	double width = box_weight(box) * picture->pixels_per_weight;
	uint64_t y = picture->graph_y + (uint64_t)box->row * ROW_HEIGHT;
	fprintf(picture->file,
		"</title><rect x=\"%.2f\" y=\"%" PRIu64 "\" width=\"%.2f\" height=\"%d\" "
		"fill=\"#%06" PRIx32 "\"%s/>",
		x, y, width > 2 ? width - 0.6 : width, ROW_HEIGHT - 1,
		graph->side_count == 2 ? change_colour(box_change(graph, box))
				       : frame_colour(frame),
		usp_call_frame_style(frame) == USP_LANGUAGE_MARKER ? " class=\"marker\"" : "");
	if (width >= 4 * GLYPH_WIDTH) {
		text->size = name_size;
		fprintf(picture->file, "<text x=\"%.2f\" y=\"%" PRIu64 "\">", x + 3, y + 12);
		write_text(picture->file, usp_buffer_text(text),
			   (size_t)((width - 5) / GLYPH_WIDTH));
		fputs("</text>", picture->file);
	}
	fputs("</g>\n", picture->file);
}

static void write_legend_entry(const struct picture *picture, double *x, const char *name,
			       uint32_t colour)
{
	fprintf(picture->file,
		"<rect x=\"%.0f\" y=\"%u\" width=\"11\" height=\"11\" rx=\"2\" fill=\"#%06" PRIx32
		"\"/><text x=\"%.0f\" y=\"%u\">%s</text>\n",
		*x, picture->legend_y - 4, colour, *x + 15, picture->legend_y + 6, name);
	*x += 32 + GLYPH_WIDTH * (double)strlen(name);
}

static void write_legend(const struct picture *picture)
{
	double x = MARGIN;
	if (picture->graph->side_count == 2) {
		write_legend_entry(picture, &x, "More", change_colour(1));
		write_legend_entry(picture, &x, "Less", change_colour(-1));
		write_legend_entry(picture, &x, "Within noise. A width is before plus after.",
				   change_colour(0));
		return;
	}
	bool seen[USP_LANGUAGE_COUNT + 1] = {};
	for (size_t i = 0; i < picture->graph->tree.frames.count; i++)
		seen[usp_call_frame_style(&picture->graph->tree.frames.items[i])] = true;
	for (uint32_t language = 0; language < USP_LANGUAGE_MARKER; language++) {
		struct usp_call_frame frame = { "", "", "", 0, language, USP_CLAIM_NONE };
		if (seen[language])
			write_legend_entry(picture, &x, usp_language_styles[language].name,
					   frame_colour(&frame));
	}
}

static void add_summary(struct picture *picture, const struct usp_graph_side *side,
			const char *heading)
{
	USP_CLEANUP(usp_summary_deinit) struct usp_summary summary;
	usp_summary_init_profile(&summary, side->profile);
	struct usp_buffer text = { 0 };
	usp_buffer_printf(&text, "%s", heading);
	append_amount(&text, side, side->total / side->scale);
	if (side->sample_count > 0 && side->value != usp_profile_count_column(side->profile))
		usp_buffer_printf(&text, " in %.0f samples", side->sample_count);
	usp_buffer_printf(&text, ", %s", summary.shares);
	if (side->scale != 1)
		usp_buffer_printf(&text, ", drawn × %.3g", side->scale);
	*usp_vector_add(&picture->lines) = usp_buffer_take(&text);
	usp_vector_each (line, &summary.lines)
		*usp_vector_add(&picture->lines) = usp_strdup(*line);
}

static void place_header(struct picture *picture)
{
	const struct usp_graph *graph = picture->graph;
	if (graph->side_count == 2)
		add_summary(picture, &graph->sides[1], "Before: ");
	add_summary(picture, &graph->sides[0], graph->side_count == 2 ? "After: " : "");
	picture->legend_y = FIRST_LINE_Y + picture->lines.count * LINE_HEIGHT;
	picture->graph_y = picture->legend_y + LEGEND_HEIGHT;
}

static void write_header(struct picture *picture)
{
	const struct usp_graph *graph = picture->graph;
	uint64_t height = picture->graph_y + (uint64_t)picture->row_count * ROW_HEIGHT + MARGIN;
	fprintf(picture->file,
		"<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"
		"<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%" PRIu64
		"\" viewBox=\"0 0 %d %" PRIu64 "\" font-size=\"11\" fill=\"#1c2128\" "
		"font-family=\"DejaVu Sans Mono, Menlo, Consolas, monospace\">\n"
		"<style>.marker { stroke: #c62828; stroke-dasharray: 3 2 } "
		"g:hover rect { stroke: #1c2128 }</style>\n"
		"<rect width=\"100%%\" height=\"100%%\" fill=\"#fff\"/>\n"
		"<text x=\"%d\" y=\"24\" font-size=\"16\" font-weight=\"bold\">",
		WIDTH, height, WIDTH, height, MARGIN);
	struct usp_buffer *text = &picture->text;
	usp_graph_title(graph, text);
	write_text(picture->file, usp_buffer_text(text), 110);
	fputs("</text>\n", picture->file);
	for (size_t i = 0; i < picture->lines.count; i++) {
		fprintf(picture->file, "<text x=\"%d\" y=\"%zu\" fill=\"#57606a\">", MARGIN,
			FIRST_LINE_Y + i * LINE_HEIGHT);
		write_text(picture->file, picture->lines.items[i], SIZE_MAX);
		fputs("</text>\n", picture->file);
	}
	write_legend(picture);
}

static void write_graph(FILE *file, const struct usp_graph *graph)
{
	struct picture picture = {
		.file = file,
		.graph = graph,
		.boxes = usp_zalloc(usp_intern_count(&graph->tree.nodes) + 1, sizeof(struct box)),
	};
	weigh_boxes(&picture);
	place_boxes(&picture);
	place_header(&picture);
	write_header(&picture);
	if (picture.pixels_per_weight > 0)
		write_box(&picture, 0);
	else
		fprintf(file, "<text x=\"%d\" y=\"%u\">No samples</text>\n", MARGIN,
			picture.graph_y + 12);
	usp_vector_each (box, &picture.drawn)
		write_box(&picture, *box);
	fputs("</svg>\n", file);
	usp_vector_each (line, &picture.lines)
		free(*line);
	free(picture.lines.items);
	free(picture.boxes);
	free(picture.drawn.items);
	usp_buffer_deinit(&picture.text);
}

struct usp_error *usp_svg_write(FILE *file, const struct usp_profile *profile)
{
	USP_CLEANUP(usp_graph_deinit) struct usp_graph graph = { .tree.by_process = true };
	struct usp_error *error = usp_graph_init(&graph, profile);
	if (!error)
		write_graph(file, &graph);
	return error;
}

struct usp_error *usp_svg_write_diff(FILE *file, const struct usp_diff *diff)
{
	USP_CLEANUP(usp_graph_deinit) struct usp_graph graph = {};
	struct usp_error *error = usp_graph_init_diff(&graph, diff);
	if (!error)
		write_graph(file, &graph);
	return error;
}
