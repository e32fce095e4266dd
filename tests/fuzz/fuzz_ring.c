// The input is an event's attributes, a position, and the contents of a ring.
#include "../../collector/perf/ring.h"
#include "../../collector/record.h"
#include "../../collector/sample.h"
#include "fuzz.h"

enum { RING_SIZE = 1024 };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct usp_cursor cur = usp_cursor_of(data, size), bytes;
	uint32_t sample_type;
	uint8_t read_format, start, flags;
	if (!usp_cursor_u32(&cur, &sample_type) || !usp_cursor_u8(&cur, &read_format) ||
	    !usp_cursor_u8(&cur, &start) || !usp_cursor_u8(&cur, &flags))
		return 0;
	const struct usp_arch *arch = flags & 1 ? &usp_arch_arm64 : &usp_arch_x86_64;
	const struct perf_event_attr attr = { .sample_type = sample_type,
					      .read_format = read_format,
					      .sample_regs_user = arch->perf_reg_mask,
					      .sample_id_all = flags >> 1 & 1 };
	USP_CLEANUP(usp_freep) uint8_t *contents = usp_zalloc(1, RING_SIZE);
	uint64_t position = start * sizeof(uint64_t), head = position;
	while (head < position + RING_SIZE && usp_cursor_u8(&cur, &contents[head % RING_SIZE]))
		head++;

	struct usp_ring ring = { .data = contents, .size = RING_SIZE, .head = head };
	while (usp_ring_read(&ring, &position, &bytes)) {
		struct usp_record record;
		struct usp_sample draft;
		if (!usp_record_parse(&attr, bytes, &record) || record.type != PERF_RECORD_SAMPLE)
			continue;
		usp_sample_from_record(&record, arch, attr.sample_regs_user, &draft);
		usp_sample_destroy(usp_sample_create(&draft));
	}
	usp_buffer_deinit(&ring.wrapped);
	return 0;
}
