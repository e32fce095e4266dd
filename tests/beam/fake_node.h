// A small node laid out in an array, for the unit test and the fuzzer. It has one module, `cart`,
// with the functions f0/0 to f3/3 on lines 10, 20, 30 and 40, and one process, `init`.
#pragma once

#include "../../interp/beam/node.h"

extern const struct usp_runtime usp_runtime_beam;

// Offsets in the array.
enum {
	FAKE_TEXT = 0x100, // Of the emulator.
	FAKE_GLOBALS = 0x400,
	FAKE_ATOM_TABLE = FAKE_GLOBALS + 0x80,
	FAKE_REGISTRY = FAKE_GLOBALS + 0x100,
	FAKE_SCHEDULER_POINTERS = FAKE_GLOBALS + 0x180,
	FAKE_GLOBALS_END = FAKE_GLOBALS + 0x200,
	FAKE_RANGE = 0x600,
	FAKE_BUCKET = 0x620,
	FAKE_SEGMENTS = 0x680,
	FAKE_ATOMS = 0x700,
	FAKE_FILE = 0xc00,
	FAKE_PROCESS = 0xd00,
	FAKE_SCHEDULERS = 0x1000,
	FAKE_HEAP = 0x1800,
	FAKE_HEND = 0x1c00,
	FAKE_REGISTERS = 0x1f00,
	FAKE_JIT = 0x2000,
	FAKE_EXIT = FAKE_JIT + 0x10,
	FAKE_STUB = FAKE_JIT + 0x40,
	FAKE_MODULE = FAKE_JIT + 0x100,
	FAKE_FUNCTIONS = FAKE_MODULE + 0x100,
	FAKE_FUNCTION_SIZE = 0x100,
	FAKE_FUNCTION_COUNT = 4,
	FAKE_LINES = FAKE_FUNCTIONS + FAKE_FUNCTION_COUNT * FAKE_FUNCTION_SIZE,
	FAKE_MD5 = FAKE_LINES + 0x100,
	FAKE_SIZE = 0x2800,
};

#define FAKE_BASE UINT64_C(0x10000000)
#define FAKE_AT(offset) (FAKE_BASE + (offset))
#define FAKE_ATOM(index) ((uint64_t)(index) << 6 | 0x0b)
#define FAKE_ENTRY(function) (FAKE_FUNCTIONS + (function)*FAKE_FUNCTION_SIZE + 40)
// Where the stack of a scheduler begins: 0 is the normal one, and 1 and 2 are dirty.
#define FAKE_THREAD(type) (FAKE_AT(FAKE_SIZE) + ((uint64_t)(type) << 20))
#define FAKE_PUT(fake, offset, ...) \
	memcpy((fake)->bytes + (offset), (uint64_t[]){ __VA_ARGS__ }, \
	       sizeof((uint64_t[]){ __VA_ARGS__ }))

struct fake_node {
	struct usp_memory memory;
	uint8_t bytes[FAKE_SIZE];
	struct usp_module *emulator;
	struct usp_beam_facts facts;
	struct usp_attachment attachment;
	struct usp_space *space;
	void *state;
};

static inline size_t fake_read(struct usp_memory *memory, uint64_t addr, void *buffer, size_t size)
{
	const struct fake_node *fake = USP_CONTAINER_OF(memory, struct fake_node, memory);
	uint64_t offset = addr - FAKE_BASE;
	if (offset >= FAKE_SIZE)
		return 0;
	size = USP_MIN(size, FAKE_SIZE - offset);
	memcpy(buffer, fake->bytes + offset, size);
	return size;
}

static inline void fake_put_hash(struct fake_node *fake, size_t offset, size_t name_offset,
				 const char *name)
{
	memcpy(fake->bytes + name_offset, name, strlen(name) + 1);
	FAKE_PUT(fake, offset, FAKE_AT(FAKE_TEXT), FAKE_AT(FAKE_TEXT));
	FAKE_PUT(fake, offset + 64, FAKE_AT(name_offset));
}

enum {
	FAKE_ATOM_INIT = 2,
	FAKE_ATOM_ERL_INIT,
	FAKE_ATOM_START,
	FAKE_ATOM_CART,
	FAKE_ATOM_F0,
};

static inline void fake_put_atoms(struct fake_node *fake)
{
	static const char *const atoms[] = {
		"false", "true", "init", "erl_init", "start",  "cart",		"f0",
		"f1",	 "f2",	 "f3",	 "proc_lib", "init_p", "$initial_call",
	};
	fake_put_hash(fake, FAKE_ATOM_TABLE, 0x200, "atom_tab");
	FAKE_PUT(fake, FAKE_ATOM_TABLE + 120, FAKE_AT(FAKE_SEGMENTS));
	FAKE_PUT(fake, FAKE_SEGMENTS, FAKE_AT(FAKE_SEGMENTS + 8));
	for (size_t i = 0; i < USP_COUNT(atoms); i++) {
		size_t offset = FAKE_ATOMS + 64 * i;
		FAKE_PUT(fake, FAKE_SEGMENTS + 8 + 8 * i, FAKE_AT(offset));
		FAKE_PUT(fake, offset + 16, i, strlen(atoms[i]), FAKE_AT(offset + 40));
		memcpy(fake->bytes + offset + 40, atoms[i], strlen(atoms[i]));
	}
}

static inline void fake_put_module(struct fake_node *fake)
{
	const size_t addresses = FAKE_LINES + 0x40, locations = FAKE_LINES + 0x80;
	FAKE_PUT(fake, FAKE_GLOBALS, FAKE_AT(FAKE_RANGE), 1, 1, FAKE_AT(FAKE_RANGE));
	FAKE_PUT(fake, FAKE_RANGE, FAKE_AT(FAKE_MODULE), FAKE_AT(FAKE_MD5 + 16));
	FAKE_PUT(fake, FAKE_MODULE, FAKE_FUNCTION_COUNT);
	FAKE_PUT(fake, FAKE_MODULE + 72, FAKE_AT(FAKE_LINES), FAKE_AT(FAKE_MD5));
	FAKE_PUT(fake, FAKE_LINES, FAKE_AT(FAKE_FILE), 2, FAKE_AT(locations));
	FAKE_PUT(fake, FAKE_FILE, FAKE_AT(FAKE_FILE + 16 + 1), 0, 'c' << 4 | 0xf, USP_BEAM_NIL);
	for (size_t i = 0; i <= FAKE_FUNCTION_COUNT; i++) {
		size_t info = FAKE_FUNCTIONS + i * FAKE_FUNCTION_SIZE;
		FAKE_PUT(fake, FAKE_MODULE + 96 + 8 * i, FAKE_AT(info));
		FAKE_PUT(fake, FAKE_LINES + 24 + 8 * i, FAKE_AT(addresses + 8 * i));
		FAKE_PUT(fake, addresses + 8 * i, FAKE_AT(info));
		fake->bytes[locations + 2 * i] = 10 * (i + 1);
		if (i < FAKE_FUNCTION_COUNT)
			FAKE_PUT(fake, info + 16, FAKE_ATOM(FAKE_ATOM_CART),
				 FAKE_ATOM(FAKE_ATOM_F0 + i), i);
	}
}

static inline void fake_put_process(struct fake_node *fake)
{
	const size_t entry = FAKE_BUCKET + 8;
	fake_put_hash(fake, FAKE_REGISTRY, 0x210, "process_reg");
	FAKE_PUT(fake, FAKE_REGISTRY + 96, FAKE_AT(FAKE_BUCKET));
	FAKE_PUT(fake, FAKE_BUCKET, FAKE_AT(entry), 0, 0, FAKE_AT(FAKE_PROCESS), 0,
		 FAKE_ATOM(FAKE_ATOM_INIT));
	FAKE_PUT(fake, FAKE_PROCESS, 3, 0, 0, 0, 0, FAKE_AT(entry));
	FAKE_PUT(fake, FAKE_PROCESS + 80, FAKE_AT(FAKE_HEAP), FAKE_AT(FAKE_HEND - 8));
	FAKE_PUT(fake, FAKE_PROCESS + 128, FAKE_AT(FAKE_HEAP), FAKE_AT(FAKE_HEND));
	FAKE_PUT(fake, FAKE_PROCESS + 440, USP_BEAM_NIL, FAKE_ATOM(FAKE_ATOM_ERL_INIT),
		 FAKE_ATOM(FAKE_ATOM_START), 2);
	FAKE_PUT(fake, FAKE_PROCESS + 640, 0x2a);
	FAKE_PUT(fake, FAKE_HEND - 8, FAKE_AT(FAKE_EXIT));
	for (size_t type = 0; type < 3; type++) {
		size_t offset = FAKE_SCHEDULERS + 0x200 * type;
		FAKE_PUT(fake, FAKE_SCHEDULER_POINTERS + 8 * type, FAKE_AT(offset));
		FAKE_PUT(fake, offset, FAKE_AT(FAKE_REGISTERS), 0, 0, 0, FAKE_THREAD(type));
		FAKE_PUT(fake, offset + 160, FAKE_BASE, FAKE_AT(FAKE_PROCESS), type, !type, !!type);
	}
}

static inline struct fake_node *fake_node_create(const struct usp_arch *arch)
{
	struct fake_node *fake = usp_zalloc(1, sizeof(*fake));
	fake->memory.read = fake_read;
	// Any file will do: nothing reads it.
	usp_error_destroy(usp_module_open("/proc/self/exe", &fake->emulator));
	fake->facts = (struct usp_beam_facts){ "fake", FAKE_GLOBALS,
					       FAKE_GLOBALS_END - FAKE_GLOBALS, false };
	fake->attachment = (struct usp_attachment){ arch, 1, fake->emulator, FAKE_BASE,
						    usp_code_table_create() };
	fake->space = usp_space_create();
	usp_space_put(&fake->space, &(struct usp_mapping){ .start = FAKE_BASE,
							   .end = FAKE_AT(FAKE_GLOBALS),
							   .module = fake->emulator });
	usp_space_put(&fake->space, &(struct usp_mapping){ .start = FAKE_AT(FAKE_JIT),
							   .end = FAKE_AT(FAKE_SIZE) });
	fake_put_atoms(fake);
	fake_put_module(fake);
	fake_put_process(fake);
	fake->state = usp_runtime_beam.attach(&fake->facts, &fake->attachment, NULL);
	return fake;
}

static inline void fake_node_destroy(struct fake_node *fake)
{
	usp_runtime_beam.detach(fake->state);
	usp_code_table_unref(fake->attachment.codes);
	usp_space_unref(fake->space);
	usp_module_unref(fake->emulator);
	free(fake);
}

static inline void fake_prepare(struct fake_node *fake)
{
	usp_runtime_beam.prepare(fake->state, fake->space, &fake->memory);
}

// Those of a scheduler in Erlang code.
static inline struct usp_regs fake_regs(const struct fake_node *fake, size_t pc, size_t sp)
{
	struct usp_regs regs = { .pc = FAKE_AT(pc) };
	bool arm64 = fake->attachment.arch == &usp_arch_arm64;
	usp_regs_set(&regs, fake->attachment.arch->sp_reg, FAKE_AT(FAKE_REGISTERS));
	usp_regs_set(&regs, arm64 ? 19 : USP_X86_RBX, FAKE_AT(FAKE_REGISTERS + (arm64 ? 0 : 64)));
	usp_regs_set(&regs, arm64 ? 20 : USP_X86_RSP, FAKE_AT(sp));
	usp_regs_set(&regs, arm64 ? 21 : USP_X86_R13, FAKE_AT(FAKE_PROCESS));
	return regs;
}

// Samples a thread whose native walk ends with `regs`. Appends "LABEL: INNERMOST:LINE ..." or
// "doubt" to `ret`.
static inline void fake_sample(struct fake_node *fake, const struct usp_regs *regs,
			       bool interrupted, struct usp_buffer *ret)
{
	const struct usp_arch *arch = fake->attachment.arch;
	struct usp_frame frames[3] = { [2] = { .pc = regs->pc,
					       .sp = regs->value[arch->sp_reg],
					       .mapping = usp_space_find(fake->space, regs->pc),
					       .interrupted = interrupted } };
	size_t count = interrupted ? 1 : 3;
	const struct usp_walk walk = { .frames = frames + 3 - count,
				       .count = count,
				       .capacity = count,
				       .stop = USP_STOP_NO_RULE,
				       .last_regs = *regs };
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer capture = { 0 };
	USP_CLEANUP(usp_buffer_deinit) struct usp_buffer scratch = { 0 };
	struct usp_hold hold = {
		.arch = arch,
		.space = fake->space,
		.regs = regs,
		.walk = &walk,
		.memory = &fake->memory,
		.max_depth = 32,
		.capture = &capture,
		.scratch = &scratch,
	};
	bool hidden[3] = { false };
	struct usp_merge merge = { .walk = &walk, .hidden = hidden };
	if (usp_runtime_beam.capture(fake->state, &hold) == USP_CAPTURE_FRAMES &&
	    usp_runtime_beam.decode(fake->state, capture.data, capture.size, &merge))
		usp_buffer_printf(ret, "%s:", merge.label_value ? merge.label_value : "");
	else
		usp_buffer_printf(ret, "doubt");
	usp_vector_each (frame, &merge.frames)
		usp_buffer_printf(ret, " %s:%u", frame->code->name, frame->line);
	free(merge.frames.items);
}
