// Perf map entries against a plain array of who wrote to each address last.
#include "../../symbolize/jit_names.h"
#include "check.h"

enum {
	ADDRESSES = 3000,
	ENTRIES = 20000,
};

static void check_all(struct usp_jit_names *names, const int *owners)
{
	for (size_t addr = 0; addr < ADDRESSES; addr++) {
		const char *name = usp_jit_names_find(names, addr);
		CHECK_EQ(name ? atoi(name) : 0, owners[addr]);
	}
}

static void test_later_entries_win(uint64_t seed)
{
	USP_CLEANUP(usp_jit_names_deinit) struct usp_jit_names names = { 0 };
	int owners[ADDRESSES] = { 0 };
	for (int entry = 1; entry <= ENTRIES; entry++) {
		size_t size = check_random(&seed) % (entry % 50 ? 8 : 300);
		size_t start = check_random(&seed) % (ADDRESSES - size);
		for (size_t i = 0; i < size; i++)
			owners[start + i] = entry;
		char line[64];
		size_t length = snprintf(line, sizeof(line), "%zx %zx %d\n", start, size, entry);
		size_t cut = check_random(&seed) % length;
		usp_jit_names_feed(&names, line, cut);
		usp_jit_names_feed(&names, line + cut, length - cut);
		if (!(entry & (entry - 1)))
			check_all(&names, owners);
	}
	check_all(&names, owners);
	CHECK(names.settled.count <= ADDRESSES);
}

static void test_names_that_were_written_over_are_forgotten(void)
{
	USP_CLEANUP(usp_jit_names_deinit) struct usp_jit_names names = { 0 };
	int owners[ADDRESSES];
	for (int entry = 1; entry <= 10 * ENTRIES; entry++) {
		char line[256];
		owners[entry % ADDRESSES] = entry;
		usp_jit_names_feed(&names, line,
				   snprintf(line, sizeof(line), "%x 1 %d%100s.\n",
					    entry % ADDRESSES, entry, ""));
	}
	check_all(&names, owners);
	CHECK(names.names.arena.total_size < 4 << 20);
}

int main(void)
{
	test_names_that_were_written_over_are_forgotten();
	for (uint64_t seed = 1; seed <= 5; seed++)
		test_later_entries_win(seed);
	return 0;
}
