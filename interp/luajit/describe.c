// No name outlasts a capture. A collected prototype's address is soon another's, down to its
// name's address, so to check a remembered one would cost as much as to read it.
#include "describe.h"

#include "base/hash.h"

enum {
	NAME_SIZE_MAX = 256,
	PATH_SIZE_MAX = 1024,
	SOURCE_SIZE_MAX = 48, // A chunk that was given no name is named by its source.
	TEXT_SIZE_MAX = 1 << 20,
	READ_SIZE = 32,
	RECENT_COUNT = 64,
	PROTO_BYTES_WANTED = 1024,
};

struct describer {
	const struct usp_luajit_layout *layout;
	struct usp_luajit_prefetch *prefetch;
	struct usp_memory *memory;
	struct usp_buffer *capture;
	size_t text_start;
	bool failed;
	// Recursion repeats its frames, and a file its name.
	struct {
		uint64_t pc;
		struct usp_luajit_name name;
	} callees[RECENT_COUNT];
	struct {
		uint64_t key;
		uint32_t offset;
	} texts[RECENT_COUNT];
};

static struct usp_luajit_name name_from_call(struct describer *describer,
					     const struct usp_luajit_frame *caller)
{
	uint64_t pc = caller->proto.bytecode_addr + (uint64_t)caller->position * LJ_INSTRUCTION;
	size_t at = usp_hash_u64(pc) % RECENT_COUNT;
	if (describer->callees[at].pc != pc) {
		describer->callees[at].pc = pc;
		describer->callees[at].name = usp_luajit_proto_callee(
			describer->memory, &caller->proto, caller->position);
	}
	return describer->callees[at].name;
}

static bool is_lua_builtin(const struct usp_luajit_frame *frame)
{
	return frame->id == LJ_ID_LUA && frame->proto.first_line == LJ_BUILTIN_LINE;
}

static struct usp_luajit_name find_name(struct describer *describer,
					const struct usp_luajit_found *found, size_t index)
{
	const struct usp_luajit_frame *frame = &found->frames[index];
	const char *builtin = frame->id > LJ_ID_C ? describer->layout->builtins[frame->id] : NULL;
	if (!builtin && !is_lua_builtin(frame) && frame->proto.bytecode_addr &&
	    frame->caller == USP_LUAJIT_CALLER_LUA && index + 1 < found->frame_count &&
	    frame[1].id == LJ_ID_LUA)
		return name_from_call(describer, &frame[1]);
	return (struct usp_luajit_name){ .literal = builtin };
}

// The parts of prototypes that hold lines and names come last in them.
static void fetch_prototypes(struct describer *describer, const struct usp_luajit_found *found)
{
	uint64_t last = 0;
	for (size_t i = 0; i < found->frame_count; i++) {
		const struct usp_luajit_proto *proto = &found->frames[i].proto;
		if (found->frames[i].id != LJ_ID_LUA || proto->bytecode_addr == last)
			continue;
		last = proto->bytecode_addr;
		size_t size = USP_MIN(proto->size, PROTO_BYTES_WANTED);
		usp_luajit_prefetch_want(describer->prefetch,
					 last - LJ_PROTO_SIZE + proto->size - size, size);
		usp_luajit_prefetch_want(describer->prefetch,
					 proto->chunk_name_addr + LJ_STRING_TEXT, 1);
	}
	usp_luajit_prefetch_run(describer->prefetch);
}

static void copy_text(struct describer *describer, uint64_t addr, size_t size_max)
{
	for (size_t done = 0; done < size_max;) {
		// Aligned, so that no read reaches into a page that the text does not.
		char part[READ_SIZE];
		size_t size = USP_MIN(READ_SIZE - (addr + done) % READ_SIZE, size_max - done);
		if (!usp_memory_read(describer->memory, addr + done, part, size)) {
			describer->failed = true;
			return;
		}
		size_t length = strnlen(part, size);
		usp_buffer_append(describer->capture, part, length);
		if (length < size)
			return;
		done += size;
	}
}

static uint32_t add_text(struct describer *describer, struct usp_luajit_name name, size_t size_max)
{
	uint64_t key = name.literal ? ~(uint64_t)(uintptr_t)name.literal : name.addr;
	size_t at = usp_hash_u64(key) % RECENT_COUNT;
	size_t offset = describer->capture->size - describer->text_start;
	describer->failed |= offset > TEXT_SIZE_MAX;
	if (!key || describer->failed)
		return 0;
	if (describer->texts[at].key == key)
		return describer->texts[at].offset;
	if (name.literal)
		usp_buffer_append(describer->capture, name.literal, strlen(name.literal));
	else
		copy_text(describer, name.addr, size_max);
	usp_buffer_append(describer->capture, "", 1);
	describer->texts[at].key = key;
	return describer->texts[at].offset = offset;
}

static struct usp_luajit_captured_frame describe_frame(struct describer *describer,
						       const struct usp_luajit_frame *frame,
						       struct usp_luajit_name name)
{
	struct usp_luajit_captured_frame ret = { .name = add_text(describer, name, NAME_SIZE_MAX) };
	if (frame->id != LJ_ID_LUA)
		return ret;
	struct usp_luajit_name chunk = { .addr = frame->proto.chunk_name_addr + LJ_STRING_TEXT };
	char kind = 0;
	usp_memory_read(describer->memory, chunk.addr, &kind, 1);
	ret.chunk_name = add_text(describer, chunk,
				  kind == '@' || kind == '=' ? PATH_SIZE_MAX : SOURCE_SIZE_MAX);
	ret.first_line = frame->proto.first_line;
	ret.line = usp_luajit_proto_line(describer->memory, &frame->proto, frame->position);
	return ret;
}

// Whether a frame looks like the one before it.
static bool repeats(const struct usp_luajit_frame *frame, const struct usp_luajit_name *name)
{
	return frame->proto.bytecode_addr == frame[-1].proto.bytecode_addr &&
	       frame->position == frame[-1].position && name->addr == name[-1].addr &&
	       name->literal == name[-1].literal;
}

bool usp_luajit_describe(const struct usp_luajit_layout *layout,
			 struct usp_luajit_prefetch *prefetch, const struct usp_luajit_found *found,
			 struct usp_luajit_name *names, struct usp_buffer *capture)
{
	struct describer describer = { layout, prefetch, &prefetch->memory, .capture = capture };
	fetch_prototypes(&describer, found);
	for (size_t i = 0; i < found->frame_count; i++) {
		names[i] = find_name(&describer, found, i);
		if (names[i].addr)
			usp_luajit_prefetch_want(prefetch, names[i].addr, 1);
	}
	usp_luajit_prefetch_run(prefetch);

	struct usp_luajit_captured header = { found->cframe_count, found->frame_count,
					      .truncated = found->truncated };
	usp_buffer_extend(capture, sizeof(header));
	usp_buffer_append(capture, found->cframes, found->cframe_count * sizeof(*found->cframes));
	size_t frames_start = capture->size;
	usp_buffer_extend(capture, found->frame_count * sizeof(struct usp_luajit_captured_frame));
	describer.text_start = capture->size;
	usp_buffer_append(capture, "", 1);
	struct usp_luajit_captured_frame frame = { 0 };
	for (size_t i = 0; i < found->frame_count; i++) {
		if (!i || !repeats(&found->frames[i], &names[i]))
			frame = describe_frame(&describer, &found->frames[i], names[i]);
		memcpy(capture->data + frames_start + i * sizeof(frame), &frame, sizeof(frame));
	}
	header.marker = add_text(&describer, (struct usp_luajit_name){ 0, found->marker }, 0);
	memcpy(capture->data, &header, sizeof(header));
	return !describer.failed;
}
