// Snapshots of mappings, against a table with an entry for each address.
#include "check.h"
#include "target/space.h"

#include <malloc.h>

enum { SIZE = 64, ROUNDS = 3000, MODULES = 3 };

struct meaning {
	bool is_mapped;
	const struct usp_module *module;
	uint64_t bias;
};

static void check_space(const struct usp_space *space, const struct meaning *wanted)
{
	for (uint64_t addr = 0; addr < SIZE; addr++) {
		const struct usp_mapping *found = usp_space_find(space, addr);
		CHECK_EQ(found != NULL, wanted[addr].is_mapped);
		CHECK(!found || found->module == wanted[addr].module);
		if (found && found->module) {
			CHECK_EQ(found->bias, wanted[addr].bias);
			CHECK_EQ(found->start - found->file_off, found->bias);
		}
	}
	const struct usp_mapping *last = NULL;
	size_t count = 0;
	usp_space_each (mapping, space) {
		CHECK(last || space->start == mapping->start);
		CHECK(!last || last->end < mapping->start ||
		      (last->end == mapping->start && (last->module || mapping->module)));
		last = mapping;
		count++;
	}
	CHECK_EQ(space->count, count);
	CHECK_EQ(space->end, last ? last->end : 0);
}

static void put_at_random(struct usp_space **space, struct meaning *table,
			  struct usp_module **modules, uint64_t *seed)
{
	uint64_t start = check_random(seed) % SIZE, end = start + check_random(seed) % 9;
	const struct usp_mapping mapping = { start, USP_MIN(end, SIZE), 0, start,
					     modules[check_random(seed) % MODULES] };
	if (check_random(seed) % 5 == 0) {
		for (uint64_t addr = start; addr < mapping.end; addr++)
			table[addr].is_mapped = false;
		usp_space_remove(space, start, mapping.end);
		return;
	}
	bool has_room = true;
	for (uint64_t addr = start; addr < mapping.end; addr++) {
		has_room &= !table[addr].is_mapped || (!table[addr].module && !mapping.module);
		table[addr] = (struct meaning){ true, mapping.module, mapping.bias };
	}
	CHECK(start == mapping.end || usp_space_has_room(*space, &mapping) == has_room);
	usp_space_put(space, &mapping);
}

static size_t heap_in_use(void)
{
	const struct mallinfo2 heap = mallinfo2();
	return heap.uordblks + heap.hblkhd;
}

// Whole copies of so many mappings would take 800 MB.
static void test_snapshots_share_their_mappings(void)
{
	enum { MAPPINGS = 20000, SNAPSHOTS = 1000 };
	struct usp_space *space = usp_space_create(), *snapshots[SNAPSHOTS];
	const size_t before = heap_in_use();
	for (uint64_t left = MAPPINGS; left--;) {
		usp_space_put(&space,
			      &(struct usp_mapping){ .start = 2 * left, .end = 2 * left + 1 });
		if (left < SNAPSHOTS)
			snapshots[left] = usp_space_ref(space);
	}
	CHECK(heap_in_use() - before < 8 << 20);
	for (size_t i = 0; i < SNAPSHOTS; i++) {
		CHECK_EQ(snapshots[i]->count, MAPPINGS - i);
		usp_space_unref(snapshots[i]);
	}
	usp_space_unref(space);
}

int main(void)
{
	test_snapshots_share_their_mappings();
	struct usp_module *modules[MODULES] = { NULL };
	for (size_t i = 1; i < MODULES; i++)
		CHECK_OK(usp_module_open("/proc/self/exe", &modules[i]));
	struct usp_space *space = usp_space_create();
	struct meaning table[SIZE] = { 0 }, earlier_table[SIZE];
	uint64_t seed = 3;
	for (size_t round = 1; round <= ROUNDS; round++) {
		struct usp_space *earlier = round % 3 ? NULL : usp_space_ref(space);
		memcpy(earlier_table, table, sizeof(table));
		put_at_random(&space, table, modules, &seed);
		check_space(space, table);
		if (earlier)
			check_space(earlier, earlier_table);
		usp_space_unref(earlier);
		if (round % 30 == 0) {
			usp_space_unref(space);
			space = usp_space_create();
			memset(table, 0, sizeof(table));
		}
	}
	usp_space_unref(space);
	for (size_t i = 1; i < MODULES; i++)
		usp_module_unref(modules[i]);
	return 0;
}
