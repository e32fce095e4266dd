#include "prefetch.h"

#include "base/hash.h"

enum {
	BLOCK_SIZE = USP_LUAJIT_BLOCK_SIZE,
	PIECES_MAX = 64,
	// Copying this much costs less than one more piece does. It cannot hide an unmapped page.
	GAP_MAX = 2048,
	WANTED_MAX = 256,
};

// Adds the block if it is new. NULL if there is no room for it.
static struct usp_luajit_block *block_at(struct usp_luajit_prefetch *prefetch, uint64_t block_addr)
{
	for (size_t at = usp_hash_u64(block_addr);; at++) {
		uint16_t *entry = &prefetch->table[at % USP_COUNT(prefetch->table)];
		if (!*entry) {
			if (prefetch->count == USP_LUAJIT_BLOCKS)
				return NULL;
			prefetch->blocks[prefetch->count] =
				(struct usp_luajit_block){ .addr = block_addr };
			*entry = ++prefetch->count;
		}
		if (prefetch->blocks[*entry - 1].addr == block_addr)
			return &prefetch->blocks[*entry - 1];
	}
}

static struct usp_luajit_block *need_block(struct usp_luajit_prefetch *prefetch,
					   uint64_t block_addr)
{
	struct usp_luajit_block *block = block_at(prefetch, block_addr);
	if (block && !block->needed && prefetch->need_count < USP_LUAJIT_NEEDS_MAX) {
		block->needed = true;
		prefetch->needs.addrs[prefetch->need_count++] = block_addr;
	}
	return block;
}

static size_t prefetch_read(struct usp_memory *memory, uint64_t addr, void *buffer, size_t size)
{
	struct usp_luajit_prefetch *prefetch =
		USP_CONTAINER_OF(memory, struct usp_luajit_prefetch, memory);
	size_t done = 0;
	while (done < size) {
		size_t offset = (addr + done) % BLOCK_SIZE;
		const struct usp_luajit_block *block = need_block(prefetch, addr + done - offset);
		if (block && block >= prefetch->blocks + prefetch->fetched_count) {
			usp_luajit_prefetch_want(prefetch, addr + done, size - done);
			block_at(prefetch, block->addr ^ BLOCK_SIZE); // It is in the same page.
			usp_luajit_prefetch_run(prefetch);
		}
		if (!block || !block->copy)
			return done + usp_memory_read_some(prefetch->source, addr + done,
							   (uint8_t *)buffer + done, size - done);
		size_t part = USP_MIN(size - done, BLOCK_SIZE - offset);
		memcpy((uint8_t *)buffer + done, block->copy + offset, part);
		done += part;
	}
	return done;
}

void usp_luajit_prefetch_init(struct usp_luajit_prefetch *prefetch, struct usp_memory *source,
			      const struct usp_luajit_needs *expected)
{
	memset(prefetch, 0, offsetof(struct usp_luajit_prefetch, blocks));
	prefetch->memory = (struct usp_memory){
		.read = prefetch_read,
		.slice_addr = source->slice_addr,
		.slice = source->slice,
		.slice_size = source->slice_size,
	};
	prefetch->source = source;
	prefetch->used_size = 0;
	for (size_t i = 0; expected && i < USP_LUAJIT_NEEDS_MAX && expected->addrs[i]; i++)
		block_at(prefetch, expected->addrs[i]);
}

void usp_luajit_prefetch_want(struct usp_luajit_prefetch *prefetch, uint64_t addr, size_t size)
{
	size_t offset = addr % BLOCK_SIZE;
	for (size_t done = 0; done < offset + size; done += BLOCK_SIZE) {
		if (prefetch->count - prefetch->fetched_count < WANTED_MAX)
			need_block(prefetch, addr - offset + done);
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
	size_t wanted = USP_MIN(prefetch->count - prefetch->fetched_count, WANTED_MAX), count = 0;
	for (size_t i = 0; i < wanted; i++)
		addrs[i] = prefetch->blocks[prefetch->fetched_count + i].addr;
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
	if (count && !usp_memory_read_pieces(prefetch->source, pieces, count)) {
		count = 0;
		prefetch->need_count = 0; // One of them is gone, so none is worth expecting.
		memset(&prefetch->needs, 0, sizeof(prefetch->needs));
	}
	for (size_t i = 0; i < count; i++) {
		for (size_t offset = 0; offset < pieces[i].size; offset += BLOCK_SIZE) {
			struct usp_luajit_block *block =
				block_at(prefetch, pieces[i].addr + offset);
			if (block)
				block->copy = (uint8_t *)pieces[i].buffer + offset;
		}
	}
	prefetch->fetched_count = prefetch->count;
}
