// The LuaJIT reader over a small Lua state that the input damages, and its probes over the input.
#include "../../interp/luajit/proto.h"
#include "base/cursor.h"
#include "fuzz.h"

#include <assert.h>

extern const struct usp_runtime usp_runtime_luajit;

// Where the objects lie. All addresses lead into one image, which repeats.
enum {
	IMAGE_SIZE = 0x1000,
	THREAD = 0x10000,
	GLOBAL = 0x10060,
	TRACES = 0x100a0,
	STRING = 0x100c0,
	FUNCTION = 0x10100,
	PROTO = 0x10140,
	BYTECODE = PROTO + LJ_PROTO_SIZE,
	CONSTANTS = BYTECODE + 40,
	LINES = CONSTANTS + 8,
	TRACE = 0x10200,
	IR = 0x10280, // Of reference 0x8000.
	SNAPSHOTS = 0x102a0,
	ENTRIES = 0x102c0,
	STACK = 0x10300,
	OUTER_BASE = STACK + 32,
	INNER_BASE = OUTER_BASE + 16,
	GLOBALS = 0x10380,
	NODE = 0x103c0,
	C_STACK = 0x10400,
	CFRAME = C_STACK + 16,
	SAMPLE = 0x10500, // The pc, a word of flags, and the registers.
	TRACE_CODE = 0x20000,
	INTERPRETER = 0x30000,
	HOST_CODE = 0x40000,
};

enum { NATIVE_FRAMES_MAX = 8 };

#define TAGGED_FUNCTION (~(uint64_t)LJ_TYPE_FUNCTION << LJ_TAG_SHIFT | FUNCTION)

static uint8_t image[IMAGE_SIZE];

static void put(uint64_t addr, uint64_t value, size_t size)
{
	memcpy(image + addr % IMAGE_SIZE, &value, size);
}

static uint64_t get(uint64_t addr)
{
	return usp_luajit_field(image, addr % IMAGE_SIZE, 8);
}

// function f() f() if a < b then f() end end
static void build_function(void)
{
	static const uint32_t code[] = {
		LJ_OP_JMP + 1, LJ_OP_GGET, LJ_OP_CALL, LJ_OP_ISLT, LJ_OP_JMP | 0x8002u << 16,
		LJ_OP_GGET,    LJ_OP_CALL, LJ_OP_RET,
	};
	put(STRING + LJ_STRING_TEXT, '=' | 'f' << 8, 3);
	put(FUNCTION + LJ_OBJECT_TYPE, LJ_TYPE_FUNCTION, 1);
	put(FUNCTION + LJ_FUNCTION_BYTECODE, BYTECODE, 8);
	put(PROTO + LJ_OBJECT_TYPE, LJ_TYPE_PROTO, 1);
	const uint64_t fields[][2] = {
		{ 12, USP_COUNT(code) }, { 32, CONSTANTS }, { 48, 1 },
		{ 56, TRACE - PROTO },	 { 64, STRING },    { 72, 7 },
		{ 80, LINES },		 { 88, LINES + 8 }, { 96, LINES + 16 },
	};
	for (size_t i = 0; i < USP_COUNT(fields); i++)
		put(PROTO + fields[i][0], fields[i][1], 4);
	memcpy(image + BYTECODE % IMAGE_SIZE, code, sizeof(code));
	put(CONSTANTS - 8, STRING, 8);
	put(FUNCTION + 16, GLOBALS, 8);
	put(GLOBALS + 40, NODE, 8);
	put(NODE, TAGGED_FUNCTION, 8);
	put(NODE + 8, STRING, 8);
}

// It loops, and its second snapshot stands in an inlined call.
static void build_trace(void)
{
	put(TRACES + 8, TRACE, 8);
	put(TRACE + LJ_OBJECT_TYPE, LJ_TYPE_TRACE | 2 << 8, 3);
	const uint64_t fields[][2] = {
		{ 48, SNAPSHOTS },  { 56, ENTRIES }, { 84, 256 },
		{ 88, TRACE_CODE }, { 96, 4 },	     { 104, 1 },
	};
	for (size_t i = 0; i < USP_COUNT(fields); i++)
		put(TRACE + fields[i][0], fields[i][1], 4);
	put(TRACE + 32, IR - 8 * (uint64_t)0x8000, 8);
	put(IR - 8, FUNCTION, 8);
	put(SNAPSHOTS + 4, 0x8000, 2);
	put(SNAPSHOTS + 12, 2 | (uint64_t)0x8000 << 32 | (uint64_t)8 << 48, 8);
	put(SNAPSHOTS + 22, 2, 1);
	put(ENTRIES, (BYTECODE + 4) << 8, 8);
	put(ENTRIES + 8, 2 << 24 | 0x7ffe, 4);
	put(ENTRIES + 12, 3 << 24 | 0x7ffd, 4);
	put(IR - 16, BYTECODE + 12, 8);
	put(ENTRIES + 16, (BYTECODE + 28) << 8 | 2, 8);
}

static void build_image(const struct usp_luajit_layout *layout, bool in_trace)
{
	const struct usp_luajit_abi *abi = layout->abi;

	memset(image, 0, sizeof(image));
	build_function();
	build_trace();
	put(THREAD + LJ_OBJECT_TYPE, LJ_TYPE_THREAD, 1);
	put(THREAD + LJ_THREAD_GLOBAL, GLOBAL, 8);
	put(THREAD + LJ_THREAD_BASE, INNER_BASE, 8);
	put(THREAD + LJ_THREAD_STACK, STACK, 8);
	put(THREAD + LJ_THREAD_MAXSTACK, STACK + 0x8000, 8);
	put(THREAD + LJ_THREAD_CFRAME, CFRAME, 8);
	put(GLOBAL + layout->vmstate, in_trace ? 1 : LJ_STATE_INTERPRETER, 4);
	put(GLOBAL + layout->jit_base, in_trace ? INNER_BASE : 0, 8);
	put(GLOBAL + layout->traces, TRACES, 8);
	put(OUTER_BASE - 16, TAGGED_FUNCTION, 8);
	put(OUTER_BASE - 8, 16 | 1, 8);
	put(INNER_BASE - 16, TAGGED_FUNCTION, 8);
	put(INNER_BASE - 8, BYTECODE + 12, 8);
	put(CFRAME + abi->cframe_thread, THREAD, 8);
	put(CFRAME + abi->cframe_size - 8, HOST_CODE, 8);
	put(SAMPLE, in_trace ? TRACE_CODE + 100 : INTERPRETER + 100, 8);
	put(SAMPLE + 16 + 8 * abi->arch->sp_reg, in_trace ? C_STACK : CFRAME, 8);
	put(SAMPLE + 16 + 8 * abi->base_reg, INNER_BASE, 8);
	put(SAMPLE + 16 + 8 * abi->pc_reg, BYTECODE + 8, 8);
}

static void unwind(void *state, const struct usp_arch *arch, struct usp_memory *memory,
		   struct usp_regs regs, struct usp_walk *walk)
{
	static struct usp_module module;
	static const struct usp_mapping file = { INTERPRETER, UINT64_MAX, .module = &module };
	uint64_t flags = get(SAMPLE + 8);
	walk->stop = flags & 1 ? USP_STOP_NO_RULE : USP_STOP_ROOT;
	// A leaf in another file, if the sample is to be at a call.
	if (flags & 2)
		walk->frames[walk->count++] =
			(struct usp_frame){ .pc = HOST_CODE, .mapping = &file };
	while (walk->count < walk->capacity) {
		struct usp_frame *frame = &walk->frames[walk->count];
		*frame = (struct usp_frame){
			.pc = regs.pc,
			.sp = regs.value[arch->sp_reg],
			.function = regs.pc & -(uint64_t)IMAGE_SIZE,
			.mapping = regs.pc >= INTERPRETER ? &file : NULL,
			.interrupted = !walk->count++,
		};
		if (flags & 4 ||
		    usp_runtime_luajit.step(state, walk, memory, &regs) != USP_STEP_CALLER)
			break;
		frame->cfa = regs.value[arch->sp_reg];
	}
}

// Returns how many Lua frames the image's sample has.
static size_t read_sample(struct usp_luajit_layout *layout)
{
	const struct usp_arch *arch = layout->abi->arch;
	struct usp_attachment attachment = { .arch = arch, .codes = usp_code_table_create() };
	void *state = usp_runtime_luajit.attach(layout, &attachment, NULL);
	struct fuzz_memory fake = fuzz_memory_of(image, sizeof(image));
	struct usp_regs regs = { .pc = get(SAMPLE), .known = ~(uint32_t)(get(SAMPLE + 8) >> 32) };
	memcpy(regs.value, image + (SAMPLE + 16) % IMAGE_SIZE, sizeof(regs.value));

	struct usp_frame frames[NATIVE_FRAMES_MAX];
	struct usp_walk walk = { .frames = frames, .capacity = USP_COUNT(frames) };
	unwind(state, arch, &fake.memory, regs, &walk);
	static struct usp_buffer capture, scratch;
	capture.size = scratch.size = 0;
	struct usp_hold hold = {
		.arch = arch,
		.regs = &regs,
		.walk = &walk,
		.memory = &fake.memory,
		.max_depth = 64 - image[(SAMPLE + 9) % IMAGE_SIZE] % 64,
		.capture = &capture,
		.scratch = &scratch,
	};
	bool hidden[NATIVE_FRAMES_MAX] = { 0 };
	struct usp_merge merge = { .walk = &walk, .hidden = hidden };
	if (usp_runtime_luajit.capture(state, &hold) == USP_CAPTURE_FRAMES &&
	    usp_runtime_luajit.decode(state, capture.data, capture.size, &merge)) {
		for (size_t i = 1; i < merge.frames.count; i++)
			assert(merge.frames.items[i - 1].native_index <=
			       merge.frames.items[i].native_index);
	}
	free(merge.frames.items);
	usp_runtime_luajit.detach(state);
	usp_code_table_unref(attachment.codes);
	return merge.frames.count;
}

static void probe(const struct usp_luajit_abi *abi, const uint8_t *data, size_t size)
{
	struct usp_luajit_layout *layout = usp_zalloc(1, sizeof(*layout));
	layout->abi = abi;
	layout->interpreter_size = size - size / 4;
	usp_luajit_probe(layout, data, size);
	usp_luajit_name_builtins(layout, data, size);
	usp_luajit_layout_destroy(layout);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct usp_cursor cur = usp_cursor_of(data, size);
	uint8_t mode, width;
	if (!usp_cursor_u8(&cur, &mode))
		return 0;
	struct usp_luajit_layout layout = {
		.abi = mode & 1 ? &usp_luajit_arm64 : &usp_luajit_x86_64,
		.interpreter_elf_vaddr = INTERPRETER,
		.interpreter_size = IMAGE_SIZE,
		.vmstate = 8,
		.jit_base = 16,
		.traces = 24,
		.spans = { { 0, 32, 256, .leaves_trace = true },
			   { 32, 64, 8, 1, .is_routine = true } },
		.span_count = 2,
	};
	if (mode >= 0xf0) {
		probe(layout.abi, cur.next, usp_cursor_left(&cur));
		return 0;
	}
	bool in_trace = mode & 2;
	build_image(&layout, in_trace);
	// Without this, a change to the reader could leave the fuzzer at its first check.
	assert(size > 1 || read_sample(&layout) >= 2);
	for (uint16_t at; usp_cursor_u16(&cur, &at) && usp_cursor_u8(&cur, &width);)
		usp_cursor_copy(&cur, image + at % (SAMPLE % IMAGE_SIZE + 512), 1 + width % 8);
	read_sample(&layout);
	return 0;
}
