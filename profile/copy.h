// Copying samples from one profile to another, whose ids differ. Only what they use is copied.
#pragma once

#include "profile/profile.h"

struct usp_copy {
	struct usp_profile *to;
	const struct usp_profile *from;
	// Each hook may be NULL, and is called once for each location or function, which it may
	// change. A location still has its mapping in `from`; all other ids are those of `to`.
	void (*edit_location)(struct usp_copy *copy, struct usp_location *location);
	// Returns false to leave the function's frames out.
	bool (*edit_function)(struct usp_copy *copy, struct usp_function *function);
	// By id in `from`, the id in `to`.
	uint32_t *mappings;

	uint32_t *strings, *functions, *locations;
	USP_VECTOR(struct usp_line) lines; // Those of the location being edited.
	USP_VECTOR(uint32_t) stack;
	USP_VECTOR(struct usp_label) labels;
};

// Set the first four fields before. It copies no mapping: `mappings` is all USP_NO_ID.
void usp_copy_init(struct usp_copy *copy);
void usp_copy_deinit(struct usp_copy *copy);

uint32_t usp_copy_string(struct usp_copy *copy, uint32_t id);
struct usp_value_type usp_copy_type(struct usp_copy *copy, struct usp_value_type type);
struct usp_profile_mapping usp_copy_mapping(struct usp_copy *copy, uint32_t id);
// Value types, period, times, counts, speed, comments and mappings, into a profile that has none.
void usp_copy_header(struct usp_copy *copy);
// Fills `stack`.
void usp_copy_stack(struct usp_copy *copy, const struct usp_profile_sample *sample);
// Appends to `labels`.
void usp_copy_label(struct usp_copy *copy, struct usp_label label);
// Adds a sample with the stack and the labels that the vectors now hold.
uint32_t usp_copy_add(struct usp_copy *copy, const int64_t *values);
