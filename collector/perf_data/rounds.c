#include "rounds.h"

// Two rounds of 128 CPUs with perf's usual rings. Past it the older half goes, in the best order
// known, so that a recording without rounds takes no more memory than this.
#define MAX_HELD_SIZE ((size_t)128 << 20)

static int compare_entries(const void *left, const void *right)
{
	const struct usp_round_entry *a = left, *b = right;
	if (a->time_ns != b->time_ns)
		return USP_COMPARE(a->time_ns, b->time_ns);
	return USP_COMPARE(a->sequence, b->sequence);
}

static void deliver_oldest(struct usp_rounds *rounds, uint64_t until_ns, size_t size_to_keep)
{
	struct usp_round_entry *entries = rounds->entries.items;
	size_t count = rounds->entries.count, done = 0;
	if (!count)
		return;
	qsort(entries, count, sizeof(*entries), compare_entries);
	for (;
	     done < count && entries[done].time_ns <= until_ns && rounds->held_size > size_to_keep;
	     done++) {
		rounds->held_size -= entries[done].size + sizeof(*entries);
		rounds->deliver(rounds->context, &entries[done]);
	}
	rounds->entries.count -= done;
	memmove(entries, entries + done, rounds->entries.count * sizeof(*entries));
}

void usp_rounds_add(struct usp_rounds *rounds, struct usp_round_entry entry)
{
	entry.sequence = rounds->next_sequence++;
	*usp_vector_add(&rounds->entries) = entry;
	rounds->newest_ns = USP_MAX(rounds->newest_ns, entry.time_ns);
	rounds->held_size += entry.size + sizeof(entry);
	if (rounds->held_size > MAX_HELD_SIZE)
		deliver_oldest(rounds, UINT64_MAX, MAX_HELD_SIZE / 2);
}

void usp_rounds_end_round(struct usp_rounds *rounds)
{
	deliver_oldest(rounds, rounds->safe_ns, 0);
	rounds->safe_ns = rounds->newest_ns;
}

void usp_rounds_finish(struct usp_rounds *rounds)
{
	deliver_oldest(rounds, UINT64_MAX, 0);
	free(rounds->entries.items);
	memset(&rounds->entries, 0, sizeof(rounds->entries));
}
