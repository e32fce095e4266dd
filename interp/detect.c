// Recognises runtimes, once per file, and attaches them to processes.
#include "interp/interp.h"

#define DECLARE(name) extern const struct usp_runtime usp_runtime_##name;
#define ADDRESS(name) &usp_runtime_##name,
USP_RUNTIMES(DECLARE)
static const struct usp_runtime *const runtimes[] = { USP_RUNTIMES(ADDRESS) NULL };

// One file may hold several: an editor with Python and Lua linked in.
static void destroy_findings(void *value)
{
	void **facts = value;
	for (size_t i = 0; runtimes[i]; i++)
		if (facts[i])
			runtimes[i]->destroy_facts(facts[i]);
	free(facts);
}

static void **findings_of(struct usp_module *module)
{
	void **facts = usp_module_slot(module, USP_MODULE_SLOT_INTERP);
	if (facts)
		return facts;
	facts = usp_zalloc(USP_COUNT(runtimes), sizeof(*facts));
	bool supported =
		module->readable && !module->is_32_bit && usp_arch_for_machine(module->machine);
	for (size_t i = 0; supported && runtimes[i]; i++)
		facts[i] = runtimes[i]->detect(module);
	return usp_module_fill_slot(module, USP_MODULE_SLOT_INTERP, facts, destroy_findings);
}

const char *usp_interp_detect(struct usp_module *module)
{
	void **facts = findings_of(module);
	for (size_t i = 0; runtimes[i]; i++)
		if (facts[i])
			return runtimes[i]->describe(facts[i]);
	return NULL;
}

static void add(struct usp_interps *interps, struct usp_interp *interp)
{
	interp->refs++;
	interps->modules[interps->count] = interp->attachment.module;
	interps->items[interps->count++] = interp;
}

static struct usp_interp *interp_create(const struct usp_runtime *runtime, void *facts,
					const struct usp_attachment *attachment,
					uint64_t mapped_addr, void *parent)
{
	struct usp_interp *interp = usp_zalloc(1, sizeof(*interp));
	interp->runtime = runtime;
	interp->facts = facts;
	interp->mapped_addr = mapped_addr;
	interp->attachment = *attachment;
	usp_module_ref(attachment->module);
	usp_code_table_ref(attachment->codes);
	interp->state = runtime->attach(facts, &interp->attachment, parent);
	return interp;
}

static void interp_unref(struct usp_interp *interp)
{
	if (--interp->refs)
		return;
	interp->runtime->detach(interp->state);
	usp_code_table_unref(interp->attachment.codes);
	usp_module_unref(interp->attachment.module);
	free(interp);
}

void usp_interps_deinit(struct usp_interps *interps)
{
	while (interps->count)
		interp_unref(interps->items[--interps->count]);
}

static bool is_at(const struct usp_interp *interp, const struct usp_mapping *mapping)
{
	return interp->attachment.module == mapping->module &&
	       interp->attachment.bias == mapping->bias;
}

static bool is_mapped(const struct usp_interp *interp, const struct usp_space *space)
{
	const struct usp_mapping *first = usp_space_find(space, interp->mapped_addr);
	if (first && is_at(interp, first))
		return true;
	usp_space_each (mapping, space)
		if (is_at(interp, mapping))
			return true;
	return false;
}

void usp_interps_keep(struct usp_interps *interps, const struct usp_interps *from,
		      const struct usp_space *space)
{
	for (size_t i = 0; i < from->count; i++)
		if (is_mapped(from->items[i], space))
			add(interps, from->items[i]);
}

bool usp_interp_is_same(const struct usp_interp *a, const struct usp_interp *b)
{
	return a->runtime == b->runtime && a->attachment.module == b->attachment.module &&
	       a->attachment.bias == b->attachment.bias;
}

void usp_interps_inherit(struct usp_interps *interps, const struct usp_interps *parent, pid_t pid,
			 struct usp_code_table *codes)
{
	for (size_t i = 0; i < parent->count; i++) {
		const struct usp_interp *model = parent->items[i];
		struct usp_attachment attachment = model->attachment;
		attachment.pid = pid;
		attachment.codes = codes;
		add(interps, interp_create(model->runtime, model->facts, &attachment,
					   model->mapped_addr, model->state));
	}
}

static bool has(const struct usp_interps *interps, const struct usp_runtime *runtime,
		const struct usp_mapping *mapping)
{
	for (size_t i = 0; i < interps->count; i++)
		if (interps->items[i]->runtime == runtime && is_at(interps->items[i], mapping))
			return true;
	return false;
}

void usp_interps_attach(struct usp_interps *interps, const struct usp_mapping *mapping, pid_t pid,
			struct usp_code_table *codes)
{
	if (!mapping->module)
		return;
	void **facts = findings_of(mapping->module);
	const struct usp_attachment attachment = {
		.arch = usp_arch_for_machine(mapping->module->machine),
		.pid = pid,
		.module = mapping->module,
		.bias = mapping->bias,
		.codes = codes,
	};
	for (size_t i = 0; runtimes[i]; i++) {
		if (!facts[i] || has(interps, runtimes[i], mapping))
			continue;
		if (interps->count == USP_MAX_INTERPS)
			usp_notice(
				"a process has more than %d runtimes; %s gets native frames only",
				USP_MAX_INTERPS, mapping->module->path);
		else
			add(interps, interp_create(runtimes[i], facts[i], &attachment,
						   mapping->start, NULL));
	}
}
