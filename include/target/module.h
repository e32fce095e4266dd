// A mapped file. Shared by all processes that map it, immutable, and usable from any thread.
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#include <libelf.h>
#include <sys/types.h>

enum { USP_BUILD_ID_MAX = 64 };

struct usp_build_id {
	uint8_t size; // 0 if there is none.
	uint8_t bytes[USP_BUILD_ID_MAX];
};

// Room for the longest build id in hexadecimal.
struct usp_build_id_text {
	char hex[2 * USP_BUILD_ID_MAX + 1];
};

static inline bool usp_build_id_equal(const struct usp_build_id *a, const struct usp_build_id *b)
{
	return a->size == b->size && memcmp(a->bytes, b->bytes, a->size) == 0;
}

struct usp_build_id_text usp_build_id_format(const struct usp_build_id *id);

struct usp_segment {
	uint32_t type, flags; // PT_* and PF_*.
	uint64_t elf_vaddr, file_off, file_size, memory_size;
};

// Where the folders above keep what they work out about a file.
enum usp_module_slot {
	USP_MODULE_SLOT_UNWIND,
	USP_MODULE_SLOT_INTERP,
	USP_MODULE_SLOT_SYMBOLIZE,
	USP_MODULE_SLOT_COUNT,
};

struct usp_module {
	uint64_t id; // From 1, and never reused, so it can key a cache.
	const char *path; // As the target named it.
	const char *name; // Without the folder, and as programs link to it: "libz.so.1".
	struct usp_build_id build_id;
	// False if the file is gone, damaged or not the mapped one. Then an "ELF address" is a file
	// offset, and the module has no segments, sections or symbols.
	bool readable;
	bool is_32_bit;
	uint16_t machine; // EM_*.
	uint64_t entry_elf_vaddr;
	const struct usp_segment *segments;
	size_t segment_count;
};

// For tools and tests. Mapped files come from a module cache.
struct usp_error *usp_module_open(const char *path, struct usp_module **ret);
struct usp_module *usp_module_ref(struct usp_module *module);
void usp_module_unref(struct usp_module *module);

// A libelf handle for the caller alone, who ends it before the module goes; NULL on failure.
// It reads and never maps, so a file that shrinks cannot raise SIGBUS.
Elf *usp_module_open_elf(const struct usp_module *module);
// Reads the file's bytes behind an address. Returns how many, which the segment's end may limit.
size_t usp_module_read(const struct usp_module *module, uint64_t elf_vaddr, void *buffer,
		       size_t size);
// Whether the file still holds what was mapped. Ask after reading through a libelf handle: a file
// can be overwritten in place. The other functions here ask by themselves.
bool usp_module_intact(const struct usp_module *module);
// Tells the user what is wrong with the file, unless something has been said of it before.
void usp_module_complain(const struct usp_module *module, const char *fault);
// Finds the address of a section that is loaded.
bool usp_module_section(const struct usp_module *module, const char *name, uint64_t *elf_vaddr_ret,
			uint64_t *size_ret);
// Finds a symbol that the module defines in .dynsym. Cheap enough to ask of every file.
// `size_ret` may be NULL.
bool usp_module_export(const struct usp_module *module, const char *name, uint64_t *elf_vaddr_ret,
		       uint64_t *size_ret);
// The same, and then by a scan of .symtab.
bool usp_module_symbol(const struct usp_module *module, const char *name, uint64_t *elf_vaddr_ret,
		       uint64_t *size_ret);

// NULL until filled. Takes no lock.
void *usp_module_slot(const struct usp_module *module, enum usp_module_slot slot);
// Fills an empty slot and returns what the slot holds: if another thread came first, `value` is
// destroyed. Otherwise `destroy` runs when the module goes.
void *usp_module_fill_slot(struct usp_module *module, enum usp_module_slot slot, void *value,
			   void (*destroy)(void *value));
