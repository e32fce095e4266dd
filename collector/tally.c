#include "tally.h"

#include "base/hash.h"
#include "profile/timeline.h"

enum {
	// Then they are forgotten: each new Python process, say, brings places of its own.
	MAX_KNOWN_PLACES = 48 << 10
};

static const char *const label_keys[] = { "comm",  "thread", "interpreter",
					  "state", "cgroup", "container" };
static const char *const activity_names[] = { "on-cpu", "runnable", "off-cpu" };

struct usp_error *usp_tally_create(const struct usp_profile_settings *settings, uint64_t start_ns,
				   struct usp_tally **ret)
{
	struct usp_timeline *timeline = NULL;
	struct usp_error *error = settings->timeline ? usp_timeline_create(&timeline) : NULL;
	if (error)
		return error;
	struct usp_tally *tally = *ret = usp_zalloc(1, sizeof(*tally));
	tally->settings = settings;
	tally->start_ns = tally->end_ns = start_ns;
	tally->timeline = timeline;
	usp_intern_add_text(&tally->strings, "");
	return NULL;
}

void usp_tally_destroy(struct usp_tally *tally)
{
	if (!tally)
		return;
	usp_vector_each (mapping, &tally->mappings)
		usp_module_unref(mapping->module);
	usp_vector_each (names, &tally->jit_names)
		usp_jit_names_unref(*names);
	usp_intern_deinit(&tally->strings);
	usp_intern_deinit(&tally->sites);
	usp_intern_deinit(&tally->label_sets);
	usp_intern_deinit(&tally->rows);
	usp_intern_deinit(&tally->functions);
	usp_map_deinit(&tally->mapping_of_module);
	usp_map_deinit(&tally->function_of_code);
	usp_map_deinit(&tally->index_of_jit_names);
	usp_map_deinit(&tally->site_of_place);
	usp_map_deinit(&tally->name_of_thread);
	usp_timeline_destroy(tally->timeline);
	free(tally->sums.items);
	free(tally->mappings.items);
	free(tally->jit_names.items);
	free(tally->wanted.items);
	free(tally->key.items);
	usp_buffer_deinit(&tally->jit_name);
	free(tally);
}

static void *copy_of(const void *items, size_t size)
{
	return size ? memcpy(usp_alloc(size), items, size) : NULL;
}

#define COPY_VECTOR(to, from, member) \
	((to)->member.count = (to)->member.capacity = (from)->member.count, \
	 (to)->member.items = copy_of((from)->member.items, \
				      (from)->member.count * sizeof(*(from)->member.items)))

struct usp_tally *usp_tally_snapshot(const struct usp_tally *tally)
{
	struct usp_tally *copy = usp_zalloc(1, sizeof(*copy));
	copy->settings = tally->settings;
	copy->start_ns = tally->start_ns;
	copy->end_ns = tally->end_ns;
	copy->totals = tally->totals;
	// Interned bytes never move, so their indexes are enough.
	COPY_VECTOR(copy, tally, strings.entries);
	COPY_VECTOR(copy, tally, sites.entries);
	COPY_VECTOR(copy, tally, label_sets.entries);
	COPY_VECTOR(copy, tally, rows.entries);
	COPY_VECTOR(copy, tally, functions.entries);
	COPY_VECTOR(copy, tally, sums);
	COPY_VECTOR(copy, tally, mappings);
	COPY_VECTOR(copy, tally, jit_names);
	usp_vector_each (mapping, &copy->mappings)
		usp_module_ref(mapping->module);
	usp_vector_each (names, &copy->jit_names)
		usp_jit_names_ref(*names);
	return copy;
}

static uint32_t add_string(struct usp_tally *tally, const char *text)
{
	return text ? usp_intern_add_text(&tally->strings, text) : 0;
}

static bool is_fixed(const struct usp_profile_settings *settings, const char *key)
{
	for (size_t i = 0; i < settings->label_count; i++)
		if (strcmp(settings->labels[i].key, key) == 0)
			return true;
	return false;
}

void usp_tally_each_label(const struct usp_tally *tally, uint32_t label_set,
			  void (*visit)(void *context, const char *key, const char *value),
			  void *context)
{
	const struct usp_profile_settings *settings = tally->settings;
	const struct usp_label_set *set = usp_intern_bytes(&tally->label_sets, label_set);
	char pid[16], tid[16];
	// Time that several have used between them has no id, and "%.0d" makes nothing of 0.
	snprintf(pid, sizeof(pid), "%.0d", set->pid);
	snprintf(tid, sizeof(tid), "%.0d", set->tid);
	struct usp_fixed_label own[USP_LABEL_SLOT_COUNT + 2] = { { "pid", pid }, { "tid", tid } };
	for (size_t i = 0; i < USP_LABEL_SLOT_COUNT; i++)
		own[i + 2] = (struct usp_fixed_label){
			i < USP_COUNT(label_keys)
				? label_keys[i]
				: usp_intern_bytes(&tally->strings, set->runtime_key),
			usp_intern_bytes(&tally->strings, set->values[i]),
		};
	for (size_t i = 0; i < USP_COUNT(own); i++)
		if (*own[i].value && !is_fixed(settings, own[i].key))
			visit(context, own[i].key, own[i].value);
	for (size_t i = 0; i < settings->label_count; i++)
		visit(context, settings->labels[i].key, settings->labels[i].value);
}

struct rule_check {
	const struct usp_sample_rule *rule;
	bool matches;
};

static void check_rule(void *context, const char *key, const char *value)
{
	struct rule_check *check = context;
	if (strcmp(key, check->rule->key) == 0)
		check->matches = regexec(&check->rule->pattern, value, 0, NULL, 0) == 0;
}

static bool passes_rules(const struct usp_tally *tally, uint32_t label_set)
{
	bool must_match = false, matched = false;
	for (size_t i = 0; i < tally->settings->rule_count; i++) {
		struct rule_check check = { &tally->settings->rules[i], false };
		check_rule(&check, check.rule->key, "");
		usp_tally_each_label(tally, label_set, check_rule, &check);
		if (!check.rule->keep && check.matches)
			return false;
		must_match |= check.rule->keep;
		matched |= check.matches;
	}
	return matched || !must_match;
}

// A sample in which the runtime could not be read belongs with the others of its thread.
static const char *name_thread(struct usp_tally *tally, const struct usp_sample *sample,
			       const struct usp_resolved *resolved)
{
	uint64_t key = usp_hash_mix((uintptr_t)sample->plan->image, sample->tid);
	if (resolved->thread_name) {
		usp_map_put(&tally->name_of_thread, key)->number =
			add_string(tally, resolved->thread_name);
		return resolved->thread_name;
	}
	const struct usp_map_entry *last = usp_map_find(&tally->name_of_thread, key);
	return last && (resolved->doubt || !sample->arch || resolved->stop == USP_STOP_IN_KERNEL)
		       ? usp_intern_bytes(&tally->strings, last->number)
		       : sample->thread_name;
}

static uint32_t add_label_set(struct usp_tally *tally, const struct usp_sample *sample,
			      const struct usp_resolved *resolved)
{
	const struct usp_plan *plan = sample->plan;
	const char *values[USP_LABEL_SLOT_COUNT] = {
		[USP_LABEL_COMM] = *plan->comm ? plan->comm : "[unnamed]",
		[USP_LABEL_THREAD] = name_thread(tally, sample, resolved),
		[USP_LABEL_INTERPRETER] = resolved->interpreter,
		[USP_LABEL_STATE] = tally->settings->wall ? activity_names[sample->activity] : NULL,
		[USP_LABEL_CGROUP] = plan->image->cgroup,
		[USP_LABEL_CONTAINER] = plan->image->container,
		[USP_LABEL_RUNTIME] = resolved->label_key ? resolved->label_value : NULL,
	};
	struct usp_label_set set = { .pid = sample->pid,
				     .tid = sample->tid,
				     .runtime_key = add_string(tally, resolved->label_key) };
	for (size_t i = 0; i < USP_LABEL_SLOT_COUNT; i++)
		set.values[i] = add_string(tally, values[i]);
	uint32_t id = usp_intern_add(&tally->label_sets, &set, sizeof(set));
	if (id == tally->wanted.count)
		*usp_vector_add(&tally->wanted) = passes_rules(tally, id);
	return id;
}

static uint32_t add_function(struct usp_tally *tally, const struct usp_code *code)
{
	const struct usp_function function = {
		.name = add_string(tally, code->name),
		.file = add_string(tally, code->file),
		.first_line = code->first_line,
		.language = code->language,
	};
	return usp_intern_add(&tally->functions, &function, sizeof(function));
}

static struct usp_site interpreted_site(struct usp_tally *tally, const struct usp_place *place)
{
	struct usp_map_entry *known = usp_map_put(&tally->function_of_code, place->code->id);
	if (!known->number)
		known->number = add_function(tally, place->code) + 1;
	return (struct usp_site){ place->line, known->number - 1, USP_PLACE_INTERPRETED };
}

static struct usp_site native_site(struct usp_tally *tally, const struct usp_place *place)
{
	const struct usp_mapping *mapping = place->mapping;
	struct usp_map_entry *known = usp_map_put(&tally->mapping_of_module, mapping->module->id);
	if (!known->number) {
		*usp_vector_add(&tally->mappings) = *mapping;
		usp_module_ref(mapping->module);
		known->number = tally->mappings.count;
	}
	return (struct usp_site){ place->target_addr - mapping->bias, known->number - 1,
				  USP_PLACE_NATIVE };
}

static struct usp_site generated_site(struct usp_tally *tally, const struct usp_place *place,
				      struct usp_jit_names *names)
{
	// A name is taken now, because the JIT may reuse the address. An entry that it has not
	// written out yet is looked for again at the end.
	const char *name = usp_perf_map_find(names->map, place->target_addr, &tally->jit_name);
	if (name) {
		const struct usp_code code = { .language = USP_LANGUAGE_JIT, .name = name };
		return (struct usp_site){ 0, add_function(tally, &code), USP_PLACE_INTERPRETED };
	}
	struct usp_map_entry *known = usp_map_put(&tally->index_of_jit_names, (uintptr_t)names);
	if (!known->number) {
		*usp_vector_add(&tally->jit_names) = usp_jit_names_ref(names);
		known->number = tally->jit_names.count;
	}
	return (struct usp_site){ place->target_addr, known->number - 1, USP_PLACE_GENERATED };
}

static uint32_t intern_site(struct usp_tally *tally, const struct usp_plan *plan,
			    const struct usp_place *place)
{
	struct usp_site site = { .kind = place->kind };
	if (place->kind == USP_PLACE_NATIVE)
		site = native_site(tally, place);
	else if (place->kind == USP_PLACE_INTERPRETED)
		site = interpreted_site(tally, place);
	else if (place->kind == USP_PLACE_GENERATED)
		site = generated_site(tally, place, plan->jit_names);
	else if (place->kind == USP_PLACE_KERNEL)
		site.addr = place->target_addr;
	return usp_intern_add(&tally->sites, &site, sizeof(site));
}

// One word for a place that always has the same site; 0 for any other, or if it does not fit.
static uint64_t place_key(const struct usp_place *place)
{
	uint64_t owner, addr;
	bool is_native = place->kind == USP_PLACE_NATIVE;
	if (is_native) {
		owner = place->mapping->module->id;
		addr = place->target_addr - place->mapping->bias;
	} else if (place->kind == USP_PLACE_INTERPRETED) {
		owner = place->code->id;
		addr = place->line;
	} else {
		return 0;
	}
	return owner >> 31 || addr >> 32 ? 0 : owner << 33 | addr << 1 | is_native;
}

// Interning takes several cache misses, and this runs for every frame.
static uint32_t add_site(struct usp_tally *tally, const struct usp_plan *plan,
			 const struct usp_place *place)
{
	uint64_t key = place_key(place);
	if (!key)
		return intern_site(tally, plan, place);
	if (tally->site_of_place.count >= MAX_KNOWN_PLACES) {
		usp_map_deinit(&tally->site_of_place);
		usp_map_deinit(&tally->function_of_code);
	}
	struct usp_map_entry *known = usp_map_put(&tally->site_of_place, key);
	if (!known->number)
		known->number = intern_site(tally, plan, place) + 1;
	return known->number - 1;
}

static void count_weight(struct usp_totals *totals, const struct usp_sample *sample)
{
	if (sample->activity != USP_ACTIVITY_RUNNING)
		return;
	*(sample->gap ? &totals->unsampled_weight : &totals->running_weight) += sample->weight;
	if (sample->in_kernel || usp_cursor_left(&sample->kernel_chain))
		totals->kernel_weight += sample->weight;
}

static void count_sample(struct usp_totals *totals, const struct usp_sample *sample,
			 const struct usp_resolved *resolved)
{
	totals->samples += sample->count;
	if (sample->gap) {
		totals->unsampled += sample->count;
		totals->by_gap[sample->gap] += sample->weight;
		return;
	}
	uint32_t unverified = resolved->doubt ? sample->count : 0;
	totals->by_stop[resolved->stop] += sample->count;
	totals->by_doubt[resolved->doubt] += unverified;
	totals->unverified += unverified;
	if (sample->stride)
		totals->repeats += (uint64_t)sample->count * (sample->stride - 1);
	if (sample->activity == USP_ACTIVITY_RUNNING) {
		totals->running += sample->count;
		totals->running_unverified += unverified;
	}
}

void usp_tally_add(struct usp_tally *tally, const struct usp_sample *sample,
		   const struct usp_resolved *resolved, const struct usp_places *places)
{
	const struct usp_row_head head = {
		.label_set = add_label_set(tally, sample, resolved),
		.truncated = resolved->stop != USP_STOP_ROOT,
		.unverified = resolved->doubt != USP_DOUBT_NONE,
	};
	count_weight(&tally->totals, sample);
	if (!tally->wanted.items[head.label_set]) {
		tally->totals.filtered += sample->count;
		return;
	}
	count_sample(&tally->totals, sample, resolved);

	const size_t head_words = sizeof(head) / sizeof(uint32_t);
	usp_vector_reserve(&tally->key, head_words + resolved->depth);
	memcpy(tally->key.items, &head, sizeof(head));
	for (size_t i = 0; i < resolved->depth; i++)
		tally->key.items[head_words + i] =
			add_site(tally, sample->plan, &places->items[resolved->first_place + i]);
	uint32_t row = usp_intern_add(&tally->rows, tally->key.items,
				      (head_words + resolved->depth) * sizeof(uint32_t));
	if (row == tally->sums.count)
		*usp_vector_add(&tally->sums) = (struct usp_row_sum){ 0 };
	tally->sums.items[row].count += sample->count;
	tally->sums.items[row].weight += sample->weight;

	if (!tally->start_ns)
		tally->start_ns = sample->time_ns;
	tally->end_ns = USP_MAX(tally->end_ns, sample->time_ns);
	if (!tally->timeline)
		return;
	const struct usp_moment moment = {
		.time_ns = sample->time_ns - USP_MIN(sample->time_ns, tally->start_ns),
		.weight_ns = sample->weight,
		.sample = row,
		.count = sample->count,
	};
	usp_timeline_add(tally->timeline, &moment);
}
