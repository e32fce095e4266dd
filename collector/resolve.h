// A worker's job: from a sample to its final stack, with native and interpreted frames merged.
#pragma once

#include "collector/settings.h"
#include "sample.h"

enum usp_place_kind {
	USP_PLACE_NATIVE,
	USP_PLACE_GENERATED, // Code that no file holds.
	USP_PLACE_UNMAPPED,
	USP_PLACE_KERNEL,
	USP_PLACE_INTERPRETED,
	USP_PLACE_IN_KERNEL, // Somewhere: its frames may not be seen.
	USP_PLACE_UNSAMPLED,
};

// Points into the sample's plan.
struct usp_place {
	enum usp_place_kind kind;
	uint32_t line;
	uint64_t target_addr;
	union {
		const struct usp_mapping *mapping;
		const struct usp_code *code;
	};
};

struct usp_places {
	struct usp_place *items;
	size_t count, capacity;
};

struct usp_resolved {
	size_t first_place, depth; // Leaf first.
	enum usp_stop stop; // Anything but USP_STOP_ROOT is truncated.
	enum usp_doubt doubt; // Anything but USP_DOUBT_NONE is unverified.
	const char *interpreter, *thread_name, *label_key, *label_value; // Or NULL.
};

// One thread's caches and scratch space.
struct usp_resolver;

// An `offline` sample never had a hold, and is not blamed for it.
struct usp_resolver *usp_resolver_create(const struct usp_stack_settings *settings, bool offline);
void usp_resolver_destroy(struct usp_resolver *resolver);
// Appends the sample's frames to `places`. The result lasts as long as the sample.
struct usp_resolved usp_resolve(struct usp_resolver *resolver, const struct usp_sample *sample,
				struct usp_places *places);
