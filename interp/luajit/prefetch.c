#include "prefetch.h"

#include "base/hash.h"

enum {
	BLOCK_SIZE = USP_LUAJIT_BLOCK_SIZE,
	PIECES_MAX = 64,
	// Copying this much costs less than one more piece does. It cannot hide an unmapped page.
	GAP_MAX = 2048,
	WANTED_MAX = USP_LUAJIT_BLOCKS / 2,
};

// The block's entry in the table, which is 0 if it is not there.
static uint16_t *entry_of(struct usp_luajit_prefetch *prefetch, uint64_t block_addr)
{
	for (size_t at = usp_hash_u64(block_addr);; at++) {
		uint16_t *entry = &prefetch->table[at % USP_COUNT(prefetch->table)];
		if (!*entry || prefetch->addrs[*entry - 1] == block_addr)
			return entry;
	}
}

static size_t prefetch_read(struct usp_memory *memory, uint64_t addr, void *buffer, size_t size)
{
	struct usp_luajit_prefetch *prefetch =
		USP_CONTAINER_OF(memory, struct usp_luajit_prefetch, memory);
	size_t done = 0;
	while (done < size) {
		size_t offset = (addr + done) % BLOCK_SIZE;
		size_t entry = *entry_of(prefetch, addr + done - offset);
		if (!entry || !prefetch->copies[entry - 1])
			return done + usp_memory_read_some(prefetch->source, addr + done,
							   (uint8_t *)buffer + done, size - done);
		size_t part = USP_MIN(size - done, BLOCK_SIZE - offset);
		memcpy((uint8_t *)buffer + done, prefetch->copies[entry - 1] + offset, part);
		done += part;
	}
	return done;
}

void usp_luajit_prefetch_init(struct usp_luajit_prefetch *prefetch, struct usp_memory *source)
{
	prefetch->memory = (struct usp_memory){ .read = prefetch_read };
	prefetch->source = source;
	prefetch->count = prefetch->fetched_count = prefetch->used_size = 0;
	memset(prefetch->table, 0, sizeof(prefetch->table));
}

// Returns the block's index, or USP_LUAJIT_BLOCKS if there is no room for it.
static size_t add_block(struct usp_luajit_prefetch *prefetch, uint64_t block_addr)
{
	uint16_t *entry = entry_of(prefetch, block_addr);
	if (!*entry && prefetch->count < USP_LUAJIT_BLOCKS) {
		prefetch->addrs[prefetch->count] = block_addr;
		prefetch->copies[prefetch->count] = NULL;
		*entry = ++prefetch->count;
	}
	return *entry ? *entry - 1u : USP_LUAJIT_BLOCKS;
}

void usp_luajit_prefetch_want(struct usp_luajit_prefetch *prefetch, uint64_t addr, size_t size)
{
	size_t offset = addr % BLOCK_SIZE;
	for (size_t done = 0; done < offset + size; done += BLOCK_SIZE) {
		if (prefetch->count - prefetch->fetched_count < WANTED_MAX)
			add_block(prefetch, addr - offset + done);
	}
}

static void sort_addrs(uint64_t *addrs, size_t count)
{
	for (size_t i = 1; i < count; i++) {
		uint64_t addr = addrs[i];
		size_t at = i;
		for (; at && addrs[at - 1] > addr; at--)
			addrs[at] = addrs[at - 1];
		addrs[at] = addr;
	}
}

// Joins the wanted blocks into runs, with room for each run in `bytes`.
static size_t plan_pieces(struct usp_luajit_prefetch *prefetch, struct usp_piece *pieces)
{
	uint64_t addrs[WANTED_MAX];
	size_t wanted = prefetch->count - prefetch->fetched_count, count = 0;
	memcpy(addrs, prefetch->addrs + prefetch->fetched_count, wanted * sizeof(*addrs));
	sort_addrs(addrs, wanted);
	for (size_t i = 0; i < wanted; i++) {
		bool joins = count && addrs[i] - addrs[i - 1] <= BLOCK_SIZE + GAP_MAX;
		size_t size = joins ? addrs[i] - addrs[i - 1] : BLOCK_SIZE;
		if (prefetch->used_size + size > sizeof(prefetch->bytes) ||
		    (!joins && count == PIECES_MAX))
			break;
		if (!joins)
			pieces[count++] =
				(struct usp_piece){ addrs[i], prefetch->bytes + prefetch->used_size,
						    0 };
		pieces[count - 1].size += size;
		prefetch->used_size += size;
	}
	return count;
}

void usp_luajit_prefetch_run(struct usp_luajit_prefetch *prefetch)
{
	struct usp_piece pieces[PIECES_MAX];
	size_t count = plan_pieces(prefetch, pieces);
	if (!count || !usp_memory_read_pieces(prefetch->source, pieces, count))
		count = 0;
	for (size_t i = 0; i < count; i++) {
		for (size_t offset = 0; offset < pieces[i].size; offset += BLOCK_SIZE) {
			size_t index = add_block(prefetch, pieces[i].addr + offset);
			if (index < USP_LUAJIT_BLOCKS)
				prefetch->copies[index] = (uint8_t *)pieces[i].buffer + offset;
		}
	}
	prefetch->fetched_count = prefetch->count;
}
