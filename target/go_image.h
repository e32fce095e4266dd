// Finds the Go runtime's own structures in a file.
#pragma once

#include "target/module.h"

// The first word of a table, by the release that began its layout.
#define USP_GO_MAGIC_1_18 UINT32_C(0xfffffff0)
#define USP_GO_MAGIC_1_20 UINT32_C(0xfffffff1)

enum { USP_GO_MODULE_WORDS = 56 };

struct usp_go_image {
	uint64_t table_elf_vaddr;
	uint64_t table_size; // At most.
	uint64_t module_data[USP_GO_MODULE_WORDS]; // The start of runtime.moduledata, or zeroes.
};

bool usp_go_image_find(const struct usp_module *module, struct usp_go_image *ret);
