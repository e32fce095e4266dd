// Samples added up by stack and labels, with addresses not yet named. It belongs to one thread at
// a time.
#pragma once

#include "base/intern.h"
#include "base/map.h"
#include "collector/totals.h"
#include "profile/profile.h"
#include "resolve.h"

// An interned key. `owner` is an index into `mappings` or `jit_names`, or a function's id.
struct usp_site {
	uint64_t addr; // An ELF address, a target's or the kernel's; or a line.
	uint32_t owner;
	uint32_t kind; // enum usp_place_kind. Generated code that has a name is INTERPRETED.
};

enum usp_label_slot {
	USP_LABEL_COMM,
	USP_LABEL_THREAD,
	USP_LABEL_INTERPRETER,
	USP_LABEL_STATE,
	USP_LABEL_CGROUP,
	USP_LABEL_CONTAINER,
	USP_LABEL_RUNTIME, // Under the runtime's own key.
	USP_LABEL_SLOT_COUNT,
};

// An interned key, of string ids. An empty value is no label.
struct usp_label_set {
	pid_t pid, tid;
	uint32_t values[USP_LABEL_SLOT_COUNT], runtime_key;
};

// An interned key, followed by the ids of its sites, leaf first.
struct usp_row_head {
	uint32_t label_set;
	uint16_t truncated, unverified;
};

struct usp_row_sum {
	uint64_t count, weight;
};

struct usp_tally {
	const struct usp_profile_settings *settings;
	uint64_t start_ns, end_ns; // On the samples' clock.
	bool is_last; // No other will be exported after it.

	struct usp_totals totals;
	struct usp_intern strings, sites, label_sets, rows;
	struct usp_intern functions; // Of struct usp_function.
	USP_VECTOR(struct usp_row_sum) sums; // By row.
	USP_VECTOR(struct usp_mapping) mappings; // One for each module, with a reference.
	USP_VECTOR(struct usp_jit_names *) jit_names;
	struct usp_timeline *timeline; // Its moments name rows. Or NULL.

	// Only for adding.
	struct usp_map mapping_of_module, function_of_code, index_of_jit_names, site_of_place;
	struct usp_map name_of_thread; // The last that its runtime gave, as a string's id.
	USP_VECTOR(bool) wanted; // By label set.
	USP_VECTOR(uint32_t) key;
	struct usp_buffer jit_name;
};

struct usp_error *usp_tally_create(const struct usp_profile_settings *settings, uint64_t start_ns,
				   struct usp_tally **ret);
void usp_tally_destroy(struct usp_tally *tally);
// A quick copy to export while the original goes on growing. It has no timeline, and must be
// destroyed first.
struct usp_tally *usp_tally_snapshot(const struct usp_tally *tally);

void usp_tally_add(struct usp_tally *tally, const struct usp_sample *sample,
		   const struct usp_resolved *resolved, const struct usp_places *places);

// Calls `visit` for each label of a set, including the fixed ones.
void usp_tally_each_label(const struct usp_tally *tally, uint32_t label_set,
			  void (*visit)(void *context, const char *key, const char *value),
			  void *context);

// Names the addresses. The caller sets the profile's start.
struct usp_error *usp_tally_export(const struct usp_tally *tally, struct usp_symbolizer *symbolizer,
				   enum usp_detail detail, struct usp_profile **ret);
