#include "sideband.h"

#include "base/clock.h"

#include <limits.h>

// With less room than an mmap record can take, one may have been dropped.
enum { RECORD_ROOM = PATH_MAX / 4 };

void usp_sideband_deinit(struct usp_sideband *sideband)
{
	usp_buffer_deinit(&sideband->bytes);
	free(sideband->entries.items);
}

static struct usp_cursor copy_record(struct usp_sideband *sideband,
				     const struct usp_perf_events *events, struct usp_cursor bytes)
{
	const size_t size = usp_cursor_left(&bytes);
	struct perf_event_header *header = usp_buffer_extend(&sideband->bytes, size);
	usp_cursor_copy(&bytes, header, size);
	// Another tool's flag: see build_ids.h.
	if (header->type == PERF_RECORD_MMAP2 && !events->sideband_attr.build_id)
		header->misc &= ~USP_MISC_MMAP_BUILD_ID;
	return usp_cursor_of(header, size);
}

// Copies records out, so that the ring is free again before any file is opened. Returns the time
// after which records may be missing, or UINT64_MAX.
static uint64_t copy_records(struct usp_sideband *sideband, const struct usp_perf_events *events,
			     struct usp_ring *ring, uint64_t now_ns)
{
	uint64_t last_ns = sideband->drained_until_ns, gap_ns = UINT64_MAX, position = ring->next;
	struct usp_cursor bytes;
	struct usp_record record;
	usp_ring_refresh(ring);
	if (position == ring->head)
		return gap_ns;
	for (; usp_ring_read(ring, &position, &bytes); ring->next = position) {
		const size_t offset = sideband->bytes.size;
		bytes = copy_record(sideband, events, bytes);
		if (!usp_perf_events_parse(events, &events->sideband_attr, bytes, &record))
			continue;
		if (record.time_ns > now_ns)
			break;
		if (record.type == PERF_RECORD_LOST) {
			gap_ns = USP_MIN(gap_ns, last_ns);
			sideband->lost += record.lost;
		}
		last_ns = record.time_ns;
		*usp_vector_add(&sideband->entries) =
			(struct usp_sideband_entry){ record.time_ns, offset,
						     usp_cursor_left(&bytes) };
	}
	// The kernel would say so only with the next record, which may be long in coming.
	return usp_ring_release(ring) < RECORD_ROOM ? USP_MIN(gap_ns, last_ns) : gap_ns;
}

static int compare_entries(const void *a, const void *b)
{
	const struct usp_sideband_entry *left = a, *right = b;
	return left->time_ns != right->time_ns ? USP_COMPARE(left->time_ns, right->time_ns)
					       : USP_COMPARE(left->offset, right->offset);
}

static void recover(struct usp_tracker *tracker, uint64_t gap_ns, struct usp_happenings *exits)
{
	USP_CLEANUP(usp_ids_deinit) struct usp_ids ended = { 0 };
	usp_notice("the kernel dropped records of mappings and forks, so the maps were read "
		   "again; samples from the gap may be [truncated]");
	usp_tracker_recover(tracker, gap_ns, &ended);
	// Their exits may be among the dropped records, and all that is kept for them would stay.
	usp_vector_each (tid, &ended)
		*usp_vector_add(exits) = (struct usp_happening){ .time_ns = usp_now_ns(),
								 .tid = *tid,
								 .kind = USP_HAPPENED_EXIT };
}

void usp_sideband_drain(struct usp_sideband *sideband, struct usp_perf_events *events,
			struct usp_tracker *tracker, uint64_t now_ns, struct usp_happenings *exits)
{
	uint64_t gap_ns = UINT64_MAX;
	sideband->bytes.size = sideband->entries.count = 0;
	for (size_t i = 0; i < events->cpu_count; i++) {
		uint64_t ring_gap_ns =
			copy_records(sideband, events, &events->cpus[i].sideband.ring, now_ns);
		gap_ns = USP_MIN(gap_ns, ring_gap_ns);
	}
	if (sideband->entries.count > 1)
		qsort(sideband->entries.items, sideband->entries.count,
		      sizeof(*sideband->entries.items), compare_entries);
	usp_vector_each (entry, &sideband->entries) {
		struct usp_record record;
		usp_perf_events_parse(
			events, &events->sideband_attr,
			usp_cursor_of(sideband->bytes.data + entry->offset, entry->size), &record);
		// A task outside our pid namespace has no id.
		if (record.pid <= 0)
			continue;
		usp_tracker_apply(tracker, &record);
		if (record.type == PERF_RECORD_EXIT)
			*usp_vector_add(exits) =
				(struct usp_happening){ .time_ns = record.time_ns,
							.pid = record.pid,
							.tid = record.tid,
							.kind = USP_HAPPENED_EXIT };
	}
	usp_tracker_settle(tracker);
	if (gap_ns != UINT64_MAX)
		recover(tracker, gap_ns, exits);
	sideband->drained_until_ns = now_ns;
}
