#include "interp/gather.h"

enum {
	// Under a page, so that no gap can hold an unmapped one.
	GAP_MAX = 2048
};

static void sort_by_address(struct usp_gather *gather, struct usp_piece **sorted)
{
	static const size_t strides[] = { 23, 10, 4, 1 };
	for (size_t i = 0; i < gather->count; i++)
		sorted[i] = &gather->pieces[i];
	// Shell's sort: for so few, qsort's calls would cost as much as the reads saved.
	for (const size_t *stride = strides; stride < strides + USP_COUNT(strides); stride++) {
		for (size_t i = *stride; i < gather->count; i++) {
			struct usp_piece *piece = sorted[i];
			size_t j = i;
			for (; j >= *stride && sorted[j - *stride]->addr > piece->addr;
			     j -= *stride)
				sorted[j] = sorted[j - *stride];
			sorted[j] = piece;
		}
	}
}

bool usp_gather_read(struct usp_gather *gather, struct usp_memory *memory, struct usp_buffer *room)
{
	struct usp_piece *sorted[USP_GATHER_MAX], spans[USP_GATHER_MAX], *span = NULL;
	size_t offsets[USP_GATHER_MAX], span_count = 0, span_offset = 0;
	sort_by_address(gather, sorted);
	for (size_t i = 0; i < gather->count; i++) {
		const struct usp_piece *piece = sorted[i];
		if (!span || piece->addr - span->addr > span->size + GAP_MAX) {
			span_offset += span ? span->size : 0;
			span = &spans[span_count++];
			*span = (struct usp_piece){ .addr = piece->addr };
		}
		offsets[i] = span_offset + (piece->addr - span->addr);
		span->size = USP_MAX(span->size, piece->addr - span->addr + piece->size);
	}
	if (!span)
		return true;

	room->size = 0;
	uint8_t *next = usp_buffer_extend(room, span_offset + span->size);
	for (size_t i = 0; i < span_count; next += spans[i++].size)
		spans[i].buffer = next;
	for (size_t i = 0; i < gather->count; i++)
		sorted[i]->buffer = room->data + offsets[i];
	return usp_memory_read_pieces(memory, spans, span_count);
}
