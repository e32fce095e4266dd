#include "symbolize/symbolize.h"

#include "demangle.h"
#include "symbol_table.h"

#include "base/arena.h"
#include "target/module_file.h"

struct module_names {
	struct usp_symbol_table functions, stubs;
};

struct usp_symbolizer {
	struct usp_demangler demangler;
	struct usp_symbol symbol;
	struct usp_symbol_table kernel;
	bool kernel_loaded;
};

struct usp_symbolizer *usp_symbolizer_create(USP_UNUSED const char *const *debug_dirs,
					     USP_UNUSED size_t debug_dir_count)
{
	return usp_zalloc(1, sizeof(struct usp_symbolizer));
}

void usp_symbolizer_destroy(struct usp_symbolizer *symbolizer)
{
	if (!symbolizer)
		return;
	usp_demangler_deinit(&symbolizer->demangler);
	usp_symbol_table_deinit(&symbolizer->kernel);
	free(symbolizer);
}

static void module_names_destroy(void *value)
{
	struct module_names *names = value;
	usp_symbol_table_deinit(&names->functions);
	usp_symbol_table_deinit(&names->stubs);
	free(names);
}

static const struct module_names *names_of(struct usp_module *module)
{
	struct module_names *names = usp_module_slot(module, USP_MODULE_SLOT_SYMBOLIZE);
	if (names)
		return names;
	names = usp_zalloc(1, sizeof(*names));
	if (module->readable) {
		usp_symbol_table_load(&names->functions, module, module);
		usp_symbol_table_load_plt(&names->stubs, module, &names->functions);
	} else {
		usp_module_complain(module, usp_module_file(module)->fault);
	}
	return usp_module_fill_slot(module, USP_MODULE_SLOT_SYMBOLIZE, names, module_names_destroy);
}

struct usp_symbols usp_symbolize(struct usp_symbolizer *symbolizer, struct usp_module *module,
				 uint64_t elf_vaddr, USP_UNUSED enum usp_detail detail)
{
	const struct module_names *names = names_of(module);
	const char *name = usp_symbol_table_find(&names->stubs, elf_vaddr);
	if (!name)
		name = usp_symbol_table_find(&names->functions, elf_vaddr);
	if (!name)
		return (struct usp_symbols){ 0 };
	symbolizer->symbol =
		(struct usp_symbol){ .name = usp_demangle(&symbolizer->demangler, name),
				     .system_name = name };
	return (struct usp_symbols){ &symbolizer->symbol, 1 };
}

const char *usp_symbolize_kernel(struct usp_symbolizer *symbolizer, uint64_t addr)
{
	if (!symbolizer->kernel_loaded) {
		USP_CLEANUP(usp_fclosep) FILE *file = fopen("/proc/kallsyms", "re");
		if (file)
			usp_symbol_table_load_kallsyms(&symbolizer->kernel, file);
		if (!symbolizer->kernel.entries.count)
			usp_notice(
				"kernel frames have no names: /proc/kallsyms hides its addresses; see kernel.kptr_restrict");
		symbolizer->kernel_loaded = true;
	}
	const char *name = usp_symbol_table_find(&symbolizer->kernel, addr);
	return name ? usp_demangle(&symbolizer->demangler, name) : NULL;
}
