// parts SORT HASH MULTIPLY: three kinds of fixed work, each in percent of its usual amount.
#include <stdint.h>
#include <stdlib.h>

enum { ITEM_COUNT = 8192, SLOT_COUNT = 1 << 14, SIDE = 64, TURNS = 10 };

static volatile uint64_t sink;
static uint64_t state = 1;

static uint32_t next_number(void)
{
	state = state * 6364136223846793005 + 1442695040888963407;
	return state >> 33;
}

__attribute__((noinline)) static void sort(void)
{
	static uint32_t items[ITEM_COUNT];
	for (int i = 0; i < ITEM_COUNT; i++)
		items[i] = next_number();
	for (int gap = ITEM_COUNT / 3; gap; gap = gap == 2 ? 1 : gap * 5 / 11) {
		for (int i = gap; i < ITEM_COUNT; i++) {
			uint32_t item = items[i];
			int at = i;
			for (; at >= gap && items[at - gap] > item; at -= gap)
				items[at] = items[at - gap];
			items[at] = item;
		}
	}
	sink += items[0];
}

__attribute__((noinline)) static void hash(void)
{
	static uint32_t slots[SLOT_COUNT];
	for (int i = 0; i < 250000; i++) {
		uint32_t key = next_number();
		slots[(key ^ key >> 15) % SLOT_COUNT] += key;
	}
	sink += slots[0];
}

__attribute__((noinline)) static void multiply(void)
{
	static volatile double a[SIDE][SIDE], b[SIDE][SIDE], product[SIDE][SIDE];
	for (int cell = 0; cell < 2 * SIDE * SIDE; cell++) {
		int row = cell / SIDE % SIDE, column = cell % SIDE;
		double sum = 0;
		for (int i = 0; i < SIDE; i++)
			sum += a[row][i] * b[i][column];
		product[row][column] = sum;
	}
	sink += (uint64_t)product[0][0];
}

int main(int argc, char **argv)
{
	void (*const parts[])(void) = { sort, hash, multiply };
	if (argc != 4)
		return 2;
	for (int turn = 0; turn < TURNS; turn++) {
		for (int part = 0; part < 3; part++) {
			for (long i = strtol(argv[1 + part], NULL, 10) * 3 / 4; i > 0; i--)
				parts[part]();
		}
	}
	return 0;
}
