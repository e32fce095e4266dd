// Folded stacks: one line for each distinct stack, sorted, so equal profiles give equal files.
#include "base/map.h"
#include "base/text.h"
#include "formats.h"

#include <inttypes.h>

struct folding {
	const struct usp_profile *profile;
	struct usp_intern frames; // Their text.
	struct usp_intern paths; // Frame ids, root first.
	USP_VECTOR(int64_t) totals; // By path.
	USP_VECTOR(uint32_t) location_frames; // Each location's frames, root first.
	size_t *first_frame; // By location: an index into `location_frames`.
	struct usp_buffer raw, clean, path;
};

static void folding_deinit(struct folding *folding)
{
	usp_intern_deinit(&folding->frames);
	usp_intern_deinit(&folding->paths);
	free(folding->totals.items);
	free(folding->location_frames.items);
	free(folding->first_frame);
	usp_buffer_deinit(&folding->raw);
	usp_buffer_deinit(&folding->clean);
	usp_buffer_deinit(&folding->path);
}

static bool is_plain(const char *text)
{
	while (*text >= ' ' && *text <= '~' && *text != ';')
		text++;
	return !*text;
}

static uint32_t add_frame(struct folding *folding, const char *text)
{
	struct usp_buffer *clean = &folding->clean;
	clean->size = 0;
	if (!*text)
		text = USP_UNKNOWN;
	if (is_plain(text))
		return usp_intern_add_text(&folding->frames, text);
	while (*text) {
		uint32_t character = usp_utf8_next(&text);
		// Some readers also end a line at Unicode's line and paragraph separators.
		if (character == 0x2028 || character == 0x2029)
			character = '?';
		usp_utf8_append(clean, character == ';' ? ':' : character);
	}
	folding->raw.size = 0;
	usp_append_printable(&folding->raw, usp_buffer_text(clean));
	return usp_intern_add(&folding->frames, folding->raw.data, folding->raw.size);
}

static void name_locations(struct folding *folding)
{
	const struct usp_profile *profile = folding->profile;
	uint32_t count = usp_intern_count(&profile->locations);
	folding->first_frame = usp_zalloc(count + (size_t)1, sizeof(size_t));
	// Most locations are in a function that has been spelled already.
	USP_CLEANUP(usp_map_deinit) struct usp_map spelled = { 0 };
	for (uint32_t id = 0; id < count; id++) {
		struct usp_location location = usp_profile_location(profile, id);
		for (size_t i = location.line_count; i--;) {
			struct usp_line line = location.lines[i];
			struct usp_map_entry *known =
				usp_map_put(&spelled, (uint64_t)line.function << 32 | line.line);
			if (!known->number) {
				folding->raw.size = 0;
				usp_profile_frame_text(profile, line, &folding->raw);
				known->number =
					add_frame(folding, usp_buffer_text(&folding->raw)) + 1;
			}
			*usp_vector_add(&folding->location_frames) = known->number - 1;
		}
		folding->first_frame[id + 1] = folding->location_frames.count;
	}
}

static void fold_sample(struct folding *folding, const struct usp_profile_sample *sample,
			int64_t value)
{
	struct usp_buffer *path = &folding->path;
	path->size = 0;
	const char *process = usp_profile_label(folding->profile, sample, "comm");
	if (process || !sample->depth) {
		uint32_t frame = add_frame(folding, process ? process : "");
		usp_buffer_append(path, &frame, sizeof(frame));
	}
	for (size_t i = sample->depth; i--;) {
		const size_t *first = &folding->first_frame[sample->locations[i]];
		usp_buffer_append(path, &folding->location_frames.items[first[0]],
				  (first[1] - first[0]) * sizeof(uint32_t));
	}
	uint32_t id = usp_intern_add(&folding->paths, path->data, path->size);
	if (id == folding->totals.count)
		*usp_vector_add(&folding->totals) = 0;
	folding->totals.items[id] += value;
}

static size_t path_depth(const struct folding *folding, uint32_t id)
{
	return usp_intern_size(&folding->paths, id) / sizeof(uint32_t);
}

static int compare_paths(const void *left, const void *right, void *context)
{
	const struct folding *folding = context;
	uint32_t a_id = *(const uint32_t *)left, b_id = *(const uint32_t *)right;
	const uint32_t *a = usp_intern_bytes(&folding->paths, a_id);
	const uint32_t *b = usp_intern_bytes(&folding->paths, b_id);
	size_t a_depth = path_depth(folding, a_id), b_depth = path_depth(folding, b_id);
	for (size_t i = 0; i < USP_MIN(a_depth, b_depth); i++) {
		if (a[i] != b[i])
			return strcmp(usp_intern_bytes(&folding->frames, a[i]),
				      usp_intern_bytes(&folding->frames, b[i]));
	}
	return USP_COMPARE(a_depth, b_depth);
}

static void write_line(FILE *file, const struct folding *folding, uint32_t id, int64_t count)
{
	const uint32_t *frames = usp_intern_bytes(&folding->paths, id);
	for (size_t i = 0; i < path_depth(folding, id); i++) {
		if (i)
			putc_unlocked(';', file);
		fwrite_unlocked(usp_intern_bytes(&folding->frames, frames[i]), 1,
				usp_intern_size(&folding->frames, frames[i]), file);
	}
	fprintf(file, " %" PRId64 "\n", count);
}

struct usp_error *usp_folded_write(FILE *file, const struct usp_profile *profile)
{
	USP_CLEANUP(folding_deinit) struct folding folding = { .profile = profile };
	// Samples of several rates are counted as if all had been taken at the highest.
	size_t column = usp_profile_weight_column(profile);
	bool by_time = profile->mixed_rates && profile->period > 0 &&
		       profile->value_types.items[column].unit == profile->period_type.unit;
	int64_t step = by_time ? profile->period : 1;
	if (!by_time)
		column = usp_profile_count_column(profile);
	name_locations(&folding);
	for (uint32_t id = 0; id < usp_profile_sample_count(profile); id++) {
		struct usp_profile_sample sample = usp_profile_sample(profile, id);
		fold_sample(&folding, &sample, sample.values[column]);
	}

	size_t count = folding.totals.count;
	USP_CLEANUP(usp_freep) uint32_t *order = usp_zalloc(count, sizeof(*order));
	for (uint32_t id = 0; id < count; id++)
		order[id] = id;
	qsort_r(order, count, sizeof(*order), compare_paths, &folding);
	for (size_t i = 0; i < count && !ferror(file); i++) {
		int64_t total = folding.totals.items[order[i]];
		int64_t steps = total / step + (total % step > (step - 1) / 2);
		if (steps)
			write_line(file, &folding, order[i], steps);
	}
	return NULL;
}
