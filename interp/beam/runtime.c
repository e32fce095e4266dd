// Recognises an emulator, and probes each node that runs it.
#include "base/clock.h"
#include "base/error.h"
#include "machine.h"
#include "sites.h"

#include <elf.h>

enum {
	OLDEST_RELEASE = 25,
	NEWEST_RELEASE = 29,
	MAX_SECTION_SIZE = 32 << 20,
	MAX_GLOBALS_SIZE = 16 << 20,
	// The emulator starts with some twenty modules, and loads this many while it boots.
	BOOTED_MODULES = 40,
	MAX_BOOTED_FAILURES = 2,
	MIN_FAILURES = 16,
	PATIENCE_SECONDS = 5,
};

struct banner {
	unsigned release;
	char erts[24];
	bool jit, native_stack;
};

// The format of erlang:system_info(system_version): "Erlang/OTP 29%s [erts-17.0.1] ... [jit:ns%s]".
static bool parse_banner(const char *text, struct banner *ret)
{
	char *rest;
	ret->release = strtoul(text + strlen("Erlang/OTP "), &rest, 10);
	const char *erts = strstr(rest, "[erts-");
	if (!erts || sscanf(erts, "[erts-%23[^]]", ret->erts) != 1)
		return false;
	ret->jit = strstr(erts, "[jit");
	ret->native_stack = strstr(erts, "[jit:ns");
	return true;
}

static bool find_banner(const struct usp_module *module, const char *section, struct banner *ret)
{
	static const char start[] = "Erlang/OTP ";
	uint64_t elf_vaddr, size;
	if (!usp_module_section(module, section, &elf_vaddr, &size) || size > MAX_SECTION_SIZE)
		return false;
	USP_CLEANUP(usp_freep) char *bytes = usp_alloc(size + 1);
	char *end = bytes + usp_module_read(module, elf_vaddr, bytes, size);
	*end = '\0';
	for (const char *next = bytes; (next = memmem(next, end - next, start, strlen(start)));
	     next += strlen(next)) {
		if (parse_banner(next, ret))
			return true;
	}
	return false;
}

static const char *why_unreadable(const struct usp_module *module, const struct banner *banner)
{
	if (banner->release < OLDEST_RELEASE || banner->release > NEWEST_RELEASE)
		return "is not one of the releases that unspool reads (25 to 29)";
	if (!banner->jit)
		return "was built without the JIT";
	if (module->machine == EM_X86_64 && !banner->native_stack)
		return "was built without native stacks for Erlang processes";
	return NULL;
}

// .data and .bss, which end their segment.
static void find_globals(const struct usp_module *module, struct usp_beam_facts *facts)
{
	uint64_t data, data_size;
	if (!usp_module_section(module, ".data", &data, &data_size))
		return;
	facts->globals_elf_vaddr = data - data % USP_BEAM_WORD;
	for (size_t i = 0; i < module->segment_count; i++) {
		const struct usp_segment *segment = &module->segments[i];
		uint64_t offset = data - segment->elf_vaddr;
		if (segment->type == PT_LOAD && offset < segment->memory_size)
			facts->globals_size =
				USP_MIN(segment->memory_size - offset, (uint64_t)MAX_GLOBALS_SIZE);
	}
}

static void *detect(struct usp_module *module)
{
	uint64_t unused;
	struct banner banner;
	// Every emulator defines the interface that NIF libraries call.
	if (!usp_module_export(module, "enif_make_atom", &unused, NULL) ||
	    !(find_banner(module, ".data", &banner) || find_banner(module, ".rodata", &banner)))
		return NULL;
	struct usp_beam_facts *facts = usp_zalloc(1, sizeof(*facts));
	snprintf(facts->description, sizeof(facts->description), "Erlang/OTP %u (erts %s)",
		 banner.release, banner.erts);
	const char *why = why_unreadable(module, &banner);
	if (why) {
		usp_notice("%s %s; showing native stacks only", facts->description, why);
		free(facts);
		return NULL;
	}
	find_globals(module, facts);
	facts->names_collector =
		usp_module_symbol(module, "erts_garbage_collect_nobump", &unused, NULL);
	return facts;
}

static const char *describe(const void *facts)
{
	return ((const struct usp_beam_facts *)facts)->description;
}

static void inherit(struct usp_beam_node *node, const struct usp_beam_node *parent)
{
	node->probed = parent->probed;
	node->layout = parent->layout ? &node->probed : NULL;
	node->schedulers = usp_beam_schedulers_copy(parent->schedulers);
	node->started = parent->started;
	node->refused = parent->refused;
	node->schedulers_refused = parent->schedulers_refused;
	node->initial_call_atom = parent->initial_call_atom;
}

static void *attach(void *facts, const struct usp_attachment *attachment, void *parent)
{
	struct usp_beam_node *node = usp_zalloc(1, sizeof(*node));
	node->facts = facts;
	node->attachment = *attachment;
	node->machine = attachment->arch == &usp_arch_arm64 ? &usp_beam_arm64 : &usp_beam_x86_64;
	usp_memo_init(&node->atoms, 8192, 1);
	usp_memo_init(&node->calls, 1024, 1 + USP_BEAM_MFA_WORDS);
	usp_memo_init(&node->labels, 1024, 1);
	usp_memo_init(&node->exports, 512, 1);
	usp_memo_init(&node->stubs, 2048, 2);
	usp_memo_init(&node->unset_sizes, 8192, 1);
	usp_beam_sites_init(node);
	if (parent)
		inherit(node, parent);
	return node;
}

static void detach(void *state)
{
	struct usp_beam_node *node = state;
	struct usp_memo *memos[] = { &node->atoms,	&node->calls,	  &node->exports,
				     &node->labels,	&node->modules,	  &node->owners,
				     &node->sites,	&node->functions, &node->stubs,
				     &node->unset_sizes };
	for (size_t i = 0; i < USP_COUNT(memos); i++)
		usp_memo_deinit(memos[i]);
	usp_beam_schedulers_destroy(node->schedulers);
	free(node);
}

// A probe also fails while the node starts, or if what it looks at changes under it.
static bool out_of_patience(struct usp_beam_node *node, bool booted)
{
	if (!node->failures++)
		node->first_failure_ns = usp_now_ns();
	node->booted_failures += booted;
	return node->booted_failures >= MAX_BOOTED_FAILURES ||
	       (node->failures >= MIN_FAILURES &&
		usp_now_ns() - node->first_failure_ns > PATIENCE_SECONDS * USP_SECOND);
}

static void probe_layout(struct usp_beam_node *node, const struct usp_beam_globals *globals,
			 const struct usp_space *space, struct usp_memory *memory)
{
	size_t module_count = 0;
	const char *missing = usp_beam_probe(globals, space, memory, &node->probed, &module_count);
	if (!missing) {
		node->failures = node->booted_failures = 0;
		node->layout = &node->probed;
	} else if (out_of_patience(node, module_count >= BOOTED_MODULES)) {
		usp_notice("%s has an unknown layout: %s was not found; showing native stacks only",
			   node->facts->description, missing);
		node->refused = true;
	}
}

static void probe_schedulers(struct usp_beam_node *node, const struct usp_beam_globals *globals,
			     struct usp_memory *memory)
{
	node->schedulers = usp_beam_schedulers_create(globals, memory);
	if (!node->schedulers && out_of_patience(node, false)) {
		usp_notice("%s has an unknown layout: its schedulers were not found; "
			   "showing native stacks only on dirty schedulers",
			   node->facts->description);
		node->schedulers_refused = true;
	}
}

static void prepare(void *state, const struct usp_space *space, struct usp_memory *memory)
{
	struct usp_beam_node *node = state;
	node->started = true;
	if (node->refused || node->schedulers || node->schedulers_refused)
		return;
	USP_CLEANUP(usp_freep) uint64_t *words = usp_alloc(node->facts->globals_size + 1);
	struct usp_beam_globals globals = {
		.addr = node->facts->globals_elf_vaddr + node->attachment.bias,
		.words = words,
		.count = node->facts->globals_size / USP_BEAM_WORD,
	};
	if (!usp_beam_read_words(memory, globals.addr, words, globals.count))
		return;
	if (!node->layout)
		probe_layout(node, &globals, space, memory);
	if (node->layout)
		probe_schedulers(node, &globals, memory);
}

const struct usp_runtime usp_runtime_beam = {
	.detect = detect,
	.destroy_facts = free,
	.describe = describe,
	.attach = attach,
	.detach = detach,
	.prepare = prepare,
	.needs_registers = true,
	.step = usp_beam_step,
	.capture = usp_beam_capture,
	.decode = usp_beam_decode,
};
