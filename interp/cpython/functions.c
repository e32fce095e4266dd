// Recognises the dispatch loop's cold parts and the garbage collector, which no stripped file
// names.
//
// Machine code is scanned for the bit patterns of branches, without being decoded. So one match
// proves nothing: it takes several each way, or one that hits a function's start or a given string.
#include "cpython.h"

enum {
	FUNCTION_SIZE_MAX = 1 << 20,
	// A dispatch loop smaller than this has its opcodes elsewhere.
	DISPATCH_SIZE_MIN = 20 << 10,
	PROLOGUE_SIZE_MAX = 1024,
	// So many branches lead into a cold part, and so many back.
	COLD_BRANCHES_MIN = 3,
	TARGET_MAX = 256,
	CANDIDATE_MAX = 48,
	ARM64_PAIR_DISTANCE_MAX = 16,
	RODATA_MAX = 64 << 20,
};

enum edge {
	EDGE_NONE,
	EDGE_CALL,
	EDGE_JUMP,
};

struct text {
	uint64_t start;
	struct usp_buffer bytes;
	bool is_arm64;
};

static void text_deinit(struct text *text)
{
	usp_buffer_deinit(&text->bytes);
}

static struct text read_text(const struct usp_module *module, uint64_t start, uint64_t size)
{
	struct text text = { .start = start, .is_arm64 = module->machine == EM_AARCH64 };
	void *room = usp_buffer_extend(&text.bytes, size);
	text.bytes.size = usp_module_read(module, start, room, size);
	return text;
}

static int64_t sign_extend(uint64_t value, unsigned bits)
{
	return (int64_t)(value << (64 - bits)) >> (64 - bits);
}

// Looks at the four bytes at `offset`: an instruction on arm64, and a displacement on x86_64.
static enum edge edge_at(const struct text *text, size_t offset, uint64_t *target_ret)
{
	const uint8_t *bytes = text->bytes.data + offset;
	uint32_t word = usp_py_u32(bytes, 0);
	if (text->is_arm64) {
		*target_ret = text->start + offset + sign_extend(word, 26) * 4;
		if (offset % 4 || (word & 0x7c000000) != 0x14000000) // b or bl
			return EDGE_NONE;
		return word >> 31 ? EDGE_CALL : EDGE_JUMP;
	}
	*target_ret = text->start + offset + 4 + (int32_t)word;
	if (offset >= 1 && bytes[-1] == 0xe8)
		return EDGE_CALL;
	bool is_conditional = offset >= 2 && bytes[-2] == 0x0f && (bytes[-1] & 0xf0) == 0x80;
	return is_conditional || (offset >= 1 && bytes[-1] == 0xe9) ? EDGE_JUMP : EDGE_NONE;
}

struct target {
	uint64_t start, end;
	unsigned inner_branches; // To anywhere but its start, which is where a tail call goes.
};

static struct target *target_around(struct usp_module *module, uint64_t addr,
				    struct target *targets, size_t *count)
{
	for (size_t i = 0; i < *count; i++) {
		if (targets[i].start <= addr && addr < targets[i].end)
			return &targets[i];
	}
	struct target found = { 0 };
	if (*count == TARGET_MAX || !usp_unwind_function(module, addr, &found.start, &found.end))
		return NULL;
	targets[*count] = found;
	return &targets[(*count)++];
}

static void add_part(struct usp_py_function *function, uint64_t start, uint64_t end)
{
	if (function->part_count == USP_PY_FUNCTION_PARTS)
		return;
	function->parts[function->part_count].start = start;
	function->parts[function->part_count++].end = end;
}

// Whether the code jumps into the middle of `hot`, as only another part of it would.
static bool jumps_back(const struct usp_module *module, const struct target *part,
		       const struct text *hot)
{
	if (part->end - part->start > FUNCTION_SIZE_MAX)
		return false;
	USP_CLEANUP(text_deinit)
	struct text text = read_text(module, part->start, part->end - part->start);
	uint64_t addr;
	unsigned count = 0;
	for (size_t offset = 0; offset + 4 <= text.bytes.size; offset++)
		count += edge_at(&text, offset, &addr) == EDGE_JUMP && addr != hot->start &&
			 addr - hot->start < hot->bytes.size;
	return count >= COLD_BRANCHES_MIN;
}

static bool is_part_of(const struct usp_module *module, const struct target *part,
		       const struct text *hot)
{
	// Some builds have all of the dispatch loop but its start in the cold part.
	if (hot->bytes.size < PROLOGUE_SIZE_MAX && part->end - part->start > DISPATCH_SIZE_MIN)
		return true;
	return part->inner_branches >= COLD_BRANCHES_MIN && jumps_back(module, part, hot);
}

static struct usp_py_function with_cold_parts(struct usp_module *module, uint64_t start,
					      uint64_t end)
{
	struct usp_py_function function = { 0 };
	if (end - start > FUNCTION_SIZE_MAX)
		return function;
	add_part(&function, start, end);
	function.frame_pointer_distance = usp_py_frame_pointer_distance(module, start);
	USP_CLEANUP(text_deinit) struct text text = read_text(module, start, end - start);
	struct target targets[TARGET_MAX], *target;
	size_t count = 0;
	uint64_t addr;
	for (size_t offset = 0; offset + 4 <= text.bytes.size; offset++) {
		if (edge_at(&text, offset, &addr) == EDGE_JUMP && (addr < start || addr >= end) &&
		    (target = target_around(module, addr, targets, &count)))
			target->inner_branches += addr != target->start;
	}
	for (size_t i = 0; i < count; i++) {
		if (is_part_of(module, &targets[i], &text))
			add_part(&function, targets[i].start, targets[i].end);
	}
	return function;
}

// adrp, and soon after it an add of the offset within the page.
static bool arm64_refers_at(const struct text *text, size_t offset, uint64_t addr)
{
	uint32_t word = usp_py_u32(text->bytes.data, offset);
	int64_t pages = sign_extend((word >> 5 & 0x7ffff) << 2 | (word >> 29 & 3), 21);
	if (offset % 4 || (word & 0x9f000000) != 0x90000000 ||
	    ((text->start + offset) >> 12) + pages != addr >> 12)
		return false;
	uint32_t add = 0x91000000 | (addr & 0xfff) << 10 | (word & 31) << 5;
	for (size_t i = 1; i <= ARM64_PAIR_DISTANCE_MAX && offset + 4 * i + 4 <= text->bytes.size;
	     i++) {
		if ((usp_py_u32(text->bytes.data, offset + 4 * i) & ~31u) == add)
			return true;
	}
	return false;
}

static bool refers_to(const struct text *text, uint64_t addr)
{
	for (size_t offset = 0; offset + 4 <= text->bytes.size; offset++) {
		int32_t word = usp_py_u32(text->bytes.data, offset);
		if (text->is_arm64
			    ? arm64_refers_at(text, offset, addr)
			    : (uint64_t)word == addr || text->start + offset + 4 + word == addr)
			return true;
	}
	return false;
}

struct call_graph {
	struct usp_module *module;
	struct target functions[CANDIDATE_MAX]; // In the order of their distance from the first.
	size_t count;
};

static void add_function(struct call_graph *graph, uint64_t addr)
{
	struct target found = { 0 };
	for (size_t i = 0; i < graph->count; i++) {
		if (graph->functions[i].start == addr)
			return;
	}
	if (graph->count < CANDIDATE_MAX &&
	    usp_unwind_function(graph->module, addr, &found.start, &found.end) &&
	    found.start == addr)
		graph->functions[graph->count++] = found;
}

// Whether the function uses the string. If not, its callees join the graph.
static bool visit(struct call_graph *graph, const struct usp_py_function *function, uint64_t string)
{
	for (size_t i = 0; i < function->part_count; i++) {
		uint64_t start = function->parts[i].start, addr;
		USP_CLEANUP(text_deinit)
		struct text text = read_text(graph->module, start, function->parts[i].end - start);
		if (refers_to(&text, string))
			return true;
		for (size_t offset = 0; offset + 4 <= text.bytes.size; offset++) {
			if (edge_at(&text, offset, &addr) != EDGE_NONE)
				add_function(graph, addr);
		}
	}
	return false;
}

static uint64_t find_string(const struct text *rodata, const char *prefix)
{
	const uint8_t *found = rodata->bytes.size ? memmem(rodata->bytes.data, rodata->bytes.size,
							   prefix, strlen(prefix))
						  : NULL;
	return found ? rodata->start + (found - rodata->bytes.data) : 0;
}

// The collector is the function under PyGC_Collect that can print this for gc.DEBUG_STATS.
static struct usp_py_function find_collector(struct usp_module *module, const struct text *rodata)
{
	struct call_graph graph = { .module = module };
	uint64_t entry, string = find_string(rodata, "gc: collecting generation ");
	if (string && usp_module_symbol(module, "PyGC_Collect", &entry, NULL))
		add_function(&graph, entry);
	for (size_t i = 0; i < graph.count; i++) {
		struct usp_py_function function =
			with_cold_parts(module, graph.functions[i].start, graph.functions[i].end);
		if (visit(&graph, &function, string))
			return function;
	}
	return (struct usp_py_function){ 0 };
}

static uint64_t size_of(const struct usp_py_function *function)
{
	uint64_t size = 0;
	for (size_t i = 0; i < function->part_count; i++)
		size += function->parts[i].end - function->parts[i].start;
	return size;
}

void usp_py_find_functions(struct usp_module *module, uint64_t eval_elf_vaddr, uint64_t eval_size,
			   struct usp_py_facts *facts)
{
	uint64_t start = 0, size = 0;
	usp_module_section(module, ".rodata", &start, &size);
	USP_CLEANUP(text_deinit)
	struct text rodata = read_text(module, start, USP_MIN(size, RODATA_MAX));
	facts->eval = with_cold_parts(module, eval_elf_vaddr, eval_elf_vaddr + eval_size);
	facts->collector = find_collector(module, &rodata);
	facts->tail_calls = facts->minor >= 14 && size_of(&facts->eval) < DISPATCH_SIZE_MIN;
	facts->has_jit = facts->minor >= 13 && find_string(&rodata, "JIT %s (%d)");
	if (facts->has_jit && usp_module_export(module, "_PyJIT_Entry", &start, &size))
		facts->jit_entry = with_cold_parts(module, start, start + size);
	for (size_t i = 0; i < module->segment_count; i++) {
		const struct usp_segment *segment = &module->segments[i];
		if (segment->type == PT_LOAD && segment->flags & PF_X)
			add_part(&facts->text, segment->elf_vaddr,
				 segment->elf_vaddr + segment->file_size);
	}
}

bool usp_py_in_function(const struct usp_py_process *process,
			const struct usp_py_function *function, uint64_t target_addr)
{
	uint64_t elf_vaddr = target_addr - process->attachment.bias;
	for (size_t i = 0; i < function->part_count; i++) {
		if (function->parts[i].start <= elf_vaddr && elf_vaddr < function->parts[i].end)
			return true;
	}
	return false;
}

size_t usp_py_next_call(const struct usp_py_process *process,
			const struct usp_py_function *function, const struct usp_walk *walk,
			size_t first)
{
	for (size_t i = first; i < walk->count; i++) {
		if (usp_py_in_function(process, function, usp_frame_address(&walk->frames[i])))
			return i;
	}
	return walk->count;
}

size_t usp_py_count_evals(const struct usp_py_process *process, const struct usp_walk *walk,
			  size_t first, size_t end)
{
	size_t count = 0;
	for (size_t i = first; i < end; i++)
		count += usp_py_in_function(process, &process->facts->eval,
					    usp_frame_address(&walk->frames[i]));
	return count;
}
