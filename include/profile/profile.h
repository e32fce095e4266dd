// An aggregated profile, shaped like pprof's. It belongs to one thread; several may read it.
// Everything in it is interned: adding an equal thing again gives the same id.
#pragma once

#include "base/error.h"
#include "base/intern.h"
#include "base/language.h"
#include "profile/counts.h"
#include "profile/speed.h"

#define USP_NO_ID UINT32_MAX
// Markers. The first two are roots, and the other two are leaves.
#define USP_TRUNCATED "[truncated]"
#define USP_UNVERIFIED "[unverified]"
#define USP_UNSAMPLED "[unsampled]"
#define USP_KERNEL "[kernel]"
// These two count as native functions.
#define USP_NATIVE_CODE "[native code]"
#define USP_UNKNOWN "[unknown]"

// Fields that name something are string ids. String 0 is "".
struct usp_function {
	uint32_t name; // "deflate", "Cart.total", "libz.so.1+0x5a40"; a kernel's has no "_[k]".
	uint32_t system_name, file;
	uint32_t first_line;
	uint16_t language; // enum usp_language
	uint16_t in_system_library; // Set only in a diff's copies, which have no mappings to tell.
};

struct usp_profile_mapping {
	uint32_t file, build_id; // The build id is in lower-case hex.
	uint64_t start, limit, file_off;
};

struct usp_line {
	uint32_t function, line;
};

struct usp_location {
	uint64_t address;
	uint32_t mapping; // Or USP_NO_ID.
	uint32_t line_count; // At least 1.
	const struct usp_line *lines; // An inlined call comes before its caller.
};

// Values are text; the formats know that `pid` and `tid` are numbers.
struct usp_label {
	uint32_t key, value;
};

struct usp_profile_sample {
	// Locations, leaf first. Root markers are the last. The process is the label `comm`.
	const uint32_t *locations;
	size_t depth;
	const struct usp_label *labels;
	size_t label_count;
	const int64_t *values; // One for each of the profile's value types.
};

struct usp_value_type {
	uint32_t name, unit;
};

struct usp_sample_key {
	uint32_t stack, label_set;
};

struct usp_timeline;

struct usp_profile {
	USP_VECTOR(struct usp_value_type) value_types; // Set before the first sample is added.
	uint32_t default_type; // The name of the value type to show, or 0 for the last.
	struct usp_value_type period_type;
	int64_t period;
	// Merged from several rates, so counts of samples do not compare. `period` is the shortest.
	bool mixed_rates;
	int64_t start_unix_ns, duration_ns;
	struct usp_counts counts;
	struct usp_speed speed;
	USP_VECTOR(uint32_t) comments;
	// The samples in time order, or NULL. The profile owns it.
	struct usp_timeline *timeline;

	// Use the functions below.
	struct usp_intern strings, functions, mappings, locations, stacks, label_sets;
	// A merge may hold many millions of samples, so their table is leaner than the others.
	USP_VECTOR(struct usp_sample_key) samples;
	uint32_t *sample_slots; // An id plus one, or 0.
	size_t sample_slot_count;
	USP_VECTOR(int64_t) values;
};

struct usp_profile *usp_profile_create(void);
void usp_profile_destroy(struct usp_profile *profile);

static inline void usp_profile_destroyp(struct usp_profile **profile)
{
	usp_profile_destroy(*profile);
}

// About how many bytes it takes.
size_t usp_profile_memory(const struct usp_profile *profile);

// NULL counts as "".
uint32_t usp_profile_add_string(struct usp_profile *profile, const char *text);
void usp_profile_add_value_type(struct usp_profile *profile, const char *name, const char *unit);
uint32_t usp_profile_add_function(struct usp_profile *profile, const struct usp_function *function);
uint32_t usp_profile_add_mapping(struct usp_profile *profile,
				 const struct usp_profile_mapping *mapping);
uint32_t usp_profile_add_location(struct usp_profile *profile, const struct usp_location *location);
// Adds the values to those of the sample with the same stack and labels, in any order of labels.
uint32_t usp_profile_add_sample(struct usp_profile *profile,
				const struct usp_profile_sample *sample);

const char *usp_profile_string(const struct usp_profile *profile, uint32_t id);
const struct usp_function *usp_profile_function(const struct usp_profile *profile, uint32_t id);
const struct usp_profile_mapping *usp_profile_mapping(const struct usp_profile *profile,
						      uint32_t id);
struct usp_location usp_profile_location(const struct usp_profile *profile, uint32_t id);
// Its values last until the next sample is added.
struct usp_profile_sample usp_profile_sample(const struct usp_profile *profile, uint32_t id);
uint32_t usp_profile_sample_count(const struct usp_profile *profile);
// NULL if the sample has no such label.
const char *usp_profile_label(const struct usp_profile *profile,
			      const struct usp_profile_sample *sample, const char *key);

// Columns are indexes into a sample's values.
bool usp_profile_find_column(const struct usp_profile *profile, const char *name, size_t *ret);
// The column that shares are worked out from: CPU or wall time, where the profile has it.
size_t usp_profile_weight_column(const struct usp_profile *profile);
// The column "samples", or else the weight.
size_t usp_profile_count_column(const struct usp_profile *profile);
// Keeps only these columns, in this order.
void usp_profile_keep_columns(struct usp_profile *profile, const size_t *columns, size_t count);
// Whether the weight is in nanoseconds.
bool usp_profile_is_timed(const struct usp_profile *profile);
// NULL for a sample without frames.
const struct usp_function *usp_profile_leaf(const struct usp_profile *profile,
					    const struct usp_profile_sample *sample);
bool usp_function_is_marker(const struct usp_profile *profile, const struct usp_function *function,
			    const char *marker);
// `marker` is USP_TRUNCATED or USP_UNVERIFIED.
bool usp_profile_has_marker(const struct usp_profile *profile,
			    const struct usp_profile_sample *sample, const char *marker);
// The weight of one sample by the period, or 0 if that is in another unit.
int64_t usp_profile_sample_weight(const struct usp_profile *profile);

// "native", "kernel", "jit", "python", "ruby", "lua", "beam" and "marker", then NULL.
extern const char *const usp_language_names[USP_LANGUAGE_COUNT + 1];
bool usp_language_is_interpreted(enum usp_language language);

// Appends a frame as folded output shows it, unescaped: "Cart.total (shop.py:12)", "deflate",
// "do_syscall_64_[k]". With a line of 0: "Cart.total (shop.py)".
void usp_profile_frame_text(const struct usp_profile *profile, struct usp_line line,
			    struct usp_buffer *text);
