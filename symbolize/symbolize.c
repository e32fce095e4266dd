#include "symbolize/symbolize.h"

#include "debug_file.h"
#include "dwarf_names.h"
#include "plt.h"

#include "target/go_table.h"
#include "target/module_file.h"

enum {
	// Enough that callers which hop between modules do not load each again and again.
	MAX_DEBUG_INFOS = 32,
	MAX_IDLE_DEBUG_SIZE = 16 << 20,
	MAX_GO_CALLS = 64,
};

// What a module itself says. Kept in its slot, and immutable.
struct module_names {
	struct usp_symbol_table functions;
	struct usp_plt plt;
	struct usp_go_table *go;
};

// What takes a search, or much memory.
struct debug_info {
	struct debug_info *next; // The one used before.
	struct usp_module *module, *file;
	struct usp_dwarf_names *dwarf;
	struct usp_symbol_table functions; // Those of `file`, once the module's own have failed.
	bool dwarf_loaded, functions_loaded;
};

struct usp_symbolizer {
	struct usp_debug_dirs dirs;
	struct usp_demangler demangler;
	struct usp_symbol_list list;
	struct usp_buffer stub_name;
	struct debug_info *debug_infos;
	const char *kallsyms_path; // NULL once it has been read.
	struct usp_symbol_table kernel;
};

static void debug_infos_destroy(struct debug_info *info)
{
	for (struct debug_info *next; info; info = next) {
		next = info->next;
		usp_dwarf_names_destroy(info->dwarf);
		usp_symbol_table_deinit(&info->functions);
		usp_module_unref(info->file);
		usp_module_unref(info->module);
		free(info);
	}
}

static struct debug_info *debug_info_create(const struct usp_debug_dirs *dirs,
					    struct usp_module *module)
{
	struct debug_info *info = usp_zalloc(1, sizeof(*info));
	info->module = usp_module_ref(module);
	info->file = usp_debug_file_has(module, "debug_info") ? usp_module_ref(module)
							      : usp_debug_file_find(dirs, module);
	info->functions_loaded = !info->file || info->file == module;
	return info;
}

struct usp_symbolizer *usp_symbolizer_create(const char *const *debug_dirs, size_t debug_dir_count)
{
	struct usp_symbolizer *symbolizer = usp_zalloc(1, sizeof(*symbolizer));
	symbolizer->dirs = (struct usp_debug_dirs){ debug_dirs, debug_dir_count };
	symbolizer->kallsyms_path = "/proc/kallsyms";
	return symbolizer;
}

void usp_symbolizer_destroy(struct usp_symbolizer *symbolizer)
{
	if (!symbolizer)
		return;
	debug_infos_destroy(symbolizer->debug_infos);
	usp_demangler_deinit(&symbolizer->demangler);
	usp_symbol_table_deinit(&symbolizer->kernel);
	usp_buffer_deinit(&symbolizer->stub_name);
	free(symbolizer->list.items);
	free(symbolizer);
}

void usp_symbolizer_trim(struct usp_symbolizer *symbolizer)
{
	debug_infos_destroy(symbolizer->debug_infos);
	symbolizer->debug_infos = NULL;
}

static void drop_idle_debug_infos(struct debug_info **link)
{
	size_t size = 0;
	for (size_t count = 1; *link && count < MAX_DEBUG_INFOS; count++, link = &(*link)->next) {
		const struct debug_info *info = *link;
		size += info->functions.strings.size +
			(info->dwarf ? usp_dwarf_names_size(info->dwarf) : 0);
		if (size > MAX_IDLE_DEBUG_SIZE)
			break;
	}
	debug_infos_destroy(*link);
	*link = NULL;
}

static struct debug_info *debug_info_of(struct usp_symbolizer *symbolizer,
					struct usp_module *module)
{
	struct debug_info **link = &symbolizer->debug_infos;
	while (*link && (*link)->module != module)
		link = &(*link)->next;
	struct debug_info *info = *link;
	if (info) {
		*link = info->next;
	} else {
		drop_idle_debug_infos(&symbolizer->debug_infos);
		info = debug_info_create(&symbolizer->dirs, module);
	}
	info->next = symbolizer->debug_infos;
	symbolizer->debug_infos = info;
	return info;
}

static void module_names_destroy(void *value)
{
	struct module_names *names = value;
	usp_symbol_table_deinit(&names->functions);
	usp_plt_deinit(&names->plt);
	usp_go_table_destroy(names->go);
	free(names);
}

static const struct module_names *names_of(struct usp_module *module)
{
	struct module_names *names = usp_module_slot(module, USP_MODULE_SLOT_SYMBOLIZE);
	if (names)
		return names;
	names = usp_zalloc(1, sizeof(*names));
	usp_symbol_table_load(&names->functions, module, module);
	usp_plt_init(&names->plt, module);
	names->go = usp_go_table_create(module);
	return usp_module_fill_slot(module, USP_MODULE_SLOT_SYMBOLIZE, names, module_names_destroy);
}

// Go's own table comes before any other, so that stripping a program changes no name.
static bool list_go_calls(const struct usp_go_table *table, uint64_t elf_vaddr,
			  struct usp_symbol_list *list)
{
	struct usp_go_function function;
	struct usp_go_line lines[MAX_GO_CALLS];
	if (!table || !usp_go_table_find(table, elf_vaddr, &function))
		return false;
	size_t count = usp_go_table_lines(table, &function, elf_vaddr, lines, USP_COUNT(lines));
	for (size_t i = 0; i < count; i++)
		*usp_vector_add(list) = (struct usp_symbol){ .name = lines[i].function,
							     .system_name = lines[i].function,
							     .file = lines[i].file,
							     .line = lines[i].line };
	return true;
}

static struct usp_dwarf_names *dwarf_of(struct usp_symbolizer *symbolizer,
					struct usp_module *module)
{
	struct debug_info *info = debug_info_of(symbolizer, module);
	if (!info->dwarf_loaded && info->file && usp_debug_file_has(info->file, "debug_info")) {
		info->dwarf = usp_dwarf_names_create(&symbolizer->dirs, module, info->file);
		if (!info->dwarf)
			usp_module_complain(module, "its DWARF is damaged or too large");
	}
	info->dwarf_loaded = true;
	return info->dwarf;
}

static const char *name_in_debug_file(struct usp_symbolizer *symbolizer, struct usp_module *module,
				      uint64_t elf_vaddr, const char *described)
{
	struct debug_info *info = debug_info_of(symbolizer, module);
	if (!info->functions_loaded)
		usp_symbol_table_load(&info->functions, module, info->file);
	info->functions_loaded = true;
	return usp_symbol_table_find_described(&info->functions, elf_vaddr, described);
}

struct usp_symbols usp_symbolize(struct usp_symbolizer *symbolizer, struct usp_module *module,
				 uint64_t elf_vaddr, enum usp_detail detail)
{
	struct usp_symbol_list *list = &symbolizer->list;
	list->count = 0;
	if (!module->readable) {
		usp_module_complain(module, usp_module_file(module)->fault);
		return (struct usp_symbols){ 0 };
	}
	const struct module_names *names = names_of(module);
	if (list_go_calls(names->go, elf_vaddr, list))
		return (struct usp_symbols){ list->items, list->count };
	const char *name = usp_plt_find(&names->plt, module, &names->functions, elf_vaddr,
					&symbolizer->stub_name);
	struct usp_dwarf_names *dwarf =
		!name && detail == USP_DETAIL_LINES ? dwarf_of(symbolizer, module) : NULL;
	if (dwarf)
		usp_dwarf_names_find(dwarf, &symbolizer->demangler, elf_vaddr, list);
	if (!list->count)
		*usp_vector_add(list) = (struct usp_symbol){ 0 };
	// The symbol table has the last word, so that a function is spelled alike at every detail.
	struct usp_symbol *function = &list->items[list->count - 1];
	if (!name)
		name = usp_symbol_table_find_described(&names->functions, elf_vaddr,
						       function->system_name);
	if (!name && detail != USP_DETAIL_NAMES)
		name = name_in_debug_file(symbolizer, module, elf_vaddr, function->system_name);
	if (name) {
		function->system_name = name;
		function->name = usp_demangle(&symbolizer->demangler, name);
	}
	return (struct usp_symbols){ list->items, function->name ? list->count : 0 };
}

void usp_symbolizer_use_kallsyms(struct usp_symbolizer *symbolizer, const char *path)
{
	usp_symbol_table_deinit(&symbolizer->kernel);
	symbolizer->kallsyms_path = path;
}

const char *usp_symbolize_kernel(struct usp_symbolizer *symbolizer, uint64_t addr)
{
	if (symbolizer->kallsyms_path) {
		USP_CLEANUP(usp_fclosep) FILE *file = fopen(symbolizer->kallsyms_path, "re");
		if (file)
			usp_symbol_table_load_kallsyms(&symbolizer->kernel, file);
		if (!symbolizer->kernel.entries.count)
			usp_notice(
				"kernel frames have no names: %s gives no addresses; see kernel.kptr_restrict",
				symbolizer->kallsyms_path);
		symbolizer->kallsyms_path = NULL;
	}
	const char *name = usp_symbol_table_find(&symbolizer->kernel, addr);
	return name ? usp_demangle(&symbolizer->demangler, name) : NULL;
}
