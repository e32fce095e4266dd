// speedscope's own format, as its file-format-schema.json gives it: a sampled profile per thread.
#include "formats.h"
#include "json.h"
#include "tracks.h"

#include <inttypes.h>

struct stack_writer {
	const struct usp_call_tree *tree;
	USP_VECTOR(uint32_t) sites;
	// The latest stack, as the next sample often repeats it.
	uint32_t leaf;
	struct usp_buffer text;
};

static void write_frames(FILE *file, const struct usp_call_tree *tree)
{
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer name = {};
	fputs(",\n\"shared\":{\"frames\":[", file);
	for (uint32_t site = 0; site < usp_intern_count(&tree->sites); site++) {
		const struct usp_call_frame *frame = usp_call_site_frame(tree, site);
		name.size = 0;
		usp_call_site_text(tree, site, &name);
		usp_json_text(file,
			      site ? ",\n{\"name\":" : "\n{\"name\":", usp_buffer_text(&name));
		if (*frame->file || *frame->module)
			usp_json_text(file,
				      ",\"file\":", *frame->file ? frame->file : frame->module);
		if (*frame->file && frame->first_line)
			fprintf(file, ",\"line\":%" PRIu32, frame->first_line);
		fputc('}', file);
	}
	fputs("]}", file);
}

static void write_stack(FILE *file, const struct usp_moment *moment, void *context)
{
	struct stack_writer *writer = context;
	uint32_t leaf = writer->tree->leaves.items[moment->sample];
	if (leaf != writer->leaf) {
		writer->leaf = leaf;
		writer->sites.count = writer->text.size = 0;
		for (uint32_t id = leaf; id != USP_NO_ID;) {
			struct usp_call_node node = usp_call_tree_node(writer->tree, id);
			*usp_vector_add(&writer->sites) = node.site;
			id = node.parent;
		}
		for (size_t i = writer->sites.count; i--;)
			usp_buffer_printf(&writer->text, "%" PRIu32 "%s", writer->sites.items[i],
					  usp_json_comma(i));
	}
	fprintf(file, "[%s]", usp_buffer_text(&writer->text));
}

static void write_weight(FILE *file, const struct usp_moment *moment, USP_UNUSED void *context)
{
	fprintf(file, "%" PRIu64, moment->weight_ns);
}

static const char *known_unit(const char *unit)
{
	static const char *const units[] = { "nanoseconds", "microseconds", "milliseconds",
					     "seconds", "bytes" };
	for (size_t i = 0; i < USP_COUNT(units); i++) {
		if (strcmp(unit, units[i]) == 0)
			return unit;
	}
	return "none";
}

static struct usp_error *write_track(FILE *file, const struct usp_tracks *tracks,
				     const struct usp_track *track)
{
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer name = {};
	usp_track_process_text(track, &name);
	if (*track->thread && strcmp(track->thread, track->process) != 0)
		usp_buffer_printf(&name, ": %s", track->thread);
	if (*track->tid)
		usp_buffer_printf(&name, " [%s]", track->tid);
	usp_json_text(file, "\n{\"type\":\"sampled\",\"name\":", usp_buffer_text(&name));
	fprintf(file, ",\"unit\":\"%s\",\"startValue\":0,\"endValue\":%" PRIu64 ",\n\"samples\":",
		known_unit(tracks->unit), track->weight);
	struct stack_writer writer = { .tree = &tracks->graph.tree, .leaf = USP_NO_ID };
	struct usp_error *error = usp_track_write_column(file, tracks, track, write_stack, &writer);
	free(writer.sites.items);
	usp_buffer_deinit(&writer.text);
	if (error)
		return error;
	fputs(",\n\"weights\":", file);
	error = usp_track_write_column(file, tracks, track, write_weight, NULL);
	fputc('}', file);
	return error;
}

struct usp_error *usp_speedscope_write(FILE *file, const struct usp_profile *profile)
{
	USP_CLEANUP(usp_tracks_deinit) struct usp_tracks tracks = {};
	struct usp_error *error = usp_tracks_init(&tracks, profile);
	if (error)
		return error;
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer title = {};
	usp_graph_title(&tracks.graph, &title);
	fputs("{\"$schema\":\"https://www.speedscope.app/file-format-schema.json\","
	      "\"exporter\":\"unspool@" USP_VERSION "\"",
	      file);
	usp_json_text(file, ",\"name\":", usp_buffer_text(&title));
	write_frames(file, &tracks.graph.tree);
	fputs(",\n\"profiles\":[", file);
	size_t busiest = 0;
	for (size_t i = 0; i < tracks.list.count && !error; i++) {
		fputs(usp_json_comma(i), file);
		error = write_track(file, &tracks, &tracks.list.items[i]);
		if (tracks.list.items[i].weight > tracks.list.items[busiest].weight)
			busiest = i;
	}
	fprintf(file, "],\n\"activeProfileIndex\":%zu}\n", busiest);
	return error;
}
