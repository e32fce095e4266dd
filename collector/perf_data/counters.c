// The layout is that of struct read_format in include/uapi/linux/perf_event.h.
#include "counters.h"

#include "base/hash.h"

// Newer than some of the headers that this builds with.
#define FORMAT_LOST (1U << 4)

enum {
	WORD = sizeof(uint64_t),
	MAX_TOTALS = 1 << 22,
	FIELDS_BEFORE = PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID |
			PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR | PERF_SAMPLE_ID |
			PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU | PERF_SAMPLE_PERIOD,
	TIMES = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING,
};

void usp_perf_counters_deinit(struct usp_perf_counters *counters)
{
	usp_map_deinit(&counters->totals);
}

static bool skip_words(struct usp_cursor *cur, uint64_t present)
{
	return usp_cursor_skip(cur, (uint64_t)__builtin_popcountll(present) * WORD);
}

bool usp_perf_counters_start(struct usp_perf_counters *counters, const struct perf_event_attr *attr,
			     const struct usp_perf_record *sample, pid_t tid)
{
	struct usp_cursor cur = sample->body;
	uint64_t format = attr->read_format, count;
	counters->skipped_words = !!(format & FORMAT_LOST);
	// From Linux 6.12 such a group can be inherited, and each thread then has its own totals.
	counters->thread = attr->inherit ? tid : 0;
	return attr->sample_type & PERF_SAMPLE_READ && format & PERF_FORMAT_GROUP &&
	       format & PERF_FORMAT_ID && skip_words(&cur, attr->sample_type & FIELDS_BEFORE) &&
	       usp_cursor_u64(&cur, &count) && skip_words(&cur, format & TIMES) &&
	       usp_cursor_split(&cur, count * (2 + counters->skipped_words) * WORD,
				&counters->rest);
}

bool usp_perf_counters_next(struct usp_perf_counters *counters, uint64_t *event_id_ret,
			    uint64_t *count_ret)
{
	uint64_t total;
	while (usp_cursor_u64(&counters->rest, &total) &&
	       usp_cursor_u64(&counters->rest, event_id_ret) &&
	       usp_cursor_skip(&counters->rest, counters->skipped_words * WORD)) {
		uint64_t key = usp_hash_mix(usp_hash_u64(*event_id_ret), counters->thread);
		struct usp_map_entry *known = counters->totals.count < MAX_TOTALS
						      ? usp_map_put(&counters->totals, key)
						      : usp_map_find(&counters->totals, key);
		if (!known || total == known->number)
			continue;
		// A total that has fallen is that of a new thread with an old id.
		*count_ret = total > known->number ? total - known->number : total;
		known->number = total;
		return true;
	}
	return false;
}
