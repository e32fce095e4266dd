#include "profile/rank.h"

#include "frame.h"
#include "kernel_claim.h"

#include <math.h>

struct entry {
	struct usp_rank_row row;
	uint64_t last_visit; // Keeps a recursive function from counting twice in one sample.
};

struct frame {
	uint32_t entry;
	enum usp_kernel_claim claim;
};

struct usp_rank_index {
	const struct usp_profile *profile;
	struct usp_rank_options options;
	struct usp_intern keys; // The language in one byte, then the label. An id is an entry's.
	USP_VECTOR(struct entry) entries;
	USP_VECTOR(struct frame) frames; // Each location's, leaf first.
	size_t *first_frame; // By location: an index into `frames`.
	uint32_t no_stack; // The entry for samples without a frame.
	uint32_t kernel, truncated, unverified; // The entries of these markers, or USP_NO_ID.
	uint64_t visit, first_visit; // The latter is the first of the current selection.
	USP_VECTOR(uint32_t) visited;
};

static void append_label(const struct usp_rank_index *index, struct usp_line line,
			 struct usp_buffer *label)
{
	const struct usp_profile *profile = index->profile;
	const struct usp_function *function = usp_profile_function(profile, line.function);
	bool shows_file = function->file && usp_language_is_interpreted(function->language);
	usp_profile_frame_text(profile, line, label);
	if (shows_file)
		return;
	if (!index->options.by_line)
		usp_frame_drop_line(label);
	else if (function->file && line.line)
		usp_buffer_printf(label, " (%s:%u)", usp_profile_string(profile, function->file),
				  line.line);
}

static uint32_t add_row(struct usp_rank_index *index, struct usp_rank_row row,
			const struct usp_buffer *key)
{
	uint32_t id = usp_intern_add(&index->keys, key->data, key->size);
	if (id < index->entries.count)
		return id;
	row.label = (const char *)usp_intern_bytes(&index->keys, id) + 1;
	if (strlen(row.label) < strlen(row.name))
		row.name = row.label;
	*usp_vector_add(&index->entries) = (struct entry){ .row = row };
	return id;
}

static uint32_t add_entry(struct usp_rank_index *index, struct usp_line line,
			  struct usp_buffer *key)
{
	const struct usp_profile *profile = index->profile;
	const struct usp_function *function = usp_profile_function(profile, line.function);
	if (!index->options.by_line)
		line.line = 0;
	key->size = 0;
	usp_buffer_printf(key, "%c", '0' + function->language);
	append_label(index, line, key);
	struct usp_rank_row row = {
		.name = usp_profile_string(profile, function->name),
		.file = usp_profile_string(profile, function->file),
		.line = line.line,
		.language = function->language,
	};
	return add_row(index, row, key);
}

static void find_markers(struct usp_rank_index *index)
{
	index->kernel = index->truncated = index->unverified = USP_NO_ID;
	for (uint32_t id = 0; id < index->entries.count; id++) {
		const struct usp_rank_row *row = &index->entries.items[id].row;
		if (row->language != USP_LANGUAGE_MARKER)
			continue;
		if (strcmp(row->name, USP_KERNEL) == 0)
			index->kernel = id;
		else if (strcmp(row->name, USP_TRUNCATED) == 0)
			index->truncated = id;
		else if (strcmp(row->name, USP_UNVERIFIED) == 0)
			index->unverified = id;
	}
}

static void weigh_claims(struct usp_rank_index *index)
{
	for (uint32_t id = 0; id < usp_intern_count(&index->profile->locations); id++) {
		struct usp_location location = usp_profile_location(index->profile, id);
		for (size_t i = 0; i < location.line_count; i++)
			index->frames.items[index->first_frame[id] + i].claim =
				usp_kernel_claim_of(index->profile, &location, location.lines[i]);
	}
}

static void index_locations(struct usp_rank_index *index)
{
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer key = { 0 };
	uint32_t count = usp_intern_count(&index->profile->locations);
	index->first_frame = usp_zalloc(count + (size_t)1, sizeof(size_t));
	for (uint32_t id = 0; id < count; id++) {
		struct usp_location location = usp_profile_location(index->profile, id);
		for (size_t i = 0; i < location.line_count; i++) {
			uint32_t entry = add_entry(index, location.lines[i], &key);
			*usp_vector_add(&index->frames) = (struct frame){ entry, USP_CLAIM_NONE };
		}
		index->first_frame[id + 1] = index->frames.count;
	}
	key.size = 0;
	usp_buffer_printf(&key, "%c%s", '0' + USP_LANGUAGE_NATIVE, USP_UNKNOWN);
	index->no_stack =
		add_row(index, (struct usp_rank_row){ .name = USP_UNKNOWN, .file = "" }, &key);
	find_markers(index);
	if (index->kernel != USP_NO_ID)
		weigh_claims(index);
}

static void add_amount(struct usp_amount *to, struct usp_amount amount)
{
	to->weight += amount.weight;
	to->count += amount.count;
}

static struct usp_rank_row *visit_entry(struct usp_rank_index *index, uint32_t id,
					struct usp_amount amount)
{
	struct entry *entry = &index->entries.items[id];
	struct usp_rank_row *row = &entry->row;
	if (entry->last_visit < index->first_visit) {
		row->self = row->total = row->kernel = (struct usp_amount){ 0 };
		*usp_vector_add(&index->visited) = id;
	}
	if (entry->last_visit != index->visit)
		add_amount(&row->total, amount);
	entry->last_visit = index->visit;
	return row;
}

static uint32_t innermost_entry(const struct usp_rank_index *index, uint32_t location)
{
	return index->frames.items[index->first_frame[location]].entry;
}

static uint32_t leaf_entry(const struct usp_rank_index *index,
			   const struct usp_profile_sample *sample)
{
	if (!sample->depth)
		return index->no_stack;
	uint32_t leaf = innermost_entry(index, sample->locations[0]);
	// Where only the two root markers are left, the samples belong with the other unverified.
	if (leaf == index->truncated && sample->depth > 1 &&
	    innermost_entry(index, sample->locations[1]) == index->unverified)
		return index->unverified;
	return leaf;
}

// The innermost of the frames with the best claim, or else [kernel] itself.
static uint32_t kernel_client(const struct usp_rank_index *index,
			      const struct usp_profile_sample *sample)
{
	struct frame best = { index->kernel, USP_CLAIM_KERNEL_MARKER };
	for (size_t i = 0; i < sample->depth && best.claim != USP_CLAIM_INTERPRETED; i++) {
		const size_t *first = &index->first_frame[sample->locations[i]];
		for (size_t at = first[0]; at < first[1]; at++) {
			struct frame frame = index->frames.items[at];
			if (frame.claim == USP_CLAIM_ROOT_MARKER)
				return best.entry;
			if (frame.claim > best.claim)
				best = frame;
		}
	}
	return best.entry;
}

static void visit_stack(struct usp_ranking *ranking, const struct usp_profile_sample *sample,
			struct usp_amount amount)
{
	struct usp_rank_index *index = ranking->index;
	index->visit++;
	for (size_t i = 0; i < sample->depth; i++) {
		const size_t *first = &index->first_frame[sample->locations[i]];
		for (size_t at = first[0]; at < first[1]; at++) {
			uint32_t id = index->frames.items[at].entry;
			if (index->entries.items[id].row.language != USP_LANGUAGE_MARKER)
				visit_entry(index, id, amount);
		}
	}
	uint32_t leaf = leaf_entry(index, sample);
	struct usp_rank_row *owner = visit_entry(index, leaf, amount);
	if (leaf == index->kernel) {
		owner = &index->entries.items[kernel_client(index, sample)].row;
		add_amount(&owner->kernel, amount);
		add_amount(&ranking->kernel, amount);
	}
	add_amount(&owner->self, amount);
}

static int compare_rows(const void *left, const void *right, void *context)
{
	const struct usp_rank_row *a = left, *b = right;
	const struct usp_rank_options *options = context;
	int by_self = USP_COMPARE(b->self.weight, a->self.weight);
	int by_total = USP_COMPARE(b->total.weight, a->total.weight);
	if (by_total && (options->sort_by_total || !by_self))
		return by_total;
	if (by_self)
		return by_self;
	int by_label = strcmp(a->label, b->label);
	return by_label ? by_label : USP_COMPARE(a->language, b->language);
}

// Without a list, the samples are those from 0 to `count`.
void usp_ranking_select(struct usp_ranking *ranking, const uint32_t *samples, size_t count)
{
	struct usp_rank_index *index = ranking->index;
	size_t weight_column = usp_profile_weight_column(index->profile);
	size_t count_column = usp_profile_count_column(index->profile);
	ranking->all = ranking->kernel = (struct usp_amount){ 0 };
	ranking->rows.count = index->visited.count = 0;
	index->first_visit = index->visit + 1;
	for (size_t i = 0; i < count; i++) {
		struct usp_profile_sample sample =
			usp_profile_sample(index->profile, samples ? samples[i] : i);
		struct usp_amount amount = { sample.values[weight_column],
					     sample.values[count_column] };
		add_amount(&ranking->all, amount);
		if (amount.weight || amount.count)
			visit_stack(ranking, &sample, amount);
	}
	for (size_t i = 0; i < index->visited.count; i++)
		*usp_vector_add(&ranking->rows) = index->entries.items[index->visited.items[i]].row;
	if (ranking->rows.count)
		qsort_r(ranking->rows.items, ranking->rows.count, sizeof(struct usp_rank_row),
			compare_rows, &index->options);
}

void usp_ranking_init(struct usp_ranking *ranking, const struct usp_profile *profile,
		      const struct usp_rank_options *options)
{
	*ranking = (struct usp_ranking){ .index = usp_zalloc(1, sizeof(*ranking->index)) };
	ranking->index->profile = profile;
	ranking->index->options = *options;
	index_locations(ranking->index);
	usp_ranking_select(ranking, NULL, usp_profile_sample_count(profile));
}

void usp_ranking_deinit(struct usp_ranking *ranking)
{
	struct usp_rank_index *index = ranking->index;
	free(ranking->rows.items);
	if (!index)
		return;
	usp_intern_deinit(&index->keys);
	free(index->entries.items);
	free(index->frames.items);
	free(index->first_frame);
	free(index->visited.items);
	free(index);
}

void usp_group_name(const struct usp_profile *profile, const struct usp_profile_sample *sample,
		    const char *const *keys, size_t key_count, struct usp_buffer *name)
{
	for (size_t i = 0; i < key_count; i++) {
		const char *value = usp_profile_label(profile, sample, keys[i]);
		usp_buffer_printf(name, "%s%s=%s", i ? " " : "", keys[i], value ? value : "(none)");
	}
}

static int compare_groups(const void *left, const void *right)
{
	const struct usp_group *a = left, *b = right;
	return strverscmp(a->name, b->name);
}

void usp_grouping_init(struct usp_grouping *grouping, const struct usp_profile *profile,
		       const char *const *keys, size_t key_count)
{
	USP_CLEANUP(usp_intern_deinit) struct usp_intern names = { 0 };
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer name = { 0 };
	size_t weight_column = usp_profile_weight_column(profile);
	size_t count_column = usp_profile_count_column(profile);
	*grouping = (struct usp_grouping){ 0 };
	for (uint32_t id = 0; id < usp_profile_sample_count(profile); id++) {
		struct usp_profile_sample sample = usp_profile_sample(profile, id);
		name.size = 0;
		usp_group_name(profile, &sample, keys, key_count, &name);
		uint32_t place = usp_intern_add(&names, name.data, name.size);
		if (place >= grouping->groups.count)
			*usp_vector_add(&grouping->groups) =
				(struct usp_group){ .name = usp_strdup(usp_buffer_text(&name)) };
		struct usp_group *group = &grouping->groups.items[place];
		*usp_vector_add(&group->samples) = id;
		add_amount(&group->amount, (struct usp_amount){ sample.values[weight_column],
								sample.values[count_column] });
	}
	if (grouping->groups.count)
		qsort(grouping->groups.items, grouping->groups.count, sizeof(struct usp_group),
		      compare_groups);
}

void usp_grouping_deinit(struct usp_grouping *grouping)
{
	usp_vector_each (group, &grouping->groups) {
		free(group->name);
		free(group->samples.items);
	}
	free(grouping->groups.items);
}

static double excess(const struct usp_spread *spread)
{
	return (double)spread->row.self.weight - spread->mean;
}

static int compare_spreads(const void *left, const void *right)
{
	const struct usp_spread *a = left, *b = right;
	int order = USP_COMPARE(excess(b), excess(a));
	return order ? order : strcmp(a->row.label, b->row.label);
}

size_t usp_grouping_most_uneven(const struct usp_grouping *grouping, struct usp_ranking *ranking,
				struct usp_spread *ret, size_t max_count)
{
	size_t count = ranking->index->entries.count, found = 0;
	USP_CLEANUP(usp_freep) struct usp_spread *spreads = usp_zalloc(count, sizeof(*spreads));
	usp_vector_each (group, &grouping->groups) {
		usp_ranking_select(ranking, group->samples.items, group->samples.count);
		for (size_t i = 0; i < ranking->index->visited.count; i++) {
			uint32_t id = ranking->index->visited.items[i];
			const struct usp_rank_row *row = &ranking->index->entries.items[id].row;
			struct usp_spread *spread = &spreads[id];
			spread->mean += (double)row->self.weight;
			if (row->self.weight > spread->row.self.weight)
				*spread = (struct usp_spread){ *row, group, spread->mean };
		}
	}
	for (size_t i = 0; i < count; i++) {
		spreads[i].mean /= (double)USP_MAX(grouping->groups.count, 1);
		if (spreads[i].group && excess(&spreads[i]) > 0)
			spreads[found++] = spreads[i];
	}
	qsort(spreads, found, sizeof(*spreads), compare_spreads);
	found = USP_MIN(found, max_count);
	memcpy(ret, spreads, found * sizeof(*ret));
	return found;
}

const char *usp_value_text(double value, const char *unit, char text[USP_VALUE_TEXT_SIZE])
{
	// For each unit, from the largest step to the smallest.
	static const struct {
		const char *unit, *symbol;
		double size;
	} steps[] = {
		{ "nanoseconds", "s", 1e9 },  { "nanoseconds", "ms", 1e6 },
		{ "nanoseconds", "us", 1e3 }, { "nanoseconds", "ns", 1 },
		{ "microseconds", "s", 1e6 }, { "microseconds", "ms", 1e3 },
		{ "microseconds", "us", 1 },  { "milliseconds", "s", 1e3 },
		{ "milliseconds", "ms", 1 },  { "seconds", "s", 1 },
		{ "bytes", "GiB", 1 << 30 },  { "bytes", "MiB", 1 << 20 },
		{ "bytes", "KiB", 1 << 10 },  { "bytes", "B", 1 },
	};
	for (size_t i = 0; i < USP_COUNT(steps); i++) {
		if (strcmp(steps[i].unit, unit) != 0 || fabs(value) < steps[i].size)
			continue;
		double scaled = value / steps[i].size;
		int decimals = steps[i].size == 1 ? 0 : (fabs(scaled) < 100) + (fabs(scaled) < 10);
		snprintf(text, USP_VALUE_TEXT_SIZE, "%.*f %s", decimals, scaled, steps[i].symbol);
		return text;
	}
	snprintf(text, USP_VALUE_TEXT_SIZE, "%.0f", value);
	return text;
}
