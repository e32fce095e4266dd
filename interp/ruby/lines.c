#include "lines.h"

#include "base/cursor.h"

enum {
	MAX_ENTRIES = 1 << 16,
	MAX_POSITIONS = 1 << 20,
	// succ_index_table (iseq.c) marks the positions at which an entry starts. The first few
	// have a 7-bit count of marks each, nine to a word. The others are bits, in blocks.
	COUNTED_POSITIONS = 54,
	COUNTS_PER_WORD = 9,
	COUNTS_SIZE = 48,
	BLOCK_POSITIONS = 512,
	BLOCK_HEADER_SIZE = 16,
	BLOCK_SIZE = 80,
};

struct run {
	uint32_t position, line;
};

static size_t index_size(uint32_t positions)
{
	if (positions <= COUNTED_POSITIONS)
		return (positions + COUNTS_PER_WORD - 1) / COUNTS_PER_WORD * 8;
	size_t blocks = (positions - COUNTED_POSITIONS + BLOCK_POSITIONS - 1) / BLOCK_POSITIONS;
	return COUNTS_SIZE + blocks * BLOCK_SIZE;
}

// The number of marks up to and including a position, given that of the one before.
static uint32_t rank_at(struct usp_cursor index, uint32_t position, uint32_t rank_before)
{
	uint64_t counts = 0;
	uint8_t bits = 0;
	if (position < COUNTED_POSITIONS) {
		usp_cursor_u64_at(index, position / COUNTS_PER_WORD * 8, &counts);
		return counts >> position % COUNTS_PER_WORD * 7 & 0x7f;
	}
	uint32_t block = (position - COUNTED_POSITIONS) / BLOCK_POSITIONS;
	uint32_t bit = (position - COUNTED_POSITIONS) % BLOCK_POSITIONS;
	usp_cursor_u8_at(index, COUNTS_SIZE + block * BLOCK_SIZE + BLOCK_HEADER_SIZE + bit / 8,
			 &bits);
	return rank_before + (bits >> bit % 8 & 1);
}

bool usp_ruby_copy_lines(const struct usp_ruby_reader *reader,
			 const struct usp_ruby_line_source *source, struct usp_buffer *table)
{
	if (!source->entry_count || source->entry_count > MAX_ENTRIES ||
	    source->position_count > MAX_POSITIONS)
		return true;
	bool indexed = source->entry_count > 1;
	size_t entry_size = reader->layout->line_entry_size;
	size_t entries_size = source->entry_count * entry_size;
	size_t marks_size = indexed ? index_size(source->position_count) : 0;
	USP_CLEANUP(usp_freep) uint8_t *bytes = usp_alloc(entries_size + marks_size);
	if (!usp_ruby_read(reader, source->entries_addr, bytes, entries_size) ||
	    !usp_ruby_read(reader, source->index_addr, bytes + entries_size, marks_size))
		return false;
	struct usp_cursor entries = usp_cursor_of(bytes, entries_size);
	struct usp_cursor index = usp_cursor_of(bytes + entries_size, marks_size);

	struct run run = { 0 };
	for (uint32_t position = 0, rank = 0; position < source->position_count; position++) {
		int32_t line = 0;
		rank = indexed ? rank_at(index, position, rank) : 1;
		if (rank && !usp_cursor_s32_at(entries, (rank - 1) * entry_size, &line))
			return false;
		if ((uint32_t)USP_MAX(line, 0) != run.line) {
			run = (struct run){ position, USP_MAX(line, 0) };
			usp_buffer_append(table, &run, sizeof(run));
		}
	}
	return true;
}

uint32_t usp_ruby_line_at(const struct usp_code *code, uint32_t position)
{
	const struct run *runs = code->extra;
	size_t low = 0, high = code->extra_size / sizeof(*runs);
	while (low < high) {
		size_t middle = low + (high - low) / 2;
		if (runs[middle].position <= position)
			low = middle + 1;
		else
			high = middle;
	}
	return low ? runs[low - 1].line : 0;
}
