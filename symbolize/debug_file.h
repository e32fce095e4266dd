// Finding the file that holds a module's debug information.
#pragma once

#include "target/module.h"

struct usp_debug_dirs {
	const char *const *items;
	size_t count;
};

// Whether the file has a section of that name, with its first '.' left off, compressed or not.
bool usp_debug_file_has(const struct usp_module *file, const char *section_name);
// A reference to a file of the same build with DWARF, or at least with a symbol table; or NULL.
struct usp_module *usp_debug_file_find(const struct usp_debug_dirs *dirs,
				       const struct usp_module *module);
// A reference to the file that dwz made of what `file` shares with others, or NULL.
struct usp_module *usp_debug_file_find_shared(const struct usp_debug_dirs *dirs,
					      const struct usp_module *module,
					      const struct usp_module *file);

typedef bool usp_debug_file_test(void *context, const struct usp_module *file);

// A reference to a .dwo or .dwp file that passes the test, or NULL. A relative name starts from
// `folder`, where the unit was compiled, unless that is NULL.
struct usp_module *usp_debug_file_find_part(const struct usp_debug_dirs *dirs,
					    const struct usp_module *module, const char *folder,
					    const char *name, usp_debug_file_test *test,
					    void *context);
