// The input picks a layout, then overwrites parts of a sound process between samples.
#include "cpython_image.h"
#include "fuzz.h"

#include "base/cursor.h"

enum {
	PATCHES_PER_SAMPLE = 6,
	SAMPLE_MAX = 8,
};

// Bytes anywhere, or a pointer from one word to another.
static bool patch(struct image *image, struct usp_cursor *input)
{
	uint16_t place;
	uint8_t size;
	uint64_t value;
	if (!usp_cursor_u16(input, &place) || !usp_cursor_u8(input, &size) ||
	    !usp_cursor_u64(input, &value))
		return false;
	uint64_t addr = IMAGE_BASE + place % image->used;
	if (size > sizeof(value))
		image_put(image, addr / 8 * 8, IMAGE_BASE + value % image->used / 8 * 8);
	else
		image_write(image, addr, &value, size);
	return true;
}

static void check_order(const struct usp_merge *merge)
{
	size_t last = 0;
	usp_vector_each (frame, &merge->frames) {
		if (frame->native_index < last || frame->native_index > merge->walk->count)
			abort();
		last = frame->native_index;
	}
}

static void step_from_generated_code(struct image *image)
{
	struct usp_frame frame = { IMAGE_BASE + IMAGE_STACK_SIZE, IMAGE_BASE, .interrupted = true };
	struct usp_walk walk = { &frame, .count = 1 };
	struct usp_regs regs = { .pc = frame.pc };
	usp_runtime_cpython.step(image->state, &walk, &image->memory, &regs);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct usp_cursor input = usp_cursor_of(data, size);
	uint8_t table, options;
	if (!usp_cursor_u8(&input, &table) || !usp_cursor_u8(&input, &options))
		return 0;
	struct image *image = image_create(&usp_py_tables[table % usp_py_table_count]);
	image->facts.has_jit = options & 1;
	image->facts.tail_calls = options & 2;
	image->walk.stop = options & 4 ? USP_STOP_NO_RULE : USP_STOP_ROOT;
	image->walk.count = options & 8 ? 1 : IMAGE_NATIVE_FRAMES;
	if (options & 16)
		image->frames[0].pc = IMAGE_EVAL;
	bool more = true;
	for (size_t samples = 0; more && samples < SAMPLE_MAX; samples++) {
		for (size_t i = 0; i < PATCHES_PER_SAMPLE; i++)
			more = patch(image, &input);
		if (image_sample(image, options & 32 ? 1 : 4096) == USP_CAPTURE_FRAMES)
			check_order(&image->merge);
		step_from_generated_code(image);
	}
	image_destroy(image);
	return 0;
}
