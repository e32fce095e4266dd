#include "base/cursor.h"
#include "base/intern.h"
#include "base/map.h"
#include "base/sort.h"
#include "check.h"

#include <errno.h>

static void test_map_agrees_with_an_array(void)
{
	enum { KEYS = 300 };
	uint64_t model[KEYS] = { 0 }, seed = 1;
	USP_CLEANUP(usp_map_deinit) struct usp_map map = { 0 };
	for (uint64_t step = 1; step < 100000; step++) {
		uint64_t key = check_random(&seed) % KEYS;
		struct usp_map_entry *entry = usp_map_find(&map, key);
		CHECK_EQ(entry ? entry->number : 0, model[key]);
		model[key] = check_random(&seed) % 2 ? step : 0;
		if (model[key])
			usp_map_put(&map, key)->number = step;
		else
			usp_map_remove(&map, key);
	}
}

static void test_intern_gives_dense_stable_ids(void)
{
	USP_CLEANUP(usp_intern_deinit) struct usp_intern table = { 0 };
	CHECK_EQ(usp_intern_add(&table, NULL, 0), 0);
	for (int round = 0; round < 2; round++)
		for (uint64_t word = 1; word < 5000; word++)
			CHECK_EQ(usp_intern_add(&table, &word, sizeof(word)), word);
	uint32_t id;
	CHECK(!usp_intern_find(&table, "absent", 6, &id));
	CHECK_TEXT(usp_intern_bytes(&table, usp_intern_add_text(&table, "name")), "name");
}

static void test_cursor_stays_inside(void)
{
	const uint8_t bytes[] = { 0xe5, 0x8e, 0x26, 0x7f, 0x80 };
	struct usp_cursor cur = usp_cursor_of(bytes, sizeof(bytes));
	uint64_t value;
	int64_t negative;
	const char *text;
	CHECK(!usp_cursor_u64(&cur, &value) && !usp_cursor_skip(&cur, UINT64_MAX));
	CHECK(!usp_cursor_text(&cur, &text));
	CHECK(usp_cursor_uleb(&cur, &value) && value == 624485);
	CHECK(usp_cursor_sleb(&cur, &negative) && negative == -1);
	CHECK(!usp_cursor_uleb(&cur, &value));
}

static void test_error_reads_from_context_to_cause(void)
{
	struct usp_error *error = usp_error_wrap(usp_error_os(ENOENT, "cannot open %s", "a"), "b");
	CHECK_TEXT(error->message, "b: cannot open a: No such file or directory");
	usp_error_destroy(error);
}

static void test_sorted_items_are_counted_up_to_any_key(void)
{
	enum { MAX_COUNT = 70, KEYS = 40 };
	struct {
		uint64_t key, place;
	} items[MAX_COUNT];
	uint64_t seed = 7;
	for (size_t count = 0; count <= MAX_COUNT; count++) {
		size_t with_key[KEYS + 1] = { 0 }, up_to = 0;
		for (size_t i = 0; i < count; i++) {
			uint64_t key = 1 + check_random(&seed) % KEYS;
			with_key[key]++;
			items[i].key = key << 58;
			items[i].place = i;
		}
		usp_sort_by_key(items, count);
		for (size_t i = 1; i < count; i++)
			CHECK(items[i - 1].key < items[i].key ||
			      (items[i - 1].key == items[i].key &&
			       items[i - 1].place < items[i].place));
		for (uint64_t key = 0; key <= KEYS; key++) {
			up_to += with_key[key];
			CHECK_EQ(usp_count_up_to(items, count, sizeof(*items), key << 58), up_to);
		}
	}
}

int main(void)
{
	test_sorted_items_are_counted_up_to_any_key();
	test_map_agrees_with_an_array();
	test_intern_gives_dense_stable_ids();
	test_cursor_stays_inside();
	test_error_reads_from_context_to_cause();
	return 0;
}
