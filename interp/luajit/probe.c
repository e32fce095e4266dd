// Reads a build's offsets out of its interpreter. That is written in assembly (vm_x64.dasc,
// vm_arm64.dasc), so no compiler changes its instructions: only their displacements differ.
#include "layout.h"

const struct usp_luajit_abi usp_luajit_x86_64 = {
	.arch = &usp_arch_x86_64,
	.cframe_size = 80,
	.cframe_previous = 32,
	.cframe_thread = 16,
	.cframe_pc = 24,
	.cframe_results = 8,
	.saved_regs = { USP_X86_RBP, USP_X86_RBX, USP_X86_R15, USP_X86_R14 },
	.saved_count = 5,
	.base_reg = USP_X86_RDX,
	.pc_reg = USP_X86_RBX,
	.kept_base_reg = USP_X86_RBP,
};

const struct usp_luajit_abi usp_luajit_arm64 = {
	.arch = &usp_arch_arm64,
	.cframe_size = 208,
	.cframe_previous = 0,
	.cframe_thread = 16,
	.cframe_pc = 8,
	.cframe_results = 40,
	.saved_regs = { USP_ARM64_FP, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28 },
	.saved_count = 12,
	.base_reg = 19,
	.pc_reg = 21,
	.kept_base_reg = 19,
};

enum {
	GLOBAL_SIZE_MAX = 8192,
	TRACE_ROOM = 16, // What the interpreter takes from sp before it jumps to a trace.
};

static const char unknown_layout[] = "its structures are laid out in an unknown way";

struct probe {
	struct usp_luajit_layout *layout;
	const uint8_t *code;
	size_t size;
	bool failed; // Something that must be there is not.
};

// A pattern is bytes in hexadecimal, with ".." for any.
static bool matches(const struct probe *probe, size_t at, const char *pattern)
{
	for (; *pattern; pattern += 2, at++) {
		pattern += *pattern == ' ';
		if (at >= probe->size)
			return false;
		if (*pattern == '.')
			continue;
		const char *digits = "0123456789abcdef";
		if (digits[probe->code[at] >> 4] != pattern[0] ||
		    digits[probe->code[at] & 15] != pattern[1])
			return false;
	}
	return true;
}

// The code's size if there is no match.
static size_t find(const struct probe *probe, size_t from, const char *pattern)
{
	while (from < probe->size && !matches(probe, from, pattern))
		from++;
	return USP_MIN(from, probe->size);
}

static size_t require(struct probe *probe, size_t from, const char *pattern)
{
	size_t at = find(probe, from, pattern);
	probe->failed |= at == probe->size;
	return at;
}

static uint32_t word_at(const struct probe *probe, size_t at)
{
	return at < probe->size && probe->size - at >= 4 ? usp_luajit_field(probe->code, at, 4) : 0;
}

static void add_span(struct probe *probe, struct usp_luajit_span span)
{
	struct usp_luajit_layout *layout = probe->layout;
	probe->failed |= layout->span_count == USP_LUAJIT_SPANS_MAX;
	if (!probe->failed)
		layout->spans[layout->span_count++] = span;
}

static void add_fixed_span(struct probe *probe, size_t start, size_t end, unsigned depth,
			   unsigned saved_count)
{
	add_span(probe, (struct usp_luajit_span){ start, end, depth, saved_count, false, false });
}

static void add_exit_span(struct probe *probe, size_t start, size_t end, unsigned depth_at_call)
{
	add_span(probe, (struct usp_luajit_span){ start, end, depth_at_call, 0, false, true });
}

// The routines share the interpreter's FDE. They end where callbacks enter, if there are any.
static void add_routines(struct probe *probe, size_t start, size_t last_prologue,
			 unsigned saved_count)
{
	size_t end = last_prologue > start ? last_prologue : probe->size;
	add_span(probe,
		 (struct usp_luajit_span){ start, end, 8 * saved_count, saved_count, true, false });
}

// An instruction before which just so many words have been pushed.
static void add_pushed(struct probe *probe, size_t at, unsigned words)
{
	add_fixed_span(probe, at, at + 1, words * 8, words);
}

// Returns where the last prologue starts, which is that of FFI callbacks if there are any.
static size_t probe_x86_64_edges(struct probe *probe)
{
	const char *pushes = "53 4157 4156 4883ec28", *pops = "4883c428 415e 415f 5b 5d";
	size_t last = 0;
	for (size_t at = 1; (at = find(probe, at, pushes)) < probe->size; last = at++) {
		// A callback's stub has pushed rbp already.
		if (matches(probe, at - 1, "55"))
			add_pushed(probe, at - 1, 1);
		add_pushed(probe, at, 2);
		add_pushed(probe, at + 1, 3);
		add_pushed(probe, at + 3, 4);
		add_pushed(probe, at + 5, 5);
	}
	for (size_t at = 0; (at = find(probe, at, pops)) < probe->size; at++) {
		add_pushed(probe, at + 4, 5);
		add_pushed(probe, at + 6, 4);
		add_pushed(probe, at + 8, 3);
		add_pushed(probe, at + 9, 2);
		add_pushed(probe, at + 10, 1);
	}
	// fff_gcstep moves its return address out of the way, and back.
	add_pushed(probe, find(probe, 0, "5d 48892c24"), 1);
	add_pushed(probe, find(probe, 0, "488b2c24 55 c3") + 5, 1);
	return last;
}

static void probe_x86_64_traces(struct probe *probe)
{
	struct usp_luajit_layout *layout = probe->layout;
	const struct usp_luajit_abi *abi = layout->abi;
	// BC_JLOOP: mov rcx, [r14+traces]; mov rax, [rcx+rax*8]; mov rax, [rax+mcode]
	size_t at = find(probe, 0, "498b8e........ 488b04c1 488b40..");
	if (at == probe->size)
		return;
	probe->failed |= !matches(probe, at + 14, "58");
	layout->traces = layout->dispatch + word_at(probe, at + 3);
	at = require(probe, at, "498996........"); // mov [r14+jit_base], rdx
	layout->jit_base = layout->dispatch + word_at(probe, at + 3);
	at = require(probe, at, "4883ec10 4c89642410 4c896c2408 ffe0");
	add_fixed_span(probe, at + 4, at + 16, abi->cframe_size + TRACE_ROOM, abi->saved_count);
	// vm_exit_handler saves the exit's number and 30 registers, and ends with mov rsp, rcx.
	at = require(probe, 0, "4155 4154 4153 4152");
	add_exit_span(probe, at - (matches(probe, at - 4, "f30f1efa") ? 4 : 0),
		      require(probe, at, "4889cc") + 3, 32 * 8);
}

static const char *probe_x86_64(struct probe *probe)
{
	struct usp_luajit_layout *layout = probe->layout;
	if (find(probe, 0, "49c1fb2f") == probe->size) // sar r11, 47: a value's tag
		return "it was built with 32-bit references (without LJ_GC64)";
	require(probe, 0, "488b5520"); // mov rdx, L->base
	require(probe, 0, "483b4d30"); // cmp rcx, L->maxstack
	require(probe, 0, "4c8b7d38 4c2b7d28"); // L->stack - L->top
	require(probe, 0, "488b5d20"); // mov rbx, function->pc
	require(probe, 0, "4c8b7bb4"); // mov r15, prototype->k, from its bytecode
	// vm_call: add r14, dispatch; mov L->cframe, rsp; mov cur_L, rbp; mov vmstate, -1
	size_t at =
		require(probe, 0, "4981c6........ 48896550 4989ae........ 41c786........ffffffff");
	layout->dispatch = word_at(probe, at + 3);
	layout->running_thread = layout->dispatch + word_at(probe, at + 14);
	layout->vmstate = layout->dispatch + word_at(probe, at + 21);
	probe_x86_64_traces(probe);

	at = require(probe, 0, "48b8ffffffffffffff7f 66480f6ed0 48b80000000000003043"); // vm_floor
	add_routines(probe, at, probe_x86_64_edges(probe), 1);
	return probe->failed ? unknown_layout : NULL;
}

// The bits of a load or store with an unsigned offset, other than that offset.
static size_t find_access(const struct probe *probe, size_t from, uint32_t instruction)
{
	while (from < probe->size && (word_at(probe, from) & 0xffc003ff) != instruction)
		from += 4;
	return from;
}

static uint32_t require_access(struct probe *probe, size_t from, uint32_t instruction)
{
	size_t at = find_access(probe, from, instruction);
	probe->failed |= at >= probe->size;
	return (word_at(probe, at) >> 10 & 0xfff) << (instruction >> 30);
}

static size_t probe_arm64_edges(struct probe *probe)
{
	const unsigned size = probe->layout->abi->cframe_size;
	// sub sp, sp, #208; stp x29, x30, [sp, #192]
	const char *prologue = "ff4303d1 fd7b0ca9";
	size_t last = require(probe, 0, prologue);
	for (size_t at = 0; (at = find(probe, at, prologue)) < probe->size; last = at++) {
		bool landing_pad = (word_at(probe, at - 4) & 0xfffff01f) == 0xd503201f;
		add_fixed_span(probe, at - (landing_pad ? 4 : 0), at + 4, 0, 0);
		add_fixed_span(probe, at + 4, at + 8, size, 0);
		add_fixed_span(probe, at + 8, at + 48, size, 2);
	}
	// add sp, sp, #208
	for (size_t at = 0; (at = find(probe, at, "ff430391")) < probe->size; at++)
		add_fixed_span(probe, at + 4, at + 8, 0, 0);
	return last;
}

static void probe_arm64_traces(struct probe *probe)
{
	struct usp_luajit_layout *layout = probe->layout;
	const struct usp_luajit_abi *abi = layout->abi;
	size_t at = find(probe, 0, "ff4300d1 60031fd6"); // BC_JLOOP: sub sp, sp, #16; br x27
	if (at == probe->size)
		return;
	size_t start = at - USP_MIN(at, 7 * 4);
	require(probe, start, "9b2f40f9"); // ldr x27, trace->mcode
	layout->traces = require_access(probe, start, 0xf94002c0); // ldr x0, [x22, #traces]
	layout->jit_base = require_access(probe, start, 0xf90002d3); // str x19, [x22, #jit_base]
	add_fixed_span(probe, at + 4, at + 8, abi->cframe_size + TRACE_ROOM, abi->saved_count);
	// vm_exit_handler: from sub sp, sp, #512 to and sp, x1, #~3.
	at = require(probe, 0, "ff0308d1");
	add_exit_span(probe, at - (matches(probe, at - 4, "5f2403d5") ? 4 : 0),
		      require(probe, at, "3ff47e92") + 4, 512);
}

static const char *probe_arm64(struct probe *probe)
{
	struct usp_luajit_layout *layout = probe->layout;
	require(probe, 0, "f31240f9"); // ldr x19, L->base
	require(probe, 0, "e01a40f9"); // ldr x0, L->maxstack
	require(probe, 0, "1b1c40f9"); // ldr x27, L->stack
	require(probe, 0, "551040f9"); // ldr x21, function->pc
	require(probe, 0, "b4425bf8"); // ldur x20, prototype->k, from its bytecode
	size_t at = require(probe, 0, "fc0300f9 e82a00f9"); // vm_call links its frame to L->cframe
	layout->running_thread = require_access(probe, at, 0xf90002d7); // str x23, [x22, #cur_L]
	layout->vmstate = require_access(probe, at, 0xb90002da); // str w26, [x22, #vmstate]
	probe_arm64_traces(probe);

	at = require(probe, 0, "0300014a 7f000071"); // vm_modi
	add_routines(probe, at, probe_arm64_edges(probe), 0);
	return probe->failed ? unknown_layout : NULL;
}

static void probe_ffi_call(struct probe *probe, size_t start)
{
	if (probe->layout->abi == &usp_luajit_x86_64 && matches(probe, start, "55 4889e5 53")) {
		add_pushed(probe, start, 1);
		add_pushed(probe, start + 1, 2);
		add_pushed(probe, start + 4, 2);
		add_pushed(probe, find(probe, start, "488b5df8 c9 c3") + 5, 1);
	} else if (matches(probe, start, "f44fbea9 fd7b01a9 fd430091")) {
		// It pushes x19 and x20, and then a frame record.
		size_t end = find(probe, start, "fd7b41a9 f44fc2a8");
		add_fixed_span(probe, start, start + 4, 0, 0);
		add_fixed_span(probe, start + 4, start + 12, 32, 0);
		add_fixed_span(probe, end + 4, end + 8, 32, 3);
		add_fixed_span(probe, end + 8, end + 12, 0, 0);
	}
}

const char *usp_luajit_probe(struct usp_luajit_layout *layout, const uint8_t *code, size_t size)
{
	struct probe probe = { layout, code, USP_MIN(size, layout->interpreter_size), false };
	const char *fault =
		layout->abi == &usp_luajit_x86_64 ? probe_x86_64(&probe) : probe_arm64(&probe);
	if (fault)
		return fault;
	probe.size = size;
	probe_ffi_call(&probe, layout->interpreter_size);
	if (!layout->traces)
		layout->jit_base = layout->running_thread + 8;
	bool in_order = layout->vmstate < layout->running_thread &&
			layout->running_thread < layout->jit_base &&
			layout->jit_base < GLOBAL_SIZE_MAX && layout->traces < GLOBAL_SIZE_MAX;
	return in_order ? NULL : unknown_layout;
}

const struct usp_luajit_span *usp_luajit_span_of(const struct usp_luajit *vm,
						 const struct usp_frame *frame)
{
	const struct usp_luajit_layout *layout = vm->layout;
	uint64_t offset = usp_frame_address(frame) - vm->interpreter_addr;
	if (offset >= layout->interpreter_size + USP_LUAJIT_FFI_CALL_SIZE_MAX)
		return NULL;
	for (size_t i = 0; i < layout->span_count; i++) {
		if (offset >= layout->spans[i].start && offset < layout->spans[i].end)
			return &layout->spans[i];
	}
	return NULL;
}
