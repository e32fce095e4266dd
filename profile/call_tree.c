#include "call_tree.h"

#include <inttypes.h>

// A node takes ten times the memory of a frame in a stack, and a browser cannot load many more.
enum { MAX_NODES = 1 << 24 };

// The sites of one profile's locations, outermost first, made when a location is first met.
struct site_cache {
	size_t *starts; // By location: an index into `sites` plus one, or 0.
	USP_VECTOR(uint32_t) sites;
	struct usp_buffer key;
};

void usp_call_tree_deinit(struct usp_call_tree *tree)
{
	free(tree->frames.items);
	free(tree->leaves.items);
	usp_intern_deinit(&tree->frame_keys);
	usp_intern_deinit(&tree->sites);
	usp_intern_deinit(&tree->nodes);
}

// What tells two functions of one name apart.
static const char *frame_scope(const struct usp_call_frame *frame)
{
	return usp_language_is_interpreted(frame->language) ? frame->file : frame->module;
}

static uint32_t add_site(struct usp_call_tree *tree, const struct usp_call_frame *frame,
			 uint32_t line, struct usp_buffer *key)
{
	key->size = 0;
	usp_buffer_printf(key, "%" PRIu32 " %s%c%s", frame->language, frame->name, 0,
			  frame_scope(frame));
	struct usp_call_site site = { usp_intern_add(&tree->frame_keys, key->data, key->size),
				      tree->by_line ? line : 0 };
	if (site.frame == tree->frames.count)
		*usp_vector_add(&tree->frames) = *frame;
	struct usp_call_frame *known = &tree->frames.items[site.frame];
	if (strcmp(usp_basename(known->file), usp_basename(frame->file)) != 0)
		known->file = "";
	if (strcmp(known->module, frame->module) != 0)
		known->module = "";
	return usp_intern_add(&tree->sites, &site, sizeof(site));
}

static void cache_location(struct usp_call_tree *tree, const struct usp_profile *profile,
			   const struct usp_location *location, struct site_cache *cache)
{
	uint32_t module = location->mapping == USP_NO_ID
				  ? 0
				  : usp_profile_mapping(profile, location->mapping)->file;
	for (size_t i = location->line_count; i--;) {
		const struct usp_function *function =
			usp_profile_function(profile, location->lines[i].function);
		struct usp_call_frame frame = {
			.name = usp_profile_string(profile, function->name),
			.file = usp_profile_string(profile, function->file),
			.module = usp_basename(usp_profile_string(profile, module)),
			.first_line = function->first_line,
			.language = function->language,
			.claim = usp_kernel_claim_of(profile, location, location->lines[i]),
		};
		uint32_t site = add_site(tree, &frame, location->lines[i].line, &cache->key);
		*usp_vector_add(&cache->sites) = site;
	}
	*usp_vector_add(&cache->sites) = USP_NO_ID;
}

static uint32_t add_node(struct usp_call_tree *tree, uint32_t parent, uint32_t site)
{
	struct usp_call_node node = { parent, site };
	return usp_intern_add(&tree->nodes, &node, sizeof(node));
}

static uint32_t add_stack(struct usp_call_tree *tree, const struct usp_profile *profile,
			  const struct usp_profile_sample *sample, struct site_cache *cache)
{
	uint32_t node = USP_NO_ID;
	const char *process = tree->by_process ? usp_profile_label(profile, sample, "comm") : NULL;
	if (process) {
		struct usp_call_frame frame = { process,       "", "", 0, USP_LANGUAGE_PROCESS,
						USP_CLAIM_NONE };
		node = add_node(tree, node, add_site(tree, &frame, 0, &cache->key));
	}
	for (size_t i = sample->depth; i--;) {
		size_t *start = &cache->starts[sample->locations[i]];
		if (!*start) {
			struct usp_location location =
				usp_profile_location(profile, sample->locations[i]);
			*start = cache->sites.count + 1;
			cache_location(tree, profile, &location, cache);
		}
		for (size_t at = *start - 1; cache->sites.items[at] != USP_NO_ID; at++)
			node = add_node(tree, node, cache->sites.items[at]);
	}
	return node;
}

struct usp_error *usp_call_tree_add(struct usp_call_tree *tree, const struct usp_profile *profile)
{
	struct site_cache cache = {
		.starts = usp_zalloc(usp_intern_count(&profile->locations), sizeof(size_t)),
	};
	usp_vector_reserve(&cache.sites, 1);
	struct usp_error *error = NULL;
	for (uint32_t id = 0; id < usp_profile_sample_count(profile) && !error; id++) {
		struct usp_profile_sample sample = usp_profile_sample(profile, id);
		uint32_t leaf = add_stack(tree, profile, &sample, &cache);
		*usp_vector_add(&tree->leaves) = leaf;
		if (usp_intern_count(&tree->nodes) > MAX_NODES)
			error = usp_error_format(
				"its call tree has more than the limit of 16,777,216 "
				"nodes; draw a part, with --focus or --label");
	}
	free(cache.starts);
	free(cache.sites.items);
	usp_buffer_deinit(&cache.key);
	return error;
}

void usp_call_site_text(const struct usp_call_tree *tree, uint32_t site, struct usp_buffer *text)
{
	const struct usp_call_frame *frame = usp_call_site_frame(tree, site);
	uint32_t line = usp_call_tree_site(tree, site).line;
	usp_buffer_printf(text, "%s%s", frame->name,
			  frame->language == USP_LANGUAGE_KERNEL ? "_[k]" : "");
	if (!usp_language_is_interpreted(frame->language) || !*frame->file)
		return;
	usp_buffer_printf(text, " (%s", usp_basename(frame->file));
	usp_buffer_printf(text, line ? ":%" PRIu32 ")" : ")", line);
}
