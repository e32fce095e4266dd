// The contents of ELF sections, however they are compressed.
#pragma once

#include "target/module_file.h"

enum usp_compression {
	USP_COMPRESSION_NONE,
	USP_COMPRESSION_ZLIB,
	USP_COMPRESSION_ZSTD,
};

struct usp_section {
	enum usp_compression compression;
	uint64_t file_off, stored_size; // Of the data, after any compression header.
	uint64_t size;
};

// False if the section lies outside the file or claims a size that its data cannot have.
// `is_zdebug` is for the old GNU form, which the section's name alone tells.
bool usp_section_describe(const struct usp_module *file, const Elf64_Shdr *header, bool is_zdebug,
			  struct usp_section *ret);
// Fills all `section->size` bytes of the buffer, or fails.
bool usp_section_read(const struct usp_module *file, const struct usp_section *section,
		      void *buffer);
// Adds the contents to a buffer, unless they are damaged or would take it past `max_size`.
bool usp_section_append(const struct usp_module *file, const Elf64_Shdr *header, size_t max_size,
			struct usp_buffer *buffer);
// The ELF file in .gnu_debugdata, which Fedora and its kin call MiniDebugInfo, or NULL.
struct usp_module *usp_section_open_mini_debug_info(const struct usp_module *file, Elf *elf);
