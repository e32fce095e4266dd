// Puts captured frames in place of the interpreter's native ones.
#include "base/text.h"
#include "capture.h"
#include "proto.h"

enum {
	SOURCE_SHOWN_MAX = 40,
};

struct decoder {
	struct usp_luajit *vm;
	struct usp_merge *merge;
	const struct usp_luajit_captured *header;
	const struct usp_luajit_captured_frame *frames;
	const char *text;
	struct usp_luajit_captured_cframe *cframes; // By address.
	bool *placed; // For each of them.
	struct usp_buffer name, file;
	struct usp_luajit_captured_frame last; // Recursion repeats it.
	const struct usp_code *last_code;
};

static void decoder_deinit(struct decoder *decoder)
{
	free(decoder->cframes);
	free(decoder->placed);
	usp_buffer_deinit(&decoder->name);
	usp_buffer_deinit(&decoder->file);
}

static void append_utf8(struct usp_buffer *buffer, const char *text, const char *end)
{
	const char *ascii = text;
	while (text < end && (signed char)*text > 0)
		text++;
	usp_buffer_append(buffer, ascii, text - ascii);
	while (*text && text < end)
		usp_utf8_append(buffer, usp_utf8_next(&text));
}

// As Lua's messages show it, but with a path in full.
static void append_chunk_name(struct usp_buffer *buffer, const char *chunk)
{
	if (*chunk == '@' || *chunk == '=') {
		append_utf8(buffer, chunk + 1, chunk + strlen(chunk));
		return;
	}
	size_t length = strcspn(chunk, "\r\n\t");
	length = USP_MIN(length, SOURCE_SHOWN_MAX);
	usp_buffer_printf(buffer, "[string \"");
	append_utf8(buffer, chunk, chunk + length);
	usp_buffer_printf(buffer, "%s\"]", chunk[length] ? "..." : "");
}

static const char *lua_builtin_name(const struct usp_luajit_layout *layout, const char *name)
{
	for (size_t i = 0; i < layout->lua_builtins.count; i++) {
		const char *full = layout->lua_builtins.items[i], *dot = strchr(full, '.');
		if (dot && strcmp(dot + 1, name) == 0)
			return full;
	}
	return name;
}

static const struct usp_code *intern(struct decoder *decoder,
				     struct usp_luajit_captured_frame frame)
{
	const char *name = decoder->text + frame.name, *chunk = decoder->text + frame.chunk_name;
	struct usp_code code = { .language = USP_LANGUAGE_LUA };
	decoder->name.size = decoder->file.size = 0;
	if (frame.first_line == LJ_BUILTIN_LINE) {
		name = lua_builtin_name(decoder->vm->layout, chunk);
	} else if (frame.chunk_name) {
		append_chunk_name(&decoder->file, chunk);
		code.first_line = frame.first_line;
	}
	append_utf8(&decoder->name, name, name + strlen(name));
	code.name = *name ? usp_buffer_text(&decoder->name) : "?";
	code.file = usp_buffer_text(&decoder->file);
	return usp_code_intern(decoder->vm->codes, &code);
}

static bool add_frame(struct decoder *decoder, struct usp_luajit_captured_frame frame,
		      size_t native_index)
{
	// A C function without a name has only its native frame.
	if (!frame.name && !frame.chunk_name)
		return true;
	if (memcmp(&frame, &decoder->last, sizeof(frame)) != 0)
		decoder->last_code = intern(decoder, frame);
	decoder->last = frame;
	if (decoder->last_code)
		*usp_vector_add(&decoder->merge->frames) =
			(struct usp_interp_frame){ decoder->last_code, frame.line, native_index };
	return decoder->last_code;
}

// The collector and the compiler start in the innermost run of LuaJIT's own native frames. A C
// function of the host's may lie between that and the Lua frames.
static size_t marker_index(const struct decoder *decoder, size_t native_index)
{
	const struct usp_frame *frames = decoder->merge->walk->frames;
	bool seen = false;
	for (size_t i = 0; i < native_index; i++) {
		bool own = frames[i].mapping && frames[i].mapping->module == decoder->vm->module;
		if (seen && !own)
			return i;
		seen |= own;
	}
	return native_index;
}

static bool place(struct decoder *decoder, size_t index, size_t native_index)
{
	const struct usp_luajit_captured_cframe *cframe = &decoder->cframes[index];
	struct usp_luajit_captured_frame marker = { .name = decoder->header->marker };
	decoder->placed[index] = true;
	for (size_t i = cframe->first_frame; i < cframe->first_frame + cframe->frame_count; i++) {
		if ((!i && !add_frame(decoder, marker, marker_index(decoder, native_index))) ||
		    !add_frame(decoder, decoder->frames[i], native_index))
			return false;
	}
	return true;
}

static int compare_cframes(const void *a, const void *b)
{
	return USP_COMPARE(((const struct usp_luajit_captured_cframe *)a)->addr,
			   ((const struct usp_luajit_captured_cframe *)b)->addr);
}

// The count of C frames if the native frame holds none of them.
static size_t find_cframe(const struct decoder *decoder, const struct usp_frame *native)
{
	size_t count = decoder->header->cframe_count;
	struct usp_luajit_captured_cframe key = {
		.addr = native->cfa - decoder->vm->layout->abi->cframe_size,
	};
	const struct usp_luajit_captured_cframe *found =
		bsearch(&key, decoder->cframes, count, sizeof(key), compare_cframes);
	return found ? (size_t)(found - decoder->cframes) : count;
}

// Those that lie beyond the end of the native walk. Any other is at odds with it.
static bool place_rest(struct decoder *decoder)
{
	const struct usp_walk *walk = decoder->merge->walk;
	for (size_t i = 0; i < decoder->header->cframe_count; i++) {
		if (decoder->placed[i])
			continue;
		if (walk->stop == USP_STOP_ROOT ||
		    decoder->cframes[i].addr < walk->frames[walk->count - 1].sp ||
		    !place(decoder, i, walk->count))
			return false;
	}
	return true;
}

static bool merge_frames(struct decoder *decoder)
{
	const struct usp_luajit *vm = decoder->vm;
	struct usp_merge *merge = decoder->merge;
	bool complete = true;
	for (size_t i = 0; i < merge->walk->count; i++) {
		const struct usp_frame *native = &merge->walk->frames[i];
		bool interprets = usp_luajit_in_interpreter(vm, native);
		merge->hidden[i] |= interprets;
		if (!complete || !usp_luajit_may_hold_cframe(vm, native))
			continue;
		size_t index = find_cframe(decoder, native);
		if (index == decoder->header->cframe_count) {
			complete = !interprets;
			continue;
		}
		merge->hidden[i] = true;
		if (decoder->placed[index] || !place(decoder, index, i))
			return false;
	}
	merge->truncated |= decoder->header->truncated;
	return complete ? place_rest(decoder) : decoder->header->truncated;
}

bool usp_luajit_decode(struct usp_luajit *vm, const void *capture, size_t size,
		       struct usp_merge *merge)
{
	const struct usp_luajit_captured *header = capture;
	if (size < sizeof(*header))
		return false;
	const struct usp_luajit_captured_cframe *cframes = (const void *)(header + 1);
	USP_CLEANUP(decoder_deinit)
	struct decoder decoder = {
		.vm = vm,
		.merge = merge,
		.header = header,
		.frames = (const void *)(cframes + header->cframe_count),
		.cframes = usp_zalloc(header->cframe_count + 1, sizeof(*cframes)),
		.placed = usp_zalloc(header->cframe_count + 1, sizeof(bool)),
	};
	decoder.text = (const char *)(decoder.frames + header->frame_count);
	memcpy(decoder.cframes, cframes, header->cframe_count * sizeof(*cframes));
	qsort(decoder.cframes, header->cframe_count, sizeof(*cframes), compare_cframes);
	return merge_frames(&decoder);
}
