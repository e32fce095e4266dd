#include "binary.h"

#include "unwind/unwind.h"

#include <capstone/capstone.h>

enum {
	MAX_FUNCTION_SIZE = 1 << 20,
	MAX_TARGETS = 64,
	// The loop has some 200 instructions to carry out. What enters it has a few lines.
	MIN_LOOP_SIZE = 8192,
	MAX_EXEC_SIZE = 16384,
	DURING_GC_BIT = 5, // In rb_objspace.flags (gc.c).
};

// Goes through the instructions of one function. Operands are read as text, which has the same
// form on both architectures and in every version of Capstone.
struct listing {
	csh handle;
	cs_insn *instruction;
	uint8_t *bytes;
	const uint8_t *next;
	size_t left;
	uint64_t elf_vaddr;
};

static void listing_init(struct listing *listing, const struct usp_module *module, uint64_t start,
			 uint64_t size)
{
	*listing = (struct listing){ .elf_vaddr = start };
	bool x86 = module->machine == EM_X86_64;
	usp_capstone_prepare();
	if (size > MAX_FUNCTION_SIZE || cs_open(x86 ? CS_ARCH_X86 : CS_ARCH_ARM64,
						x86 ? CS_MODE_64 : CS_MODE_ARM, &listing->handle))
		return;
	cs_option(listing->handle, CS_OPT_SKIPDATA, CS_OPT_ON);
	listing->instruction = cs_malloc(listing->handle);
	listing->next = listing->bytes = usp_alloc(size + 1);
	listing->left = usp_module_read(module, start, listing->bytes, size);
}

static void listing_deinit(struct listing *listing)
{
	free(listing->bytes);
	if (listing->instruction)
		cs_free(listing->instruction, 1);
	if (listing->handle)
		cs_close(&listing->handle);
}

static const cs_insn *listing_next(struct listing *listing)
{
	bool more = listing->instruction &&
		    cs_disasm_iter(listing->handle, &listing->next, &listing->left,
				   &listing->elf_vaddr, listing->instruction);
	return more ? listing->instruction : NULL;
}

// The number at the start of an operand, or 0.
static uint64_t number_at(const char *text)
{
	return strtoull(text + strspn(text, "+, #"), NULL, 0);
}

static size_t list_callees(struct usp_module *module, struct usp_routine_part caller,
			   struct usp_routine_part ret[MAX_TARGETS])
{
	return usp_routine_callees(module, &(struct usp_routine){ { caller } }, ret, 0,
				   MAX_TARGETS);
}

static size_t list_exec_candidates(struct usp_module *module,
				   struct usp_routine_part ret[MAX_TARGETS])
{
	uint64_t elf_vaddr;
	if (usp_module_export(module, "rb_vm_exec", &elf_vaddr, NULL))
		return usp_routine_part_at(module, elf_vaddr, ret);
	// It is private from 3.3 on, but calls setjmp and so is never inlined.
	struct usp_routine_part caller;
	if (!usp_module_export(module, "rb_iseq_eval", &elf_vaddr, NULL) ||
	    !usp_routine_part_at(module, elf_vaddr, &caller))
		return 0;
	return list_callees(module, caller, ret);
}

static bool find_dispatch(struct usp_module *module, struct usp_ruby_binary *binary)
{
	struct usp_routine_part candidates[MAX_TARGETS], callees[MAX_TARGETS];
	struct usp_routine_part exec = { 0 }, loop = { 0 };
	for (size_t i = list_exec_candidates(module, candidates); i--;) {
		if (candidates[i].size > MAX_EXEC_SIZE)
			continue;
		for (size_t k = list_callees(module, candidates[i], callees); k--;) {
			if (callees[k].size > loop.size) {
				exec = candidates[i];
				loop = callees[k];
			}
		}
	}
	if (loop.size < MIN_LOOP_SIZE)
		return false;
	binary->exec = usp_routine_with_cold_parts(module, exec);
	binary->loop = usp_routine_with_cold_parts(module, loop);
	return true;
}

// An exported function that returns a field at the end of a chain of pointers.
struct getter {
	uint32_t outer_offset, offset; // Those of its last two loads.
	unsigned shift;
};

static struct getter read_getter(struct usp_module *module, const char *name)
{
	struct getter getter = { 0 };
	uint64_t start, size;
	if (!usp_module_export(module, name, &start, &size))
		return getter;
	USP_CLEANUP(listing_deinit) struct listing listing;
	listing_init(&listing, module, start, size);
	for (const cs_insn *next; (next = listing_next(&listing));) {
		const char *source = strchr(next->op_str, ','),
			   *address = strchr(next->op_str, '[');
		bool loads = usp_starts_with(next->mnemonic, "mov") ||
			     usp_starts_with(next->mnemonic, "ldr");
		if (!source)
			continue;
		if (loads && address && address > source && !strstr(address, "rip") &&
		    !strstr(address, "sp") && !strstr(address, "bp")) {
			uint64_t offset = number_at(address + strcspn(address, "+,]"));
			getter.outer_offset = getter.offset;
			getter.offset = offset < USP_RUBY_MAX_FIELD_OFFSET ? offset : 0;
		} else if (!strcmp(next->mnemonic, "shr")) {
			getter.shift = number_at(source);
		} else if (!strcmp(next->mnemonic, "ubfx")) {
			getter.shift = number_at(source + strcspn(source, "#"));
		}
	}
	return getter;
}

// rb_objspace is in no header, and its place in rb_vm_t changes between patch releases.
static void find_collector(struct usp_module *module, struct usp_ruby_binary *binary)
{
	struct getter during = read_getter(module, "rb_during_gc");
	struct getter count = read_getter(module, "rb_gc_count");
	if (!during.outer_offset || during.shift != DURING_GC_BIT)
		return;
	binary->vm_objspace = during.outer_offset;
	binary->objspace_flags = during.offset;
	// If it ends at the objspace, the count is loaded by a function that it calls.
	if (count.offset != during.outer_offset)
		binary->objspace_count = count.offset;
}

bool usp_ruby_read_binary(struct usp_module *module, struct usp_ruby_binary *ret)
{
	*ret = (struct usp_ruby_binary){ 0 };
	find_collector(module, ret);
	return find_dispatch(module, ret);
}
