#include "tables.h"

#include "cfi.h"
#include "go.h"
#include "infer.h"
#include "landmarks.h"
#include "throw.h"

#include <pthread.h>

enum {
	ANSWERS_MAX = 1 << 16, // Then they are forgotten and worked out again.
	LOAD_LOCKS = 64,
	MAX_BYTES_AHEAD = 12 << 20,
	LOCK_TRIES = 200, // Long enough for a thread on another CPU to finish with libdw.
};

static atomic_size_t bytes_ahead; // Of the tables that were loaded ahead, and still are.

struct tables {
	const struct usp_module *module;
	size_t bytes_ahead;
	const struct usp_arch *arch;
	struct usp_go_table *go; // Or NULL.
	_Atomic(struct usp_entries *) entries; // Found on first use.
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
	tables->go = usp_go_table_create(module);
	// Go's .debug_frame says less than its table.
	usp_cfi_init(&tables->cfi, module, arch, !tables->go);
	return tables;
}

static void tables_destroy(void *value)
{
	struct tables *tables = value;
	bytes_ahead -= tables->bytes_ahead;
	free(tables->answers.items);
	usp_map_deinit(&tables->answer_indexes);
	usp_cfi_deinit(&tables->cfi);
	usp_entries_destroy(tables->entries);
	usp_go_table_destroy(tables->go);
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
	// Workers come to a new module at the same moment, and only one need load it.
	static pthread_mutex_t locks[] = { [0 ... LOAD_LOCKS - 1] = PTHREAD_MUTEX_INITIALIZER };
	pthread_mutex_t *loading = &locks[module->id % LOAD_LOCKS];
	pthread_mutex_lock(loading);
	if (!(tables = usp_module_slot(module, USP_MODULE_SLOT_UNWIND)))
		tables = usp_module_fill_slot(module, USP_MODULE_SLOT_UNWIND,
					      tables_create(module, arch_of(module)),
					      tables_destroy);
	pthread_mutex_unlock(loading);
	return tables;
}

void usp_unwind_load_ahead(struct usp_module *module)
{
	uint64_t elf_vaddr, size;
	if (usp_module_slot(module, USP_MODULE_SLOT_UNWIND) ||
	    !(usp_module_section(module, ".gopclntab", &elf_vaddr, &size) ||
	      usp_module_section(module, ".eh_frame", &elf_vaddr, &size)) ||
	    size > MAX_BYTES_AHEAD - bytes_ahead)
		return;
	struct tables *tables = load(module);
	if (tables)
		bytes_ahead += tables->bytes_ahead = size;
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

// A rule that knows its function came from that function's own start, and is the one to keep.
static void remember(struct tables *tables, struct usp_query query, const struct usp_rule *rule)
{
	struct usp_rule known;
	lock(tables, false);
	if (tables->answer_indexes.count >= ANSWERS_MAX || tables->answers.count >= ANSWERS_MAX) {
		usp_map_deinit(&tables->answer_indexes);
		tables->answer_indexes = (struct usp_map){ 0 };
		tables->answers.count = 0;
	}
	if (!recall(tables, query, &known) || !known.function) {
		size_t count = tables->answers.count;
		if (!count || !usp_rule_equal(&tables->answers.items[count - 1], rule))
			*usp_vector_add(&tables->answers) = *rule;
		usp_map_put(&tables->answer_indexes, usp_query_key(query))->number =
			tables->answers.count - 1;
	}
	pthread_mutex_unlock(&tables->lock);
}

static const struct usp_fde *fde_for(const struct tables *tables, struct usp_query query)
{
	return usp_fde_index_find(&tables->cfi.index, query.elf_vaddr - !query.interrupted);
}

// Needs the lock. False if only its code can tell whether the rule holds. The frame may be ending a
// throw. Or it may be a trampoline's: its pc is the start of a function, or its rule is one that
// arm64 kernels have had wrong.
static bool ask_cfi(struct tables *tables, struct usp_query query, struct usp_rule *ret)
{
	const struct usp_fde *fde = fde_for(tables, query);
	*ret = usp_cfi_rule(&tables->cfi, fde, query.elf_vaddr - !query.interrupted);
	return query.elf_vaddr != fde->start + fde->size && !(ret->flags & USP_RULE_THROWS) &&
	       !(ret->flags & USP_RULE_SIGNAL && tables->arch == &usp_arch_arm64);
}

static const struct usp_entries *entries_of(struct tables *tables)
{
	struct usp_entries *known = tables->entries;
	if (known)
		return known;
	struct usp_entries *found = usp_entries_create(tables->module, &tables->cfi.index);
	if (atomic_compare_exchange_strong(&tables->entries, &known, found))
		return found;
	usp_entries_destroy(found);
	return known;
}

struct inference {
	struct tables *tables;
	struct usp_query query;
	struct usp_rule *answer;
};

static void put_inferred(void *context, uint64_t pc, bool interrupted, const struct usp_rule *rule)
{
	struct inference *inference = context;
	if (pc == inference->query.elf_vaddr && interrupted == inference->query.interrupted)
		*inference->answer = *rule;
	else
		remember(inference->tables, (struct usp_query){ pc, interrupted, USP_ASK_CODE },
			 rule);
}

static void read_code(struct tables *tables, struct usp_query query, struct usp_flow_graph *graph,
		      struct usp_rule *answer)
{
	struct usp_module_text text;
	uint64_t pc = query.elf_vaddr;
	usp_module_text_init(&text, tables->module, &tables->cfi.index);
	if (query.question == USP_ASK_CODE) {
		struct inference inference = { tables, query, answer };
		// Samples wait for this rule, so spare them a search for what Go's table knows.
		struct usp_go_function function;
		const struct usp_entries only = { { &function.start, 1, 1 } };
		bool is_go = tables->go &&
			     usp_go_table_find(tables->go, pc - !query.interrupted, &function);
		text.entries = is_go ? &only : entries_of(tables);
		usp_infer(graph, &text, pc, query.interrupted,
			  &(struct usp_rule_sink){ put_inferred, &inference });
	} else if (query.question == USP_ASK_RETURNS_HERE && usp_follows_call(&text.text, pc)) {
		answer->kind = USP_RULE_OFFSETS;
	} else if (answer->flags & USP_RULE_THROWS) {
		usp_throw_settle_rule(graph, &text.text, pc, query.interrupted, answer);
	} else {
		usp_landmark_rule(&graph->decoder, &text.text, pc, query.interrupted, answer);
	}
}

// The answers that need no lock.
static bool answer_at_once(const struct tables *tables, struct usp_query query,
			   struct usp_rule *ret)
{
	if (query.question == USP_ASK_CODE)
		return false;
	bool is_go = tables->go &&
		     usp_go_rule(tables->go, tables->arch, query.elf_vaddr, query.interrupted, ret);
	if (query.question == USP_ASK_TABLES)
		return is_go || !fde_for(tables, query);
	// A goroutine's first function returns to goexit, which never called it.
	if (is_go && ret->kind == USP_RULE_ROOT)
		return true;
	*ret = (struct usp_rule){ .kind = USP_RULE_NONE };
	return false;
}

bool usp_tables_answer(struct usp_module *module, struct usp_query query,
		       struct usp_flow_graph *graph, struct usp_rule *ret)
{
	*ret = (struct usp_rule){ .kind = USP_RULE_NONE };
	if (!arch_of(module))
		return true;
	struct tables *tables =
		graph ? load(module) : usp_module_slot(module, USP_MODULE_SLOT_UNWIND);
	if (tables && answer_at_once(tables, query, ret))
		return true;
	if (!tables || !lock(tables, !graph))
		return false;
	bool found = recall(tables, query, ret) ||
		     (query.question == USP_ASK_TABLES && ask_cfi(tables, query, ret));
	pthread_mutex_unlock(&tables->lock);
	if (found || !graph)
		return found;
	read_code(tables, query, graph, ret);
	remember(tables, query, ret);
	return true;
}
