// The live reader, on this program's own memory.
#include "check.h"
#include "target/live.h"

#include <sys/mman.h>

// Far enough apart that no two share a read.
enum { PLACES = 3, PLACE_SIZE = 64 << 10, VISITS = 8 };

struct scene {
	uint8_t *bytes;
	struct usp_remote remote;
	struct usp_live_trail trail;
	struct usp_live live;
};

static struct scene *scene_create(void)
{
	struct scene *scene = usp_zalloc(1, sizeof(*scene));
	scene->bytes = mmap(NULL, (size_t)PLACES * PLACE_SIZE, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	CHECK(scene->bytes != MAP_FAILED);
	usp_remote_init(&scene->remote, getpid());
	return scene;
}

static void scene_destroy(struct scene *scene)
{
	munmap(scene->bytes, (size_t)PLACES * PLACE_SIZE);
	usp_remote_deinit(&scene->remote);
	free(scene);
}

static uint8_t *place(const struct scene *scene, size_t index)
{
	return scene->bytes + index * PLACE_SIZE;
}

static void fill(const struct scene *scene, uint8_t value)
{
	for (size_t i = 0; i < PLACES; i++)
		*place(scene, i) = value;
}

static void begin_visit(struct scene *scene)
{
	usp_live_leave_trail(&scene->live);
	usp_live_init(&scene->live, &scene->remote, getpid(), 1000);
	usp_live_follow_trail(&scene->live, &scene->trail);
}

// -1 if it is unreadable.
static int read_place(struct scene *scene, size_t index)
{
	uint8_t value;
	uint64_t addr = (uintptr_t)place(scene, index);
	return usp_memory_read(&scene->live.memory, addr, &value, 1) ? value : -1;
}

static void visit_all(struct scene *scene, uint8_t value)
{
	fill(scene, value);
	begin_visit(scene);
	for (size_t i = 0; i < PLACES; i++)
		CHECK_EQ(read_place(scene, i), value);
}

// Whether a place comes with the first read of a visit, which a later change to it then shows.
static bool comes_at_once(struct scene *scene, size_t index)
{
	fill(scene, 100);
	CHECK_EQ(read_place(scene, 0), 100);
	fill(scene, 101);
	return read_place(scene, index) == 100;
}

static void test_no_value_outlasts_its_visit(void)
{
	struct scene *scene = scene_create();
	for (int value = 1; value < VISITS; value++)
		visit_all(scene, value);
	scene_destroy(scene);
}

static void test_what_each_visit_reads_comes_at_once(void)
{
	struct scene *scene = scene_create();
	visit_all(scene, 1);
	begin_visit(scene);
	CHECK(!comes_at_once(scene, 2));
	for (int value = 1; value < VISITS; value++)
		visit_all(scene, value);
	begin_visit(scene);
	CHECK_EQ(comes_at_once(scene, 2), !scene->remote.vm_read_refused);
	begin_visit(scene);
	CHECK(!comes_at_once(scene, 1));
	scene_destroy(scene);
}

static void test_an_expectation_alone_reads_nothing(void)
{
	struct scene *scene = scene_create();
	begin_visit(scene);
	usp_live_expect(&scene->live, (uintptr_t)place(scene, 1), 1);
	CHECK_EQ(scene->live.memory.late_reads, 0);
	CHECK_EQ(comes_at_once(scene, 1), !scene->remote.vm_read_refused);
	scene_destroy(scene);
}

static void test_a_place_that_is_gone_spoils_no_other(void)
{
	struct scene *scene = scene_create();
	for (int value = 1; value < VISITS; value++)
		visit_all(scene, value);
	fill(scene, 9);
	CHECK_EQ(munmap(place(scene, 1), PLACE_SIZE), 0);
	begin_visit(scene);
	CHECK_EQ(read_place(scene, 0), 9);
	CHECK_EQ(read_place(scene, 1), -1);
	CHECK_EQ(read_place(scene, 2), 9);
	scene_destroy(scene);
}

static void test_reading_ahead_into_a_hole_is_tried_once(void)
{
	// Pages are larger than a group of blocks on some hosts, and then no group has a hole.
	enum { PAGE = 4096, GROUP = 16 << 10, BLOCKS = (GROUP - PAGE) / USP_LIVE_BLOCK_SIZE };
	struct scene *scene = scene_create();
	uint8_t *group = place(scene, 1) - (uintptr_t)place(scene, 1) % GROUP, value;
	if (getpagesize() == PAGE)
		CHECK_EQ(munmap(group, PAGE), 0);
	begin_visit(scene);
	long budget = scene->live.budget;
	for (size_t i = 0; i < BLOCKS; i++)
		CHECK(usp_memory_read(&scene->live.memory,
				      (uintptr_t)group + GROUP - 1 - i * USP_LIVE_BLOCK_SIZE,
				      &value, 1));
	CHECK(budget - scene->live.budget <= BLOCKS + 1 + GROUP / PAGE);
	scene_destroy(scene);
}

int main(void)
{
	test_reading_ahead_into_a_hole_is_tried_once();
	test_no_value_outlasts_its_visit();
	test_what_each_visit_reads_comes_at_once();
	test_an_expectation_alone_reads_nothing();
	test_a_place_that_is_gone_spoils_no_other();
	return 0;
}
