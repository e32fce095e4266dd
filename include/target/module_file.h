// The files behind and beside modules. A target chooses their names and may swap them at any time.
#pragma once

#include "target/module.h"

#include <sys/stat.h>

enum usp_links {
	USP_LINKS_FOLLOWED,
	USP_LINKS_REFUSED, // In any part of the path.
};

// An O_PATH descriptor, or -1 with errno set. Unless `root_fd` is AT_FDCWD, neither `path` nor a
// link in it leads out of that folder.
int usp_path_locate(int root_fd, const char *path, enum usp_links links);
// Opens a regular file that is not empty for reading, or gives -1 with errno set. Whatever else is
// at `path`, such as a FIFO or a device, is never opened.
int usp_file_open(int root_fd, const char *path, enum usp_links links, struct stat *status_ret);
// Returns how many bytes it read before the end of the file or an error.
size_t usp_file_read(int fd, uint64_t file_off, void *buffer, size_t size);
// An O_PATH descriptor of the root of a process that sees other files than we do, or -1.
int usp_foreign_root_open(pid_t tid);

enum usp_debuginfod_kind {
	USP_DEBUGINFOD_DEBUG_FILE,
	USP_DEBUGINFOD_PROGRAM,
};

// A descriptor of the file from the servers in DEBUGINFOD_URLS, or -1. It may take long.
int usp_debuginfod_fetch(const struct usp_build_id *id, enum usp_debuginfod_kind kind);
// Where `perf record` keeps the files that it saw, for the caller to free.
char *usp_perf_cache_folder(void);

// Takes over `fd`, a regular file. One that is no ELF file gives an unreadable module.
struct usp_module *usp_module_adopt(int fd, const char *path);
// A module of a copy of these bytes, or NULL.
struct usp_module *usp_module_of_bytes(const void *bytes, size_t size, const char *path);

struct usp_module_file {
	int fd; // Of the module's bytes; -1 if it is unreadable.
	uint64_t size;
	uid_t owner;
	// O_PATH descriptors of the target's root and of the file's folder in it. Both are -1 if
	// the target sees the files that we see.
	int root_fd, folder_fd;
	bool sections_damaged; // Then the module has no sections.
	const char *fault; // Why the module is unreadable.
};

// The descriptors last as long as the module.
const struct usp_module_file *usp_module_file(const struct usp_module *module);

// Where the dynamic segment says that the exports are. Any address may be 0.
struct usp_dynamic {
	uint64_t symbols_elf_vaddr, strings_elf_vaddr, strings_size;
	uint64_t gnu_hash_elf_vaddr, hash_elf_vaddr, versions_elf_vaddr;
	uint64_t soname_offset;
};

const struct usp_dynamic *usp_module_dynamic(const struct usp_module *module);
// The length of .dynsym, from the hash tables.
size_t usp_module_dynamic_symbol_count(const struct usp_module *module);

// The first section with this name and with bytes in the file, or NULL.
Elf_Scn *usp_elf_section(Elf *elf, const char *name, Elf64_Shdr *header_ret);
// The bytes of a section, or NULL if it is damaged or over `max_size`.
Elf_Data *usp_elf_section_data(Elf_Scn *section, uint64_t max_size);

static inline void usp_elf_endp(Elf **elf)
{
	elf_end(*elf);
}

static inline void usp_module_unrefp(struct usp_module **module)
{
	usp_module_unref(*module);
}
