// What became of a profile's samples and of its time, and why. The counts are stored beside the
// stacks, so they outlast hidden frames and dropped labels.
#pragma once

#include "base/buffer.h"

enum { USP_MAX_CAUSES = 32, USP_REASON_SIZE = 96 };

enum usp_cause_kind {
	USP_CAUSE_TRUNCATED,
	USP_CAUSE_UNVERIFIED,
	USP_CAUSE_UNSAMPLED,
	USP_CAUSE_LOST,
	USP_CAUSE_KIND_COUNT,
};

extern const char *const usp_cause_kind_names[USP_CAUSE_KIND_COUNT];

// The reason is kept in words, so a file can hold one that this release has never heard of.
struct usp_cause {
	enum usp_cause_kind kind;
	uint64_t amount; // Nanoseconds if unsampled, or else samples.
	char reason[USP_REASON_SIZE];
};

struct usp_counts {
	// `samples` includes the periods of [unsampled] time. Lost ones are in no stack.
	uint64_t samples, lost;
	uint64_t truncated, unverified, kernel, unsampled; // Of `samples`.
	uint64_t running, running_unverified; // 0 unless waits were sampled too.
	// At a lowered rate one tick gives several samples. This is the sum, over all samples, of
	// the others that came from the same tick.
	uint64_t repeats;
	// Time on a CPU. `sampled_ns` includes `kernel_ns`.
	uint64_t sampled_ns, kernel_ns, unsampled_ns;
	uint64_t cpu_ns; // By the kernel's clocks, or 0 if that is not known.
	// They may explain less than all of their kind.
	struct usp_cause causes[USP_MAX_CAUSES];
	size_t cause_count;
};

struct usp_profile;

// Counts what the stacks show, which leaves out `lost`, `cpu_ns` and the causes. `chosen` has a
// flag for each sample, or is NULL for all.
struct usp_counts usp_counts_of_stacks(const struct usp_profile *profile, const bool *chosen);
// Makes them the counts of a part of the profile. A cause stays only if its amount there is
// certain.
void usp_counts_narrow(struct usp_counts *counts, const struct usp_counts *part);
void usp_counts_add(struct usp_counts *counts, const struct usp_counts *more);
void usp_counts_add_cause(struct usp_counts *counts, enum usp_cause_kind kind, uint64_t amount,
			  const char *reason);
// What the causes of this kind leave unexplained.
uint64_t usp_counts_unexplained(const struct usp_counts *counts, enum usp_cause_kind kind);

// The samples that a tick took. Only they can be whole or verified.
static inline uint64_t usp_counts_taken(const struct usp_counts *counts)
{
	return counts->samples - USP_MIN(counts->samples, counts->unsampled);
}
