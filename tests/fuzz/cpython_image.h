// A made-up CPython process in any layout: thread "worker" runs outer -> C -> inner -> C.
#pragma once

#include "../../interp/cpython/cpython.h"

enum {
	IMAGE_BASE = 0x10000,
	IMAGE_SIZE = 0x10000,
	IMAGE_STACK_SIZE = 0x500,
	IMAGE_TID = 0x7fffffff, // No real thread's.
	IMAGE_PTHREAD = 0x1234000,
	IMAGE_CODE_TYPE = 0x111000,
	IMAGE_STRING_TYPE = 0x222000,
	IMAGE_EVAL = 0x400000,
	IMAGE_OTHER_FUNCTION = 0x500000,
	IMAGE_NATIVE_FRAMES = 5,
};

extern const struct usp_runtime usp_runtime_cpython;

struct image {
	struct usp_memory memory;
	uint8_t bytes[IMAGE_SIZE]; // The C stack comes first.
	size_t used;
	uint64_t thread, inner_frame, outer_frame;
	struct usp_py_facts facts;
	struct usp_module module;
	struct usp_mapping mapping;
	struct usp_frame frames[IMAGE_NATIVE_FRAMES];
	struct usp_saved_regs saved[IMAGE_NATIVE_FRAMES];
	struct usp_regs regs;
	struct usp_walk walk;
	struct usp_code_table *codes;
	void *state;
	// What image_sample found.
	struct usp_merge merge;
	bool hidden[IMAGE_NATIVE_FRAMES];
};

static inline size_t image_read(struct usp_memory *memory, uint64_t addr, void *buffer, size_t size)
{
	const struct image *image = USP_CONTAINER_OF(memory, struct image, memory);
	memory->late_reads++;
	if (addr - IMAGE_BASE >= IMAGE_SIZE)
		return 0;
	size = USP_MIN(size, IMAGE_SIZE - (addr - IMAGE_BASE));
	memcpy(buffer, image->bytes + (addr - IMAGE_BASE), size);
	return size;
}

static inline uint64_t image_alloc(struct image *image, size_t size)
{
	uint64_t addr = IMAGE_BASE + image->used;
	image->used += (size + 15) / 16 * 16;
	return addr;
}

static inline void image_write(struct image *image, uint64_t addr, const void *bytes, size_t size)
{
	memcpy(image->bytes + (addr - IMAGE_BASE), bytes, size);
}

static inline void image_put(struct image *image, uint64_t addr, uint64_t word)
{
	image_write(image, addr, &word, sizeof(word));
}

static inline uint64_t image_string(struct image *image, const char *text)
{
	const struct usp_py_layout *layout = &image->facts.layout;
	uint64_t addr = image_alloc(image, layout->string_ascii_size + strlen(text) + 1);
	image_put(image, addr + layout->object_type, IMAGE_STRING_TYPE);
	image_put(image, addr + layout->object_length, strlen(text));
	image_put(image, addr + layout->string_state,
		  1 << layout->string_kind_bit | 1 << layout->string_compact_bit |
			  1 << layout->string_ascii_bit);
	image_write(image, addr + layout->string_ascii_size, text, strlen(text));
	return addr;
}

// Of one entry, whose key is the string, or else the thread's id.
static inline uint64_t image_dict(struct image *image, const char *key, uint64_t value)
{
	const struct usp_py_layout *layout = &image->facts.layout;
	uint64_t dict = image_alloc(image, 64), keys = image_alloc(image, 80);
	const uint64_t entry[] = { IMAGE_PTHREAD, key ? image_string(image, key) : 8, value };
	image_put(image, dict + layout->dict_keys, keys);
	if (layout->keys_slots)
		image_put(image, keys + layout->keys_slots, 8);
	else
		image_put(image, keys + layout->keys_log2_index_size, 3);
	image_put(image, keys + layout->keys_count, 1);
	image_write(image, keys + layout->keys_indices + 8, entry, sizeof(entry));
	return dict;
}

static inline uint64_t image_object(struct image *image, const char *attribute, uint64_t value)
{
	const struct usp_py_layout *layout = &image->facts.layout;
	uint64_t object = image_alloc(image, 48), type = image_alloc(image, 320);
	image_put(image, object + layout->object_type, type);
	image_put(image, type + layout->type_dict_offset, 40);
	image_put(image, object + 40, image_dict(image, attribute, value));
	return object;
}

// A frame at the first instruction of a function that starts on line 10. That is on line 11.
static inline uint64_t image_frame(struct image *image, const char *name, uint64_t previous)
{
	const struct usp_py_layout *layout = &image->facts.layout;
	unsigned minor = image->facts.minor;
	const uint8_t table[] = { minor == 9 ? 0 : minor == 10 ? 2 : 0x80 | 11 << 3, 1 };
	const uint32_t first_line = 10;
	uint64_t frame = image_alloc(image, 160), code = image_alloc(image, layout->code_size + 2);
	uint64_t lines = image_alloc(image, layout->bytes_data + sizeof(table));
	image_put(image, lines + layout->object_length, sizeof(table));
	image_write(image, lines + layout->bytes_data, table, sizeof(table));
	image_put(image, code + layout->object_type, IMAGE_CODE_TYPE);
	image_put(image, code + layout->object_length, 1);
	image_put(image, code + layout->code_name, image_string(image, name));
	image_put(image, code + layout->code_file, image_string(image, "file.py"));
	image_put(image, code + layout->code_lines, lines);
	image_write(image, code + layout->code_first_line, &first_line, sizeof(first_line));
	image_put(image, frame + layout->frame_code, code);
	image_put(image, frame + layout->frame_previous, previous);
	if (minor >= 11)
		image_put(image, frame + layout->frame_position, code + layout->code_size);
	return frame;
}

// One call of the dispatch loop, in a native frame, with one Python frame. Returns that frame.
static inline uint64_t image_call(struct image *image, uint64_t thread, size_t native_index,
				  const char *name, uint64_t previous)
{
	const struct usp_py_layout *layout = &image->facts.layout;
	uint64_t cframe = image->frames[native_index].sp, entry = cframe + 64, outer_cframe = 0;
	image->frames[native_index].pc = IMAGE_EVAL + 0x8000;
	if (layout->frame_owner) {
		image_put(image, entry + layout->frame_previous, previous);
		image_put(image, entry + layout->frame_owner, layout->first_entry_owner);
		previous = entry;
	}
	uint64_t frame = image_frame(image, name, previous);
	if (layout->frame_is_entry)
		image_put(image, frame + layout->frame_is_entry, 1);
	if (layout->thread_cframe) {
		usp_memory_u64(&image->memory, thread + layout->thread_cframe, &outer_cframe);
		image_put(image, cframe + layout->cframe_previous, outer_cframe);
		image_put(image, thread + layout->thread_cframe, cframe);
	}
	image_put(image, cframe + (image->facts.minor >= 11 ? layout->cframe_frame : 32), frame);
	image_put(image, cframe + 40, thread);
	if (layout->thread_frame)
		image_put(image, thread + layout->thread_frame, frame);
	return frame;
}

static inline void image_add_interpreter(struct image *image)
{
	const struct usp_py_layout *layout = &image->facts.layout;
	uint64_t runtime = image_alloc(image, layout->runtime_interpreters + 8);
	uint64_t interp =
		image_alloc(image, USP_MAX(layout->interp_modules, layout->interp_threads) + 8);
	uint64_t thread = image_alloc(image, 512);
	uint64_t active = image_dict(image, NULL,
				     image_object(image, "_name", image_string(image, "worker")));
	image->facts.symbols[USP_PY_RUNTIME] = runtime;
	image_put(image, runtime + layout->runtime_interpreters, interp);
	image_put(image, interp + layout->interp_threads, thread);
	image_put(image, interp + layout->interp_modules,
		  image_dict(image, "threading", image_object(image, "_active", active)));
	image_put(image, thread + layout->thread_interp, interp);
	image_put(image, thread + layout->thread_pthread, IMAGE_PTHREAD);
	if (layout->thread_tid)
		image_put(image, thread + layout->thread_tid, IMAGE_TID);
	if (layout->thread_cframe)
		image_put(image, thread + layout->thread_cframe,
			  thread + layout->thread_root_cframe);
	if (layout->thread_chunk)
		image_put(image, thread + layout->thread_chunk, IMAGE_BASE + image->used);
	image->thread = thread;
	image->outer_frame = image_call(image, thread, 3, "outer", 0);
	image->inner_frame = image_call(image, thread, 1, "inner", image->outer_frame);
}

static inline struct image *image_create(const struct usp_py_table *table)
{
	struct image *image = usp_zalloc(1, sizeof(*image));
	image->memory.read = image_read;
	image->used = IMAGE_STACK_SIZE;
	image->facts = (struct usp_py_facts){
		.minor = table->minor,
		.layout = table->headers,
		.symbols = { 0, IMAGE_CODE_TYPE, IMAGE_STRING_TYPE },
		.eval = { .routine = { { { IMAGE_EVAL, 0x10000 } } } },
		.text = { .routine = { { { IMAGE_EVAL, IMAGE_EVAL } } } },
	};
	image->module.path = "python";
	image->mapping.module = &image->module;
	for (size_t i = 0; i < IMAGE_NATIVE_FRAMES; i++) {
		uint64_t size = IMAGE_STACK_SIZE / IMAGE_NATIVE_FRAMES, sp = IMAGE_BASE + i * size;
		image->frames[i] =
			(struct usp_frame){ IMAGE_OTHER_FUNCTION, sp, sp + size,
					    .mapping = &image->mapping, .interrupted = !i };
	}
	image->walk =
		(struct usp_walk){ image->frames, image->saved, .count = IMAGE_NATIVE_FRAMES };
	image_add_interpreter(image);
	image->codes = usp_code_table_create();
	const struct usp_attachment attachment = { usp_arch_for_machine(table->machine), 1,
						   &image->module, 0, image->codes };
	image->state = usp_runtime_cpython.attach(&image->facts, &attachment, NULL);
	return image;
}

static inline void image_destroy(struct image *image)
{
	usp_runtime_cpython.detach(image->state);
	usp_code_table_unref(image->codes);
	free(image->merge.frames.items);
	free(image);
}

static inline enum usp_capture image_sample(struct image *image, size_t max_depth)
{
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer capture = { 0 };
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer scratch = { 0 };
	const struct usp_py_process *process = image->state;
	struct usp_hold hold = { .arch = process->attachment.arch,
				 .regs = &image->regs,
				 .walk = &image->walk,
				 .memory = &image->memory,
				 .tid = IMAGE_TID,
				 .max_depth = max_depth,
				 .capture = &capture,
				 .scratch = &scratch };
	free(image->merge.frames.items);
	memset(image->hidden, 0, sizeof(image->hidden));
	image->merge = (struct usp_merge){ .walk = &image->walk, .hidden = image->hidden };
	enum usp_capture result = usp_runtime_cpython.capture(image->state, &hold);
	if (result == USP_CAPTURE_FRAMES &&
	    !usp_runtime_cpython.decode(image->state, capture.data, capture.size, &image->merge))
		return USP_CAPTURE_DOUBT;
	return result;
}
