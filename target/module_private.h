// What the module*.c files share.
#pragma once

#include "target/module_cache.h"
#include "target/module_file.h"

#include <limits.h>

struct usp_module_slot_value {
	void *value;
	void (*destroy)(void *value);
};

// Only the atomic fields change once the module has left the thread that made it.
struct usp_module_state {
	struct usp_module module;
	struct usp_module_file file;
	struct usp_dynamic dynamic;
	bool is_elf; // By its first bytes; it may still be damaged.
	char soname[NAME_MAX + 1];
	uint64_t build_id_elf_vaddr; // 0 unless the note is loaded.
	// The file as it was when opened. This is `file.fd`, unless that is a private copy.
	int source_fd;
	struct stat source_status;
	atomic_uint refs;
	atomic_bool complained, overwritten;
	_Atomic(struct usp_module_slot_value *) slots[USP_MODULE_SLOT_COUNT];
};

static inline struct usp_module_state *usp_module_state(const struct usp_module *module)
{
	return USP_CONTAINER_OF(module, struct usp_module_state, module);
}

// module.c

struct usp_module *usp_module_create_unreadable(const char *path, const struct usp_build_id *id);

enum usp_source_state {
	USP_SOURCE_UNCHANGED,
	USP_SOURCE_UNLINKED,
	USP_SOURCE_WRITTEN,
};

// What has happened to the file since it was opened.
enum usp_source_state usp_module_source_state(const struct usp_module *module);
// Moves the module to a private copy of its file if that is small and may soon be rebuilt, or has
// section headers that libelf must not see. Call it before sharing the module.
void usp_module_preserve(struct usp_module *module);

// module_elf.c

// Whether libelf may see the section headers as they are now.
bool usp_module_sections_are_sound(const struct usp_module *module);
// Takes the section headers out of the header of a 64-bit ELF file.
bool usp_elf_file_drop_sections(int fd);
// Fills in what the headers say. Leaves the module unreadable if they are damaged.
void usp_module_parse(struct usp_module_state *state);
// For a module that has `fd`'s segments: the build id that the file has now.
struct usp_build_id usp_module_read_build_id(const struct usp_module *module, int fd,
					     uint64_t *elf_vaddr_ret);
uint64_t usp_module_bias(const struct usp_module *module, const struct usp_mapping_report *report);

// module_image.c

// Our own vDSO, which is that of every 64-bit process on this kernel. NULL if there is none.
struct usp_module *usp_module_of_vdso(void);
// Puts a file together from what a process has mapped of it. NULL if it cannot be read.
struct usp_module *usp_module_of_memory(const struct usp_mapping_report *report, const char *path);

enum usp_likeness {
	USP_LIKENESS_UNKNOWN,
	USP_LIKENESS_SAME,
	USP_LIKENESS_DIFFERENT,
};

// Compares the module's build id, or else the start of its code, with the process's memory.
enum usp_likeness usp_module_compare_with_memory(const struct usp_module *module,
						 const struct usp_mapping_report *report);

// module_find.c

// The file whose identity is the mapping's, or NULL with the cause. `path` is the report's, without
// the kernel's additions.
struct usp_module *usp_module_find(const struct usp_module_search *search,
				   const struct usp_mapping_report *report, const char *path,
				   const char **cause_ret);
