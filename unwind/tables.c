#include "tables.h"

#include "base/map.h"
#include "cfi.h"

#include <pthread.h>

enum {
	ANSWERS_MAX = 1 << 16, // Then they are forgotten and worked out again.
	LOCK_TRIES = 200, // Long enough for a thread on another CPU to finish with libdw.
	ENTRY_CODE_SIZE = 80,
};

struct tables {
	const struct usp_module *module;
	const struct usp_arch *arch;
	pthread_mutex_t lock; // For what follows. Never held across I/O or disassembly.
	struct usp_cfi cfi;
	// What was too slow to find during a hold: from a query's key to an index in `answers`.
	struct usp_map answer_indexes;
	USP_VECTOR(struct usp_rule) answers;
};

static struct tables *tables_create(const struct usp_module *module, const struct usp_arch *arch)
{
	struct tables *tables = usp_zalloc(1, sizeof(*tables));
	tables->module = module;
	tables->arch = arch;
	pthread_mutex_init(&tables->lock, NULL);
	usp_cfi_init(&tables->cfi, module, arch);
	return tables;
}

static void tables_destroy(void *value)
{
	struct tables *tables = value;
	free(tables->answers.items);
	usp_map_deinit(&tables->answer_indexes);
	usp_cfi_deinit(&tables->cfi);
	pthread_mutex_destroy(&tables->lock);
	free(tables);
}

static const struct usp_arch *arch_of(const struct usp_module *module)
{
	return module->readable && !module->is_32_bit ? usp_arch_for_machine(module->machine)
						      : NULL;
}

// NULL for a module that cannot be unwound.
static struct tables *load(struct usp_module *module)
{
	struct tables *tables = usp_module_slot(module, USP_MODULE_SLOT_UNWIND);
	if (tables || !arch_of(module))
		return tables;
	return usp_module_fill_slot(module, USP_MODULE_SLOT_UNWIND,
				    tables_create(module, arch_of(module)), tables_destroy);
}

void usp_unwind_load(struct usp_module *module)
{
	load(module);
}

bool usp_unwind_function(struct usp_module *module, uint64_t elf_vaddr, uint64_t *start_ret,
			 uint64_t *end_ret)
{
	struct tables *tables = load(module);
	const struct usp_fde *fde =
		tables ? usp_fde_index_find(&tables->cfi.index, elf_vaddr) : NULL;
	if (!fde)
		return false;
	*start_ret = fde->start;
	*end_ret = fde->start + fde->size;
	return true;
}

static bool lock(struct tables *tables, bool in_hold)
{
	if (!in_hold)
		return pthread_mutex_lock(&tables->lock) == 0;
	for (unsigned i = 0; i < LOCK_TRIES; i++) {
		if (pthread_mutex_trylock(&tables->lock) == 0)
			return true;
	}
	return false;
}

static bool recall(const struct tables *tables, struct usp_query query, struct usp_rule *ret)
{
	struct usp_map_entry *entry = usp_map_find(&tables->answer_indexes, usp_query_key(query));
	if (entry)
		*ret = tables->answers.items[entry->number];
	return entry;
}

static void remember(struct tables *tables, struct usp_query query, const struct usp_rule *rule)
{
	lock(tables, false);
	if (tables->answers.count == ANSWERS_MAX) {
		usp_map_deinit(&tables->answer_indexes);
		tables->answer_indexes = (struct usp_map){ 0 };
		tables->answers.count = 0;
	}
	usp_map_put(&tables->answer_indexes, usp_query_key(query))->number = tables->answers.count;
	*usp_vector_add(&tables->answers) = *rule;
	pthread_mutex_unlock(&tables->lock);
}

static bool ask_cfi(struct tables *tables, struct usp_query query, struct usp_rule *ret)
{
	uint64_t address = query.elf_vaddr - !query.interrupted;
	const struct usp_fde *fde = usp_fde_index_find(&tables->cfi.index, address);
	if (fde)
		*ret = usp_cfi_rule(&tables->cfi, fde, address);
	return fde;
}

bool usp_tables_answer(struct usp_module *module, struct usp_query query, bool in_hold,
		       struct usp_rule *ret)
{
	*ret = (struct usp_rule){ .kind = USP_RULE_NONE };
	if (!arch_of(module))
		return true;
	struct tables *tables =
		in_hold ? usp_module_slot(module, USP_MODULE_SLOT_UNWIND) : load(module);
	if (!tables || !lock(tables, in_hold))
		return false;
	bool found = recall(tables, query, ret) || ask_cfi(tables, query, ret);
	pthread_mutex_unlock(&tables->lock);
	if (found || in_hold)
		return found;
	if (query.elf_vaddr - module->entry_elf_vaddr < ENTRY_CODE_SIZE)
		ret->kind = USP_RULE_ROOT;
	remember(tables, query, ret);
	return true;
}
