// Recognises LuaJIT in a file, which may be a stripped host that exports none of it.
#include "base/cursor.h"
#include "layout.h"

#include <ctype.h>

enum {
	CHUNK_SIZE = 64 * 1024,
	SEARCH_MAX = 256 << 20,
	INTERPRETER_MIN = 12 * 1024,
	INTERPRETER_MAX = 64 * 1024,
	LIBRARIES_REACH = 256 * 1024, // How far apart the libraries' descriptions may lie.

	INDEX_HEADER_SIZE = 12,
	FDE_START = 8,
	FDE_LENGTH = 12,
	FDE_PROGRAM = 17,
	SIGNATURE_SIZE = 10,
};

// The interpreter is hand-written and has one FDE, whose program describes a whole frame before
// the first instruction. No compiler writes that for a function of this size.
static const uint8_t *signature_of(const struct usp_luajit_abi *abi)
{
	return (const uint8_t *)(abi == &usp_luajit_x86_64
					 ? "\x0e\x50\x86\x02\x83\x03\x8f\x04\x8e\x05"
					 : "\x9e\x01\x9d\x02\x93\x03\x94\x04\x95\x05");
}

static bool search(const struct usp_module *module, uint64_t elf_vaddr, uint64_t size,
		   const void *needle, size_t needle_size, uint64_t *ret)
{
	USP_CLEANUP(usp_freep) uint8_t *chunk = usp_alloc(CHUNK_SIZE);
	size = USP_MIN(size, SEARCH_MAX);
	for (uint64_t done = 0; done < size; done += CHUNK_SIZE - needle_size) {
		size_t got = usp_module_read(module, elf_vaddr + done, chunk,
					     USP_MIN(size - done, CHUNK_SIZE));
		const uint8_t *found = memmem(chunk, got, needle, needle_size);
		if (found)
			*ret = elf_vaddr + done + (found - chunk);
		if (found || got < CHUNK_SIZE)
			return found;
	}
	return false;
}

// Returns the segment in which it found the text. Constants come after code, so those go first.
static const struct usp_segment *search_constants(const struct usp_module *module, const char *text,
						  uint64_t *ret)
{
	for (size_t i = module->segment_count; i--;) {
		const struct usp_segment *segment = &module->segments[i];
		if (segment->type == PT_LOAD && !(segment->flags & PF_W) &&
		    search(module, segment->elf_vaddr, segment->file_size, text, strlen(text), ret))
			return segment;
	}
	return NULL;
}

static bool try_fde(const struct usp_module *module, uint64_t elf_vaddr,
		    struct usp_luajit_layout *layout)
{
	uint8_t fde[FDE_PROGRAM + SIGNATURE_SIZE];
	if (usp_module_read(module, elf_vaddr, fde, sizeof(fde)) != sizeof(fde) ||
	    memcmp(fde + FDE_PROGRAM, signature_of(layout->abi), SIGNATURE_SIZE) != 0)
		return false;
	layout->interpreter_elf_vaddr =
		elf_vaddr + FDE_START + (int32_t)usp_luajit_field(fde, FDE_START, 4);
	layout->interpreter_size = usp_luajit_field(fde, FDE_LENGTH, 4);
	return layout->interpreter_size >= INTERPRETER_MIN &&
	       layout->interpreter_size <= INTERPRETER_MAX;
}

// The index has eight bytes for each function, and only the few long ones need a look.
static bool search_index(const struct usp_module *module, const struct usp_segment *index,
			 struct usp_luajit_layout *layout)
{
	USP_CLEANUP(usp_freep) uint8_t *chunk = usp_alloc(CHUNK_SIZE);
	uint64_t size = USP_MIN(index->file_size, SEARCH_MAX);
	int32_t start, fde, last_start = INT32_MAX, last_fde = 0;
	for (uint64_t done = INDEX_HEADER_SIZE; done < size; done += CHUNK_SIZE) {
		size_t got = usp_module_read(module, index->elf_vaddr + done, chunk,
					     USP_MIN(size - done, CHUNK_SIZE));
		struct usp_cursor cur = usp_cursor_of(chunk, got);
		while (usp_cursor_s32(&cur, &start) && usp_cursor_s32(&cur, &fde)) {
			if ((int64_t)start - last_start >= INTERPRETER_MIN &&
			    try_fde(module, index->elf_vaddr + last_fde, layout))
				return true;
			last_start = start;
			last_fde = fde;
		}
	}
	return try_fde(module, index->elf_vaddr + last_fde, layout);
}

static bool find_interpreter(const struct usp_module *module, struct usp_luajit_layout *layout)
{
	for (size_t i = 0; i < module->segment_count; i++) {
		if (module->segments[i].type == PT_GNU_EH_FRAME)
			return search_index(module, &module->segments[i], layout);
	}
	// A static executable has no index.
	uint64_t start, size, found;
	if (!usp_module_section(module, ".eh_frame", &start, &size))
		return false;
	for (uint64_t at = start;
	     at - start < size && search(module, at, size - (at - start), signature_of(layout->abi),
					 SIGNATURE_SIZE, &found);
	     at = found + SIGNATURE_SIZE) {
		if (try_fde(module, found - FDE_PROGRAM, layout))
			return true;
	}
	return false;
}

static void find_version(const struct usp_module *module, struct usp_luajit_layout *layout)
{
	char *version = layout->version;
	size_t length = strlen(strcpy(version, "LuaJIT"));
	uint64_t found;
	if (!search_constants(module, "LuaJIT 2.", &found))
		return;
	size_t got = usp_module_read(module, found, version, sizeof(layout->version) - 1);
	for (length++; length < got && isgraph((unsigned char)version[length]);)
		length++;
	version[length] = '\0';
}

static void find_builtins(const struct usp_module *module, struct usp_luajit_layout *layout)
{
	uint64_t found;
	const struct usp_segment *segment = search_constants(module, "Fassert\xc3nil", &found);
	if (!segment)
		return;
	uint64_t start = found - USP_MIN(found - segment->elf_vaddr, LIBRARIES_REACH);
	USP_CLEANUP(usp_freep) uint8_t *bytes = usp_alloc(2 * LIBRARIES_REACH);
	usp_luajit_name_builtins(layout, bytes,
				 usp_module_read(module, start, bytes, 2 * LIBRARIES_REACH));
}

static const char *probe(const struct usp_module *module, struct usp_luajit_layout *layout)
{
	size_t size = layout->interpreter_size + USP_LUAJIT_FFI_CALL_SIZE_MAX;
	USP_CLEANUP(usp_freep) uint8_t *code = usp_alloc(size);
	return usp_luajit_probe(layout, code,
				usp_module_read(module, layout->interpreter_elf_vaddr, code, size));
}

struct usp_luajit_layout *usp_luajit_layout_create(struct usp_module *module)
{
	const struct usp_arch *arch = usp_arch_for_machine(module->machine);
	if (!module->readable || module->is_32_bit || !arch)
		return NULL;
	struct usp_luajit_layout layout = {
		.abi = arch == &usp_arch_x86_64 ? &usp_luajit_x86_64 : &usp_luajit_arm64,
	};
	bool found = find_interpreter(module, &layout);
	uint64_t exported;
	if (!found && !usp_module_export(module, "luaJIT_setmode", &exported, NULL))
		return NULL;
	find_version(module, &layout);
	const char *fault = found ? probe(module, &layout)
				  : "its interpreter has no unwind table of a known form";
	if (fault) {
		usp_notice("%s in %s: %s; its Lua frames are not shown", layout.version,
			   module->path, fault);
		return NULL;
	}
	find_builtins(module, &layout);
	return memcpy(usp_alloc(sizeof(layout)), &layout, sizeof(layout));
}

void usp_luajit_layout_destroy(struct usp_luajit_layout *layout)
{
	if (!layout)
		return;
	for (size_t i = 0; i < USP_LUAJIT_BUILTIN_IDS; i++)
		free(layout->builtins[i]);
	usp_vector_each (name, &layout->lua_builtins)
		free(*name);
	free(layout->lua_builtins.items);
	free(layout);
}
