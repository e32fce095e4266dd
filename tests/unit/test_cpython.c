// The CPython reader on a made-up process, in every layout of both architectures.
#include "../fuzz/cpython_image.h"
#include "check.h"

static void check_frame(const struct image *image, size_t index, const char *name,
			size_t native_index)
{
	const struct usp_interp_frame *frame = &image->merge.frames.items[index];
	CHECK_TEXT(frame->code->name, name);
	CHECK_TEXT(frame->code->file, "file.py");
	CHECK_EQ(frame->line, 11);
	CHECK_EQ(frame->native_index, native_index);
}

static void test_sound_process(struct image *image)
{
	for (int cached = 0; cached < 2; cached++) {
		CHECK_EQ(image_sample(image, 100), USP_CAPTURE_FRAMES);
		CHECK_EQ(image->merge.frames.count, 2);
		check_frame(image, 0, "inner", 1);
		check_frame(image, 1, "outer", 3);
		CHECK(memcmp(image->hidden, (bool[]){ 0, 1, 0, 1, 0 }, sizeof(image->hidden)) == 0);
		CHECK(!image->merge.truncated);
		CHECK_TEXT(image->merge.thread_name, "worker");
	}
}

static void test_opcode_functions_are_hidden_with_the_dispatch_loop(struct image *image)
{
	image->facts.tail_calls = true;
	CHECK_EQ(image_sample(image, 100), USP_CAPTURE_FRAMES);
	check_frame(image, 0, "inner", 1);
	CHECK(memcmp(image->hidden, (bool[]){ 1, 1, 1, 1, 0 }, sizeof(image->hidden)) == 0);
}

static void test_depth_limit(struct image *image)
{
	CHECK_EQ(image_sample(image, 1), USP_CAPTURE_FRAMES);
	CHECK_EQ(image->merge.frames.count, 1);
	check_frame(image, 0, "inner", 1);
	CHECK(image->merge.truncated);
}

static void test_cycle(struct image *image)
{
	image_put(image, image->outer_frame + image->facts.layout.frame_previous,
		  image->inner_frame);
	CHECK_EQ(image_sample(image, 100), USP_CAPTURE_DOUBT);
}

// Each state has frames to read before it can be told from the thread's own.
static void test_endless_states_with_long_chains(struct image *image)
{
	const struct usp_py_layout *layout = &image->facts.layout;
	if (image->facts.minor < 13)
		return;
	uint64_t frame = 0;
	for (int i = 0; i < 200; i++) {
		uint64_t previous = frame;
		frame = image_alloc(image, usp_py_frame_size(layout));
		image_put(image, frame + layout->frame_code, IMAGE_BASE);
		image_put(image, frame + layout->frame_previous, previous);
	}
	image_put(image, image->thread + layout->thread_chunk, 0);
	image_put(image, image->thread + layout->thread_frame, frame);
	image_put(image, image->thread + layout->thread_next, image->thread);
	CHECK_EQ(image_sample(image, 4096), USP_CAPTURE_DOUBT);
	CHECK(image->memory.late_reads < 600000);
}

// Of a thread that waits in the kernel, there may be no more than pc and sp.
static void test_native_walk_that_stops_at_once(struct image *image)
{
	image->walk.count = 1;
	image->walk.stop = USP_STOP_BAD_FRAME;
	if (!image->facts.layout.thread_tid) {
		CHECK_EQ(image_sample(image, 100), USP_CAPTURE_NONE);
		return;
	}
	CHECK_EQ(image_sample(image, 100), USP_CAPTURE_FRAMES);
	check_frame(image, 0, "inner", 1);
	check_frame(image, 1, "outer", 1);
	CHECK(image->merge.truncated);
}

static void test_cframe_that_an_earlier_call_left(struct image *image)
{
	const struct usp_py_layout *layout = &image->facts.layout;
	if (image->facts.minor != 11 && image->facts.minor != 12)
		return;
	image->walk.frames++;
	image->walk.count--;
	image->frames[1].pc = IMAGE_EVAL + 64;
	CHECK_EQ(image_sample(image, 100), USP_CAPTURE_DOUBT);
	usp_regs_set(&image->regs, 1, image->inner_frame);
	CHECK_EQ(image_sample(image, 100), USP_CAPTURE_FRAMES);
	check_frame(image, 0, "inner", 0);
	image_put(image, image->frames[1].sp + layout->cframe_previous,
		  image->thread + layout->thread_root_cframe);
	CHECK_EQ(image_sample(image, 100), USP_CAPTURE_DOUBT);
}

int main(void)
{
	void (*const tests[])(struct image *) = {
		test_sound_process,
		test_opcode_functions_are_hidden_with_the_dispatch_loop,
		test_depth_limit,
		test_cycle,
		test_endless_states_with_long_chains,
		test_native_walk_that_stops_at_once,
		test_cframe_that_an_earlier_call_left,
	};
	for (size_t i = 0; i < usp_py_table_count; i++) {
		for (size_t test = 0; test < USP_COUNT(tests); test++) {
			fprintf(stderr, "table %zu, test %zu\n", i, test);
			struct image *image = image_create(&usp_py_tables[i]);
			tests[test](image);
			image_destroy(image);
		}
	}
	return 0;
}
