// From a tally to a profile: each distinct address is named once.
#include "base/sort.h"
#include "collector/counts.h"
#include "profile/timeline.h"
#include "tally.h"

#include <inttypes.h>

enum { KIND_BITS = 3 };

struct exporter {
	const struct usp_tally *tally;
	struct usp_symbolizer *symbolizer;
	enum usp_detail detail;
	struct usp_profile *profile;
	uint32_t *mapping_ids, *location_ids, *sample_ids; // By the tally's own indexes.
	USP_VECTOR(struct usp_line) lines;
	USP_VECTOR(struct usp_label) labels;
	USP_VECTOR(uint32_t) stack;
	// Addresses come in order, so most have the function of the one before.
	struct usp_function last_function;
	uint32_t last_function_id;
	const struct usp_module *offset_module;
	uint64_t offset_start;
	struct usp_buffer jit_name;
	char *offset_name;
};

static uint32_t string_id(struct exporter *exporter, const char *text)
{
	return usp_profile_add_string(exporter->profile, text);
}

static uint32_t string_id_like(struct exporter *exporter, const char *text, uint32_t likely)
{
	return strcmp(text ? text : "", usp_profile_string(exporter->profile, likely)) == 0
		       ? likely
		       : string_id(exporter, text);
}

static void add_line(struct exporter *exporter, const struct usp_symbol *symbol,
		     enum usp_language language)
{
	struct usp_function *last = &exporter->last_function;
	const struct usp_function function = {
		.name = string_id_like(exporter, symbol->name, last->name),
		.system_name = string_id_like(exporter, symbol->system_name, last->system_name),
		.file = string_id_like(exporter, symbol->file, last->file),
		.first_line = symbol->first_line,
		.language = language,
	};
	if (!function.name || memcmp(&function, last, sizeof(function)) != 0)
		exporter->last_function_id = usp_profile_add_function(exporter->profile, &function);
	*last = function;
	*usp_vector_add(&exporter->lines) =
		(struct usp_line){ exporter->last_function_id, symbol->line };
}

static void add_name(struct exporter *exporter, const char *name, enum usp_language language)
{
	add_line(exporter, &(struct usp_symbol){ .name = name }, language);
}

// Makes a location of the lines added since the last one.
static uint32_t close_location(struct exporter *exporter, uint32_t mapping, uint64_t address)
{
	const struct usp_location location = { address, mapping, exporter->lines.count,
					       exporter->lines.items };
	exporter->lines.count = 0;
	return usp_profile_add_location(exporter->profile, &location);
}

static const char *offset_name(struct exporter *exporter, struct usp_module *module,
			       uint64_t elf_vaddr)
{
	uint64_t start, end;
	if (!module->readable || !usp_unwind_function(module, elf_vaddr, &start, &end))
		start = elf_vaddr;
	if (module != exporter->offset_module || start != exporter->offset_start) {
		free(exporter->offset_name);
		exporter->offset_name = usp_format("%s+0x%" PRIx64, module->name, start);
		exporter->offset_module = module;
		exporter->offset_start = start;
	}
	return exporter->offset_name;
}

static uint32_t export_native(struct exporter *exporter, const struct usp_site *site)
{
	const struct usp_mapping *mapping = &exporter->tally->mappings.items[site->owner];
	struct usp_symbols symbols =
		usp_symbolize(exporter->symbolizer, mapping->module, site->addr, exporter->detail);
	for (size_t i = 0; i < USP_MAX(symbols.count, 1); i++) {
		struct usp_symbol symbol =
			symbols.count ? symbols.items[i] : (struct usp_symbol){ 0 };
		if (!symbol.name || !*symbol.name)
			symbol.name = offset_name(exporter, mapping->module, site->addr);
		add_line(exporter, &symbol, USP_LANGUAGE_NATIVE);
	}
	return close_location(exporter, exporter->mapping_ids[site->owner],
			      site->addr + mapping->bias);
}

static uint32_t export_site(struct exporter *exporter, const struct usp_site *site)
{
	const struct usp_tally *tally = exporter->tally;
	const char *name;
	switch (site->kind) {
	case USP_PLACE_NATIVE:
		return export_native(exporter, site);
	case USP_PLACE_INTERPRETED: {
		const struct usp_function *function =
			usp_intern_bytes(&tally->functions, site->owner);
		const struct usp_symbol symbol = {
			.name = usp_intern_bytes(&tally->strings, function->name),
			.file = usp_intern_bytes(&tally->strings, function->file),
			.line = site->addr,
			.first_line = function->first_line,
		};
		add_line(exporter, &symbol, function->language);
		break;
	}
	case USP_PLACE_GENERATED:
		name = usp_perf_map_find(tally->jit_names.items[site->owner]->map, site->addr,
					 &exporter->jit_name);
		add_name(exporter, name ? name : "[jit]", USP_LANGUAGE_JIT);
		break;
	case USP_PLACE_KERNEL:
		name = usp_symbolize_kernel(exporter->symbolizer, site->addr);
		add_name(exporter, name ? name : USP_KERNEL, USP_LANGUAGE_KERNEL);
		break;
	case USP_PLACE_IN_KERNEL:
		add_name(exporter, USP_KERNEL, USP_LANGUAGE_MARKER);
		break;
	case USP_PLACE_UNSAMPLED:
		add_name(exporter, USP_UNSAMPLED, USP_LANGUAGE_MARKER);
		break;
	default:
		add_name(exporter, "[unknown]", USP_LANGUAGE_NATIVE);
	}
	return close_location(exporter, USP_NO_ID, 0);
}

struct site_order {
	uint64_t key;
	uint32_t id, owner;
};

// By owner, kind and address, which is how the symbolizer is quickest.
static void export_sites(struct exporter *exporter)
{
	const struct usp_intern *sites = &exporter->tally->sites;
	uint32_t count = usp_intern_count(sites);
	USP_CLEANUP(usp_freep) struct site_order *order = usp_resize(NULL, count, sizeof(*order));
	_Static_assert(sizeof(*order) == USP_SORT_ITEM_SIZE, "sorted by key");
	for (uint32_t id = 0; id < count; id++) {
		const struct usp_site *site = usp_intern_bytes(sites, id);
		order[id] = (struct site_order){ site->addr, id,
						 site->owner << KIND_BITS | site->kind };
	}
	usp_sort_by_key(order, count);
	for (uint32_t i = 0; i < count; i++)
		order[i].key = order[i].owner;
	usp_sort_by_key(order, count);
	for (uint32_t i = 0; i < count; i++)
		exporter->location_ids[order[i].id] =
			export_site(exporter, usp_intern_bytes(sites, order[i].id));
}

static void export_mapping(struct exporter *exporter, size_t index)
{
	const struct usp_mapping *mapping = &exporter->tally->mappings.items[index];
	const struct usp_profile_mapping exported = {
		.file = string_id(exporter, mapping->module->path),
		.build_id =
			string_id(exporter, usp_build_id_format(&mapping->module->build_id).hex),
		.start = mapping->start,
		.limit = mapping->end,
		.file_off = mapping->file_off,
	};
	exporter->mapping_ids[index] = usp_profile_add_mapping(exporter->profile, &exported);
}

static void export_mappings(struct exporter *exporter)
{
	// pprof takes the first mapping for the program. Adding one again changes nothing.
	const struct usp_tally *tally = exporter->tally;
	for (size_t i = 0; i < tally->mappings.count; i++) {
		const char *name = usp_basename(tally->mappings.items[i].module->path);
		if (*name != '[' && !strstr(name, ".so"))
			export_mapping(exporter, i);
	}
	for (size_t i = 0; i < tally->mappings.count; i++)
		export_mapping(exporter, i);
}

static void add_label(void *context, const char *key, const char *value)
{
	struct exporter *exporter = context;
	*usp_vector_add(&exporter->labels) =
		(struct usp_label){ string_id(exporter, key), string_id(exporter, value) };
}

static void add_marker(struct exporter *exporter, const char *name)
{
	add_name(exporter, name, USP_LANGUAGE_MARKER);
	uint32_t location = close_location(exporter, USP_NO_ID, 0);
	*usp_vector_add(&exporter->stack) = location;
}

static void export_rows(struct exporter *exporter)
{
	const struct usp_tally *tally = exporter->tally;
	uint32_t label_set = USP_NO_ID;
	for (uint32_t row = 0; row < tally->sums.count; row++) {
		const struct usp_row_head *head = usp_intern_bytes(&tally->rows, row);
		const uint32_t *sites = (const uint32_t *)(head + 1);
		size_t depth =
			(usp_intern_size(&tally->rows, row) - sizeof(*head)) / sizeof(*sites);
		exporter->stack.count = 0;
		for (size_t i = 0; i < depth; i++)
			*usp_vector_add(&exporter->stack) = exporter->location_ids[sites[i]];
		if (head->truncated)
			add_marker(exporter, USP_TRUNCATED);
		if (head->unverified)
			add_marker(exporter, USP_UNVERIFIED);
		if (head->label_set != label_set) {
			label_set = head->label_set;
			exporter->labels.count = 0;
			usp_tally_each_label(tally, label_set, add_label, exporter);
		}
		const int64_t values[] = { (int64_t)tally->sums.items[row].count,
					   (int64_t)tally->sums.items[row].weight };
		const struct usp_profile_sample sample = { exporter->stack.items,
							   exporter->stack.count,
							   exporter->labels.items,
							   exporter->labels.count, values };
		exporter->sample_ids[row] = usp_profile_add_sample(exporter->profile, &sample);
	}
}

static void export_moment(void *context, const struct usp_moment *moment)
{
	const struct exporter *exporter = context;
	struct usp_moment renamed = *moment;
	renamed.sample = exporter->sample_ids[moment->sample];
	usp_timeline_add(exporter->profile->timeline, &renamed);
}

static void export_header(struct exporter *exporter)
{
	const struct usp_tally *tally = exporter->tally;
	const struct usp_profile_settings *settings = tally->settings;
	struct usp_profile *profile = exporter->profile;
	usp_profile_add_value_type(profile, "samples", "count");
	usp_profile_add_value_type(profile, settings->value_name, settings->value_unit);
	profile->period_type = profile->value_types.items[1];
	profile->period = (int64_t)settings->period;

	profile->duration_ns = (int64_t)(tally->end_ns - tally->start_ns);
}

static void export_counts(struct exporter *exporter)
{
	const struct usp_tally *tally = exporter->tally;
	struct usp_profile *profile = exporter->profile;
	const bool is_timed = usp_profile_is_timed(profile) && tally->settings->period;
	profile->counts = usp_totals_counts(&tally->totals, is_timed, tally->settings->wall);
	// The totals' times include those of the samples that --keep and --drop left out.
	const struct usp_counts kept = usp_counts_of_stacks(profile, NULL);
	profile->counts.kernel = kept.kernel;
	profile->counts.sampled_ns = kept.sampled_ns;
	profile->counts.kernel_ns = kept.kernel_ns;
	profile->counts.unsampled_ns = kept.unsampled_ns;
}

struct usp_error *usp_tally_export(const struct usp_tally *tally, struct usp_symbolizer *symbolizer,
				   enum usp_detail detail, struct usp_profile **ret)
{
	struct exporter exporter = {
		.tally = tally,
		.symbolizer = symbolizer,
		.detail = detail,
		.profile = usp_profile_create(),
		.mapping_ids = usp_zalloc(tally->mappings.count, sizeof(uint32_t)),
		.location_ids = usp_zalloc(usp_intern_count(&tally->sites), sizeof(uint32_t)),
		.sample_ids = usp_zalloc(tally->sums.count, sizeof(uint32_t)),
	};
	usp_vector_each (names, &tally->jit_names)
		usp_perf_map_refresh((*names)->map);
	export_header(&exporter);
	export_mappings(&exporter);
	export_sites(&exporter);
	// Before the rows are copied, which is when memory is at its peak.
	if (tally->is_last)
		usp_symbolizer_trim(symbolizer);
	export_rows(&exporter);
	export_counts(&exporter);
	struct usp_error *error = NULL;
	if (tally->timeline && !(error = usp_timeline_create(&exporter.profile->timeline)))
		error = usp_timeline_each(tally->timeline, export_moment, &exporter);

	free(exporter.mapping_ids);
	free(exporter.location_ids);
	free(exporter.sample_ids);
	free(exporter.offset_name);
	usp_buffer_deinit(&exporter.jit_name);
	free(exporter.lines.items);
	free(exporter.labels.items);
	free(exporter.stack.items);
	if (error)
		usp_profile_destroy(exporter.profile);
	else
		*ret = exporter.profile;
	return error;
}
