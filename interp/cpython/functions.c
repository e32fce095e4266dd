// Recognises the dispatch loop and the garbage collector, which no stripped file names.
#include "cpython.h"

enum {
	FUNCTION_SIZE_MAX = 1 << 20,
	// A dispatch loop smaller than this has its opcodes elsewhere.
	DISPATCH_SIZE_MIN = 20 << 10,
	CANDIDATE_MAX = 48,
	ARM64_PAIR_DISTANCE_MAX = 16,
	RODATA_MAX = 64 << 20,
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

static struct usp_py_function function_of(struct usp_module *module, struct usp_routine_part hot)
{
	return (struct usp_py_function){ usp_routine_with_cold_parts(module, hot),
					 usp_py_frame_pointer_distance(module, hot.start) };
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

static bool uses_string(const struct usp_module *module, const struct usp_routine *routine,
			uint64_t string)
{
	for (size_t i = 0; i < USP_ROUTINE_PARTS && routine->parts[i].size; i++) {
		USP_CLEANUP(text_deinit)
		struct text text = read_text(module, routine->parts[i].start,
					     USP_MIN(routine->parts[i].size, FUNCTION_SIZE_MAX));
		if (refers_to(&text, string))
			return true;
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
	struct usp_routine_part candidates[CANDIDATE_MAX]; // By their distance from the first.
	uint64_t entry, string = find_string(rodata, "gc: collecting generation ");
	size_t count = string && usp_module_symbol(module, "PyGC_Collect", &entry, NULL) &&
		       usp_routine_part_at(module, entry, &candidates[0]);
	for (size_t i = 0; i < count; i++) {
		struct usp_py_function function = function_of(module, candidates[i]);
		if (uses_string(module, &function.routine, string))
			return function;
		count = usp_routine_callees(module, &function.routine, candidates, count,
					    CANDIDATE_MAX);
	}
	return (struct usp_py_function){ 0 };
}

void usp_py_find_functions(struct usp_module *module, uint64_t eval_elf_vaddr, uint64_t eval_size,
			   struct usp_py_facts *facts)
{
	uint64_t start = 0, size = 0;
	usp_module_section(module, ".rodata", &start, &size);
	USP_CLEANUP(text_deinit)
	struct text rodata = read_text(module, start, USP_MIN(size, RODATA_MAX));
	facts->eval = function_of(module, (struct usp_routine_part){ eval_elf_vaddr, eval_size });
	facts->collector = find_collector(module, &rodata);
	facts->tail_calls =
		facts->minor >= 14 && usp_routine_size(&facts->eval.routine) < DISPATCH_SIZE_MIN;
	facts->has_jit = facts->minor >= 13 && find_string(&rodata, "JIT %s (%d)");
	if (facts->has_jit && usp_module_export(module, "_PyJIT_Entry", &start, &size))
		facts->jit_entry = function_of(module, (struct usp_routine_part){ start, size });
	for (size_t i = 0; i < module->segment_count; i++) {
		const struct usp_segment *segment = &module->segments[i];
		if (segment->type == PT_LOAD && segment->flags & PF_X)
			usp_routine_add_part(&facts->text.routine,
					     (struct usp_routine_part){ segment->elf_vaddr,
									segment->file_size });
	}
}

bool usp_py_in_function(const struct usp_py_process *process,
			const struct usp_py_function *function, uint64_t target_addr)
{
	return usp_routine_has(&function->routine, target_addr - process->attachment.bias);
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
