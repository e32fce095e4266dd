// A pprof file as it stands. Its records come in any order, so their ids are resolved afterwards.
#pragma once

#include "base/map.h"
#include "pprof.h"
#include "source.h"

#define USP_PPROF_MAX_TYPES 64

// A record's numbers, indexed by field.
struct usp_pprof_fields {
	uint64_t at[MAPPING_BUILD_ID + 1];
};

struct usp_pprof_table {
	struct usp_map places; // From a record's id to its index.
	USP_VECTOR(struct usp_pprof_fields) records;
};

// Where a location's record keeps its part of `lines`.
enum {
	LOCATION_FIRST_LINE = LOCATION_LINE,
	LOCATION_LINE_COUNT,
};

struct usp_pprof_line {
	uint64_t function, number;
};

struct usp_pprof {
	struct usp_profile *profile; // The strings go straight into it.
	USP_VECTOR(uint32_t) strings; // Their ids, by index in the file.
	uint64_t numbers[PROFILE_DEFAULT_TYPE + 1]; // The profile's own, by field.
	USP_VECTOR(struct usp_pprof_fields) value_types;
	struct usp_pprof_fields period_type;
	struct usp_intern comments; // Each a uint64_t, an index of a string.
	struct usp_pprof_table mappings, locations, functions;
	USP_VECTOR(struct usp_pprof_line) lines;

	// Equal samples are added up as they come, so repeating one takes no memory. In `samples` a
	// location is an index into `location_ids`, and a label's key an id in `labels`.
	struct usp_profile *samples;
	USP_VECTOR(uint64_t) location_ids;
	struct usp_map location_indexes; // The reverse of that, plus one.
	struct usp_intern labels; // Each a struct usp_pprof_fields.
	int64_t totals[USP_PPROF_MAX_TYPES];
	USP_VECTOR(uint32_t) stack; // Scratch space for one sample, like the next two.
	USP_VECTOR(struct usp_label) sample_labels;
	USP_VECTOR(int64_t) values;
};

// Whatever the result, call usp_pprof_deinit.
struct usp_error *usp_pprof_parse(struct usp_pprof *file, struct usp_source *source,
				  struct usp_profile *profile);
void usp_pprof_deinit(struct usp_pprof *file);
// About how many bytes it takes, with its profile.
size_t usp_pprof_memory(const struct usp_pprof *file);
