// The CRuby reader over a small, well-formed process that the input then damages. Random bytes
// alone would fail the first check of a type and reach nothing behind it.
#include "../../interp/ruby/state.h"
#include "base/cursor.h"
#include "fuzz.h"

#include <assert.h>

enum {
	IMAGE_WORDS = 1024,
	// The fake memory repeats, so each of these is the image's start.
	HEAP = 0x10000000,
	TEXT = 0x400000,
	EXEC = 0x1000,
	LOOP = 0x2000,
	C_METHOD = 0x3000,
	NATIVE_STACK = 0x7000000,
	NATIVE_FRAMES = 5,
	NIL = 4,
	PATH_KEY = 152,
	ATTACHED_KEY = 128,
};

struct image {
	const struct usp_ruby_layout *layout;
	uint64_t words[IMAGE_WORDS];
	size_t used;
	struct usp_ruby_naming naming;
	uint64_t context, objspace;
};

static uint64_t *at(struct image *image, uint64_t addr)
{
	return &image->words[(addr - HEAP) / 8];
}

static uint64_t reserve(struct image *image, size_t words)
{
	image->used += words;
	assert(image->used <= IMAGE_WORDS);
	return HEAP + (image->used - words) * 8;
}

static uint64_t add_words(struct image *image, const uint64_t *words, size_t size)
{
	uint64_t addr = reserve(image, size / 8);
	memcpy(at(image, addr), words, size);
	return addr;
}

#define ADD(image, ...) \
	add_words(image, (uint64_t[]){ __VA_ARGS__ }, sizeof((uint64_t[]){ __VA_ARGS__ }))
#define IMEMO(type) (USP_RUBY_TYPE_IMEMO | USP_RUBY_IMEMO_##type << 12)

static uint64_t add_string(struct image *image, const char *text)
{
	uint64_t bytes = reserve(image, strlen(text) / 8 + 1);
	memcpy(at(image, bytes), text, strlen(text) + 1);
	return ADD(image, USP_RUBY_TYPE_STRING | USP_RUBY_STRING_OUTSIDE, 0, strlen(text), bytes,
		   0);
}

// Its last element is `value`; the others are whatever lies before that.
static uint64_t add_array(struct image *image, size_t length, uint64_t value)
{
	uint64_t last = ADD(image, value);
	return ADD(image, USP_RUBY_TYPE_ARRAY, 0, length, 0, last - (length - 1) * 8);
}

// With the name where each of the three schemes looks for it.
static uint64_t add_class(struct image *image)
{
	uint64_t name = add_string(image, "Cart"), class = reserve(image, 20);
	uint64_t entries = ADD(image, 1, PATH_KEY, name);
	uint64_t table = ADD(image, 0, 0, 0, 0, 0, 1, entries);
	image->naming.shapes_addr = ADD(image, 0, 0, 0, 0, 0, PATH_KEY, 1, 1);
	at(image, class)[0] = USP_RUBY_TYPE_CLASS | UINT64_C(1) << 32;
	at(image, class)[3] = ADD(image, 0, table);
	at(image, class)[4] = ADD(image, name);
	*at(image, class + PATH_KEY) = name;
	return class;
}

static uint64_t add_iseq(struct image *image, uint64_t type, const char *label, uint64_t parent)
{
	const struct usp_ruby_layout *layout = image->layout;
	uint64_t body = reserve(image, layout->body_parent / 8 + 1);
	*at(image, body) = type | UINT64_C(60) << 32;
	*at(image, body + USP_RUBY_BODY_ENCODED) = HEAP;
	*at(image, body + layout->body_path) = add_array(image, 1, add_string(image, "shop.rb"));
	*at(image, body + layout->body_base_label) = add_string(image, "total");
	*at(image, body + layout->body_label) = add_string(image, label);
	*at(image, body + layout->body_lines) = ADD(image, 11, UINT64_C(12) << 32, 0);
	*at(image, body + layout->body_line_count) = 2;
	*at(image, body + layout->body_line_index) = ADD(image, 1 | 2 << 7);
	reserve(image, 15);
	*at(image, body + layout->body_parent) = parent;
	return ADD(image, IMEMO(ISEQ), 0, body, 0, 0);
}

static uint64_t add_method(struct image *image, uint64_t owner, uint64_t body)
{
	uint64_t definition = ADD(image, 0, body, 0, 0, '+', image->used);
	return ADD(image, IMEMO(METHOD), 0, definition, 0, owner);
}

static uint64_t add_env(struct image *image, uint64_t slot, uint64_t outer, uint64_t flags)
{
	return ADD(image, slot, outer, flags | (outer ? 0 : USP_RUBY_FLAG_LOCAL)) + 16;
}

// Cart#total calls Cart#+, which is written in C and runs a block. Returns the innermost frame.
static uint64_t add_frames(struct image *image)
{
	uint64_t class = add_class(image);
	uint64_t total = add_iseq(image, USP_RUBY_ISEQ_TYPE_METHOD, "total", 0);
	uint64_t block = add_iseq(image, USP_RUBY_ISEQ_TYPE_BLOCK, "block in total", total);
	uint64_t svar = ADD(image, IMEMO(SVAR), add_method(image, class, total), 0, 0, 0);
	uint64_t env = add_env(image, svar, 0, USP_RUBY_KIND_METHOD | USP_RUBY_FLAG_FINISH);
	uint64_t plus = add_method(image, class, TEXT + C_METHOD);
	const uint64_t frames[][2] = {
		{ block, add_env(image, 0, env | 1, USP_RUBY_KIND_BLOCK | USP_RUBY_FLAG_FINISH) },
		{ 0, add_env(image, plus, 0, USP_RUBY_KIND_CFUNC) },
		{ total, env },
		{ 0, add_env(image, 0, 0, USP_RUBY_KIND_DUMMY) },
	};
	uint64_t top = reserve(image, 0);
	for (size_t i = 0; i < USP_COUNT(frames); i++) {
		uint64_t frame = reserve(image, image->layout->frame_size / 8);
		*at(image, frame + USP_RUBY_FRAME_PC) = HEAP + 16;
		*at(image, frame + USP_RUBY_FRAME_ISEQ) = frames[i][0];
		*at(image, frame + USP_RUBY_FRAME_ENV) = frames[i][1];
	}
	return top;
}

static void build_image(struct image *image)
{
	reserve(image, 128); // The native stack.
	uint64_t ids = add_array(image, 1, add_array(image, '+' * 2 + 1, add_string(image, "+")));
	image->naming = (struct usp_ruby_naming){ .symbols_addr = ADD(image, 0, 0, ids),
						  .path_key = PATH_KEY,
						  .attached_key = ATTACHED_KEY };
	uint64_t top = add_frames(image), stack_words = image->used;
	image->objspace = ADD(image, 0, 1);
	uint64_t thread = reserve(image, 80), vm = ADD(image, 0, image->objspace);
	*at(image, thread + USP_RUBY_THREAD_RACTOR) = thread;
	*at(image, thread + USP_RUBY_THREAD_VM) = vm;
	*at(image, thread + image->layout->thread_name - 16) = NIL;
	*at(image, thread + image->layout->thread_name) = add_string(image, "worker");
	image->context = ADD(image, HEAP, stack_words, top, NATIVE_STACK + 136, 0, 0, thread);
	image->words[20] = image->context;
}

struct sample {
	struct usp_frame frames[NATIVE_FRAMES];
	struct usp_saved_regs saved[NATIVE_FRAMES];
	struct usp_walk walk;
	struct usp_regs regs;
};

// The leaf is compiled code. Each bit of `flaws` spoils the walk in one way.
static void build_sample(struct sample *sample, const struct usp_mapping *mapping, unsigned flaws)
{
	const uint64_t functions[NATIVE_FRAMES] = { 0, EXEC, C_METHOD, LOOP, EXEC };
	for (size_t i = 0; i < NATIVE_FRAMES; i++) {
		uint64_t function =
			flaws >> i & 1 ? functions[(i + 1) % NATIVE_FRAMES] : functions[i];
		sample->frames[i] = (struct usp_frame){ .pc = TEXT + function + 8,
							.sp = NATIVE_STACK + i * 128,
							.cfa = NATIVE_STACK + (i + 1) * 128,
							.function = function ? TEXT + function : 0,
							.mapping = function ? mapping : NULL,
							.interrupted = i == 0 };
	}
	sample->walk = (struct usp_walk){ .frames = sample->frames,
					  .saved = sample->saved,
					  .count = flaws & 32 ? 2 : NATIVE_FRAMES,
					  .stop = flaws & 64 ? USP_STOP_DEFERRED : USP_STOP_ROOT };
	for (unsigned reg = 0; reg < USP_REG_COUNT; reg++)
		usp_regs_set(&sample->regs, reg, NATIVE_STACK + 64);
}

// Returns how many frames were placed.
static size_t read_sample(struct usp_ruby *ruby, const struct image *image, unsigned flaws)
{
	struct fuzz_memory fake =
		fuzz_memory_of((const uint8_t *)image->words, sizeof(image->words));
	const struct usp_mapping mapping = { .bias = TEXT, .module = ruby->attachment.module };
	struct sample sample = { 0 };
	build_sample(&sample, &mapping, flaws);
	struct usp_walk leaf = { .frames = sample.frames, .count = 1 };
	usp_runtime_ruby.step(ruby, &leaf, &fake.memory, &sample.regs);

	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer capture = { 0 }, scratch = { 0 };
	struct usp_hold hold = { .arch = ruby->attachment.arch,
				 .space = &(struct usp_space){ 0 },
				 .regs = &sample.regs,
				 .walk = &sample.walk,
				 .memory = &fake.memory,
				 .tid = 1,
				 .max_depth = flaws & 128 ? 2 : 256,
				 .capture = &capture,
				 .scratch = &scratch };
	bool hidden[NATIVE_FRAMES] = { 0 };
	struct usp_merge merge = { .walk = &sample.walk, .hidden = hidden };
	if (usp_runtime_ruby.capture(ruby, &hold) == USP_CAPTURE_FRAMES)
		usp_runtime_ruby.decode(ruby, capture.data, capture.size, &merge);
	uint32_t previous = 0;
	usp_vector_each (frame, &merge.frames) {
		assert(frame->code->name && previous <= frame->native_index);
		previous = frame->native_index;
	}
	assert(previous <= sample.walk.count);
	free(merge.frames.items);
	return merge.frames.count;
}

// Each patch sets a word to a number or to a pointer into the image, or flips one of its bits.
static void damage(struct image *image, struct usp_cursor *patches)
{
	uint16_t place;
	uint32_t value;
	while (usp_cursor_u16(patches, &place) && usp_cursor_u32(patches, &value)) {
		uint64_t *word = &image->words[place % IMAGE_WORDS];
		const uint64_t choices[] = { (int32_t)value, HEAP + value % IMAGE_WORDS * 8,
					     *word ^ UINT64_C(1) << value % 64,
					     TEXT + value % 0x4000 };
		*word = choices[place / IMAGE_WORDS % USP_COUNT(choices)];
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const char *const versions[] = { "3.1.0", "3.2.0", "3.3.0", "4.0.0" };
	static const struct usp_ruby_binary binary = { .exec = { { { EXEC, 256 } } },
						       .loop = { { { LOOP, 256 } } },
						       .vm_objspace = 8,
						       .objspace_count = 8 };
	struct usp_cursor input = usp_cursor_of(data, size);
	uint8_t build, flaws;
	if (!usp_cursor_u8(&input, &build) || !usp_cursor_u8(&input, &flaws))
		return 0;
	struct usp_module module = { .path = "libruby.so" };
	struct usp_attachment attachment = { .arch = build & 4 ? &usp_arch_arm64 : &usp_arch_x86_64,
					     .module = &module,
					     .bias = TEXT,
					     .codes = usp_code_table_create() };
	struct image image = { .layout = usp_ruby_layout_for(attachment.arch->machine,
							     versions[build % 4]) };
	build_image(&image);
	void *facts = usp_ruby_facts_create(image.layout, &binary, versions[build % 4]);
	struct usp_ruby *ruby = usp_runtime_ruby.attach(facts, &attachment, NULL);
	// The input is the loop's machine code too.
	USP_CLEANUP(usp_branches_deinit)
	struct usp_branches branches = usp_branches_of(attachment.arch->machine, data, size, LOOP);
	usp_ruby_handlers_add(&ruby->facts->handlers, LOOP, &branches);
	assert(usp_ruby_handler_owns(&ruby->facts->handlers, LOOP + flaws, LOOP + flaws));
	usp_ruby_handler_owns(&ruby->facts->handlers, LOOP + flaws, LOOP + size);
	ruby->naming = image.naming;
	ruby->prepared = true;

	if (build & 8) {
		size_t placed = read_sample(ruby, &image, 0);
		assert(placed == 3);
		at(&image, image.objspace)[1]++; // A collection, so that the cache is checked.
	}
	damage(&image, &input);
	for (int repeat = 0; repeat < 2; repeat++)
		read_sample(ruby, &image, flaws);

	usp_runtime_ruby.detach(ruby);
	usp_runtime_ruby.destroy_facts(facts);
	usp_code_table_unref(attachment.codes);
	return 0;
}
