// The Firefox Profiler's processed format, version 49; the profiler upgrades it as it loads.
// Each thread has tables of its own, and a table is an object of equally long columns.
#include "base/clock.h"
#include "base/map.h"
#include "formats.h"
#include "json.h"
#include "tracks.h"

#include <inttypes.h>

#define NONE (-1)

// A category's index is its language.
static const char *const category_colours[USP_LANGUAGE_COUNT] = {
	[USP_LANGUAGE_NATIVE] = "yellow", [USP_LANGUAGE_KERNEL] = "orange",
	[USP_LANGUAGE_JIT] = "lightblue", [USP_LANGUAGE_PYTHON] = "blue",
	[USP_LANGUAGE_RUBY] = "red",	  [USP_LANGUAGE_LUA] = "purple",
	[USP_LANGUAGE_BEAM] = "green",	  [USP_LANGUAGE_MARKER] = "grey",
};

// Rows hold only int64_t, so that one function writes any column. NONE is written as null.
struct stack_row {
	int64_t prefix, frame, category;
};

struct frame_row {
	int64_t function, line, category;
};

struct function_row {
	int64_t name, file, line, resource, interpreted;
};

struct thread_tables {
	const struct usp_call_tree *tree;
	struct usp_intern strings;
	// A row's index plus one, by the tree's node, site and frame, and by a library's string.
	struct usp_map stack_rows, frame_rows, function_rows, resource_rows;
	USP_VECTOR(struct stack_row) stacks;
	USP_VECTOR(struct frame_row) frames;
	USP_VECTOR(struct function_row) functions;
	USP_VECTOR(int64_t) resource_names;
	USP_VECTOR(uint32_t) path;
};

static void tables_deinit(struct thread_tables *tables)
{
	usp_intern_deinit(&tables->strings);
	usp_map_deinit(&tables->stack_rows);
	usp_map_deinit(&tables->frame_rows);
	usp_map_deinit(&tables->function_rows);
	usp_map_deinit(&tables->resource_rows);
	free(tables->stacks.items);
	free(tables->frames.items);
	free(tables->functions.items);
	free(tables->resource_names.items);
	free(tables->path.items);
}

// Gives the key the next row if it has none, and then returns true.
static bool claim_row(struct usp_map *rows, uint32_t key, int64_t *ret)
{
	struct usp_map_entry *entry = usp_map_put(rows, key);
	bool is_new = !entry->number;
	if (is_new)
		entry->number = rows->count;
	*ret = (int64_t)entry->number - 1;
	return is_new;
}

static int64_t add_function(struct thread_tables *tables, uint32_t id)
{
	int64_t row, resource = NONE;
	if (!claim_row(&tables->function_rows, id, &row))
		return row;
	const struct usp_call_frame *frame = &tables->tree->frames.items[id];
	if (*frame->module) {
		uint32_t name = usp_intern_add_text(&tables->strings, frame->module);
		if (claim_row(&tables->resource_rows, name, &resource))
			*usp_vector_add(&tables->resource_names) = name;
	}
	*usp_vector_add(&tables->functions) = (struct function_row){
		.name = usp_intern_add_text(&tables->strings, frame->name),
		.file = *frame->file ? (int64_t)usp_intern_add_text(&tables->strings, frame->file)
				     : NONE,
		.line = frame->first_line ? (int64_t)frame->first_line : NONE,
		.resource = resource,
		.interpreted = usp_language_is_interpreted(frame->language),
	};
	return row;
}

static int64_t add_frame(struct thread_tables *tables, uint32_t id)
{
	int64_t row;
	if (claim_row(&tables->frame_rows, id, &row)) {
		struct usp_call_site site = usp_call_tree_site(tables->tree, id);
		*usp_vector_add(&tables->frames) = (struct frame_row){
			.function = add_function(tables, site.frame),
			.line = site.line ? (int64_t)site.line : NONE,
			.category = usp_call_frame_style(usp_call_site_frame(tables->tree, id)),
		};
	}
	return row;
}

static int64_t find_stack(const struct thread_tables *tables, uint32_t node)
{
	const struct usp_map_entry *entry = usp_map_find(&tables->stack_rows, node);
	return entry ? (int64_t)entry->number - 1 : NONE;
}

// A stack's row must follow that of its prefix.
static void add_stack(struct thread_tables *tables, uint32_t node)
{
	for (; node != USP_NO_ID && find_stack(tables, node) == NONE;
	     node = usp_call_tree_node(tables->tree, node).parent)
		*usp_vector_add(&tables->path) = node;
	for (int64_t row = find_stack(tables, node); tables->path.count;) {
		node = tables->path.items[--tables->path.count];
		int64_t frame = add_frame(tables, usp_call_tree_node(tables->tree, node).site);
		*usp_vector_add(&tables->stacks) =
			(struct stack_row){ row, frame, tables->frames.items[frame].category };
		claim_row(&tables->stack_rows, node, &row);
	}
}

static void write_number(FILE *file, int64_t number, const char *none)
{
	if (number == NONE)
		fputs(none, file);
	else
		fprintf(file, "%" PRId64, number);
}

struct table {
	FILE *file;
	const void *rows;
	size_t count, row_size;
};

#define START_TABLE(file, name, vector) \
	(fprintf(file, ",\n\"%s\":{\"length\":%zu", name, (vector).count), \
	 (struct table){ file, (vector).items, (vector).count, sizeof(*(vector).items) })

static void write_column(struct table table, const char *name, size_t offset, const char *none)
{
	fprintf(table.file, ",\"%s\":[", name);
	for (size_t i = 0; i < table.count; i++) {
		const char *cell = (const char *)table.rows + i * table.row_size + offset;
		fputs(usp_json_comma(i), table.file);
		write_number(table.file, *(const int64_t *)cell, none);
	}
	fputc(']', table.file);
}

static void write_constant(struct table table, const char *name, const char *value)
{
	fprintf(table.file, ",\"%s\":[", name);
	for (size_t i = 0; i < table.count; i++)
		fprintf(table.file, "%s%s", usp_json_comma(i), value);
	fputc(']', table.file);
}

static void write_stack_tables(FILE *file, const struct thread_tables *tables)
{
	struct table table = START_TABLE(file, "stackTable", tables->stacks);
	write_column(table, "prefix", offsetof(struct stack_row, prefix), "null");
	write_column(table, "frame", offsetof(struct stack_row, frame), "null");
	write_column(table, "category", offsetof(struct stack_row, category), "null");
	write_constant(table, "subcategory", "0");
	fputc('}', file);

	table = START_TABLE(file, "frameTable", tables->frames);
	write_column(table, "func", offsetof(struct frame_row, function), "null");
	write_column(table, "line", offsetof(struct frame_row, line), "null");
	write_column(table, "category", offsetof(struct frame_row, category), "null");
	write_constant(table, "subcategory", "0");
	write_constant(table, "address", "-1");
	write_constant(table, "inlineDepth", "0");
	write_constant(table, "nativeSymbol", "null");
	write_constant(table, "innerWindowID", "null");
	write_constant(table, "implementation", "null");
	write_constant(table, "column", "null");
	fputc('}', file);
}

static void write_name_tables(FILE *file, const struct thread_tables *tables)
{
	struct table table = START_TABLE(file, "funcTable", tables->functions);
	write_column(table, "name", offsetof(struct function_row, name), "null");
	write_column(table, "fileName", offsetof(struct function_row, file), "null");
	write_column(table, "lineNumber", offsetof(struct function_row, line), "null");
	write_column(table, "resource", offsetof(struct function_row, resource), "-1");
	write_constant(table, "columnNumber", "null");
	write_constant(table, "relevantForJS", "false");
	// The profiler's "JavaScript" filter then hides native frames.
	fputs(",\"isJS\":[", file);
	for (size_t i = 0; i < tables->functions.count; i++)
		fprintf(file, "%s%s", usp_json_comma(i),
			tables->functions.items[i].interpreted ? "true" : "false");
	fputs("]}", file);

	table = START_TABLE(file, "resourceTable", tables->resource_names);
	write_column(table, "name", 0, "null");
	write_constant(table, "type", "0"); // Not a library's, which would need an entry in `libs`.
	write_constant(table, "lib", "null");
	write_constant(table, "host", "null");
	fputs("},\n\"stringArray\":[", file);
	for (uint32_t id = 0; id < usp_intern_count(&tables->strings); id++)
		usp_json_text(file, usp_json_comma(id), usp_intern_bytes(&tables->strings, id));
	fputs("],\n\"nativeSymbols\":{\"length\":0,\"libIndex\":[],\"address\":[],\"name\":[],"
	      "\"functionSize\":[]},\n\"markers\":{\"length\":0,\"data\":[],\"name\":[],"
	      "\"startTime\":[],\"endTime\":[],\"phase\":[],\"category\":[]}",
	      file);
}

static void write_ms(FILE *file, uint64_t ns)
{
	fprintf(file, "%" PRIu64 ".%06" PRIu64, ns / USP_MS, ns % USP_MS);
}

static void write_stack(FILE *file, const struct usp_moment *moment, void *context)
{
	const struct thread_tables *tables = context;
	write_number(file, find_stack(tables, tables->tree->leaves.items[moment->sample]), "null");
}

static void write_time(FILE *file, const struct usp_moment *moment, USP_UNUSED void *context)
{
	write_ms(file, moment->time_ns);
}

static void write_count(FILE *file, const struct usp_moment *moment, USP_UNUSED void *context)
{
	fprintf(file, "%" PRIu32, moment->count);
}

static void write_amount(FILE *file, const struct usp_moment *moment, USP_UNUSED void *context)
{
	fprintf(file, "%" PRIu64, moment->weight_ns);
}

static void write_duration(FILE *file, const struct usp_moment *moment, USP_UNUSED void *context)
{
	write_ms(file, moment->weight_ns);
}

struct sample_column {
	const char *start;
	void (*write)(FILE *file, const struct usp_moment *moment, void *context);
};

// Counts of samples, unless the profile has none that can be compared.
static struct sample_column weight_column(const struct usp_tracks *tracks)
{
	const struct usp_graph_side *side = tracks->graph.sides;
	if (side->sample_count > 0 && !side->profile->mixed_rates &&
	    side->value != usp_profile_count_column(side->profile))
		return (struct sample_column){ "\"samples\",\n\"weight\":", write_count };
	if (strcmp(tracks->unit, "nanoseconds") == 0)
		return (struct sample_column){ "\"tracing-ms\",\n\"weight\":", write_duration };
	if (strcmp(tracks->unit, "bytes") == 0)
		return (struct sample_column){ "\"bytes\",\n\"weight\":", write_amount };
	return (struct sample_column){ "\"samples\",\n\"weight\":", write_amount };
}

static struct usp_error *write_samples(FILE *file, const struct usp_tracks *tracks,
				       const struct usp_track *track, struct thread_tables *tables)
{
	const struct usp_graph_side *side = tracks->graph.sides;
	// With the CPU time of each sample, the graph of a thread shows when it was idle.
	bool is_cpu = strcmp(usp_profile_string(side->profile, usp_graph_value_type(side).name),
			     "cpu") == 0;
	const struct sample_column columns[] = {
		weight_column(tracks),
		{ ",\n\"stack\":", write_stack },
		{ ",\n\"time\":", write_time },
		{ ",\n\"threadCPUDelta\":", write_amount },
	};
	fprintf(file,
		",\n\"samples\":{\"length\":%" PRIu64 ",\"weightType\":", track->moment_count);
	struct usp_error *error = NULL;
	for (size_t i = 0; i < USP_COUNT(columns) - !(is_cpu && side->profile->timeline); i++) {
		fputs(columns[i].start, file);
		if ((error = usp_track_write_column(file, tracks, track, columns[i].write, tables)))
			break;
	}
	fputc('}', file);
	return error;
}

static void write_identity(FILE *file, const struct usp_track *track, size_t index)
{
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer text = {};
	usp_track_process_text(track, &text);
	usp_json_text(file, "\n{\"processName\":", usp_buffer_text(&text));
	usp_json_text(file, ",\"name\":", *track->thread ? track->thread : usp_buffer_text(&text));
	// The profiler tells processes and threads apart by these alone, and hosts reuse numbers.
	bool is_shared = *track->host || *track->rank;
	USP_CLEANUP(usp_freep)
	char *pid = *track->pid && !is_shared
			    ? usp_strdup(track->pid)
			    : usp_format("%s %s", track->pid, usp_buffer_text(&text));
	USP_CLEANUP(usp_freep)
	char *tid = *track->tid && !is_shared ? usp_strdup(track->tid)
					      : usp_format("%s#%zu", track->tid, index);
	usp_json_text(file, ",\"pid\":", pid);
	usp_json_text(file, ",\"tid\":", tid);
	fprintf(file,
		",\"isMainThread\":%s,\"processType\":\"default\",\"processStartupTime\":0,"
		"\"processShutdownTime\":null,\"pausedRanges\":[],\"registerTime\":",
		strcmp(track->pid, track->tid) == 0 && (*track->pid || !*track->thread) ? "true"
											: "false");
	write_ms(file, track->start_ns);
	fputs(",\"unregisterTime\":", file);
	write_ms(file, track->end_ns);
}

static struct usp_error *write_thread(FILE *file, const struct usp_tracks *tracks, size_t index)
{
	const struct usp_track *track = &tracks->list.items[index];
	USP_CLEANUP(tables_deinit) struct thread_tables tables = { .tree = &tracks->graph.tree };
	const uint32_t *samples = tracks->samples_by_track + track->first_sample;
	for (size_t i = 0; i < track->sample_count; i++)
		add_stack(&tables, tables.tree->leaves.items[samples[i]]);
	write_identity(file, track, index);
	write_stack_tables(file, &tables);
	write_name_tables(file, &tables);
	struct usp_error *error = write_samples(file, tracks, track, &tables);
	fputc('}', file);
	return error;
}

static void write_meta(FILE *file, const struct usp_tracks *tracks)
{
	const struct usp_profile *profile = tracks->graph.sides[0].profile;
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer title = {};
	usp_graph_title(&tracks->graph, &title);
	usp_json_text(file, "{\"meta\":{\"product\":", usp_buffer_text(&title));
	fputs(",\"version\":24,\"preprocessedProfileVersion\":49,\"processType\":0,\"stackwalk\":1,"
	      "\"importedFrom\":\"unspool " USP_VERSION "\",\"symbolicated\":true,"
	      "\"symbolicationNotSupported\":true,\"sourceCodeIsNotOnSearchfox\":true,"
	      "\"markerSchema\":[],\n\"sampleUnits\":{\"time\":\"ms\",\"eventDelay\":\"ms\","
	      "\"threadCPUDelta\":\"ns\"},\"interval\":",
	      file);
	const char *period_unit = usp_profile_string(profile, profile->period_type.unit);
	bool has_period = profile->period > 0 && strcmp(period_unit, "nanoseconds") == 0;
	write_ms(file, has_period ? (uint64_t)profile->period : USP_MS);
	fputs(",\"startTime\":", file);
	write_ms(file, USP_MAX(profile->start_unix_ns, 0));
	fputs(",\n\"categories\":[", file);
	for (size_t i = 0; i < USP_LANGUAGE_COUNT; i++)
		fprintf(file, "%s{\"name\":\"%s\",\"color\":\"%s\",\"subcategories\":[\"Other\"]}",
			usp_json_comma(i), usp_language_styles[i].name, category_colours[i]);
	fprintf(file,
		"],\n\"extra\":[{\"label\":\"Samples\",\"entries\":[{\"label\":\"Lost\","
		"\"format\":\"integer\",\"value\":%" PRIu64 "}]}]}",
		profile->counts.lost);
}

struct usp_error *usp_firefox_write(FILE *file, const struct usp_profile *profile)
{
	USP_CLEANUP(usp_tracks_deinit) struct usp_tracks tracks = { .graph.tree.by_line = true };
	struct usp_error *error = usp_tracks_init(&tracks, profile);
	if (error)
		return error;
	write_meta(file, &tracks);
	fputs(",\n\"libs\":[],\"pages\":[],\"counters\":[],\"threads\":[", file);
	for (size_t i = 0; i < tracks.list.count && !error; i++) {
		fputs(usp_json_comma(i), file);
		error = write_thread(file, &tracks, i);
	}
	fputs("]}\n", file);
	return error;
}
