#include "check.h"
#include "profile/timeline.h"

#include <signal.h>
#include <sys/resource.h>

enum { SAMPLES = 64, GROUPS = 5 };

struct seen {
	const uint32_t *groups;
	struct usp_moment last;
	uint64_t count, weight_sum;
};

static void expect_as_added(void *context, const struct usp_moment *moment)
{
	struct seen *seen = context;
	CHECK_EQ(moment->weight_ns, seen->count++);
}

static void expect_sorted(void *context, const struct usp_moment *moment)
{
	struct seen *seen = context;
	uint32_t group = seen->groups[moment->sample], last = seen->groups[seen->last.sample];
	CHECK(group > last || (group == last && moment->time_ns >= seen->last.time_ns));
	seen->last = *moment;
	seen->count++;
	seen->weight_sum += moment->weight_ns;
}

// A moment's weight is its index.
static struct usp_timeline *random_timeline(uint64_t count)
{
	struct usp_timeline *timeline;
	CHECK_OK(usp_timeline_create(&timeline));
	for (uint64_t i = 0, state = count; i < count; i++) {
		struct usp_moment moment = { check_random(&state) % 100000, i, i % SAMPLES, 1 };
		usp_timeline_add(timeline, &moment);
	}
	return timeline;
}

static void test_orders(uint64_t count)
{
	uint32_t groups[SAMPLES];
	for (size_t i = 0; i < SAMPLES; i++)
		groups[i] = i % GROUPS;
	struct usp_timeline *timeline = random_timeline(count), *sorted;
	struct seen seen = { .count = count / 2 };
	CHECK_OK(usp_timeline_each_in(timeline, count / 2, count / 3, expect_as_added, &seen));
	CHECK_EQ(seen.count, count / 2 + count / 3);

	CHECK_OK(usp_timeline_sort(timeline, groups, &sorted));
	seen = (struct seen){ .groups = groups };
	CHECK_OK(usp_timeline_each(sorted, expect_sorted, &seen));
	CHECK_EQ(seen.count, count);
	CHECK_EQ(seen.weight_sum, count * (count - 1) / 2);

	usp_timeline_add(timeline, &(struct usp_moment){ .weight_ns = count });
	seen = (struct seen){};
	CHECK_OK(usp_timeline_each(timeline, expect_as_added, &seen));
	CHECK_EQ(seen.count, count + 1);
	usp_timeline_destroy(sorted);
	usp_timeline_destroy(timeline);
}

static void test_full_disk_is_an_error(void)
{
	signal(SIGXFSZ, SIG_IGN);
	CHECK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){ 1 << 20, 1 << 20 }) == 0);
	struct usp_timeline *timeline = random_timeline(100000);
	struct usp_error *error = usp_timeline_each(timeline, expect_as_added, &(struct seen){});
	CHECK(error && strstr(error->message, "TMPDIR"));
	usp_error_destroy(error);
	usp_timeline_destroy(timeline);
}

int main(void)
{
	// The last needs several runs of the sort.
	const uint64_t counts[] = { 0, 1, 1024, 700001 };
	for (size_t i = 0; i < USP_COUNT(counts); i++)
		test_orders(counts[i]);
	test_full_disk_is_an_error();
}
