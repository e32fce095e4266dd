// CRuby 3.1 to 4.0: recognising it, and the lifetimes of what is known about it.
#include "base/error.h"
#include "capture.h"
#include "jit.h"
#include "thread.h"

enum { SITE_SLOTS = 256 };

static const struct usp_ruby_layout layouts[] = {
#include "layouts.inc"
};

const struct usp_ruby_layout *usp_ruby_layout_for(uint16_t machine, const char *version)
{
	for (size_t i = 0; i < USP_COUNT(layouts); i++) {
		char prefix[16];
		snprintf(prefix, sizeof(prefix), "%u.%u.", layouts[i].major, layouts[i].minor);
		if (layouts[i].machine == machine && usp_starts_with(version, prefix))
			return &layouts[i];
	}
	return NULL;
}

struct usp_ruby_facts *usp_ruby_facts_create(const struct usp_ruby_layout *layout,
					     const struct usp_ruby_binary *binary,
					     const char *version)
{
	struct usp_ruby_facts *facts = usp_zalloc(1, sizeof(*facts));
	facts->layout = layout;
	facts->binary = *binary;
	snprintf(facts->description, sizeof(facts->description), "Ruby %s", version);
	usp_memo_init(&facts->call_sites, SITE_SLOTS, 1);
	usp_memo_init(&facts->method_callers, SITE_SLOTS, 1);

	return facts;
}

static void destroy_facts(void *opaque)
{
	struct usp_ruby_facts *facts = opaque;
	usp_memo_deinit(&facts->call_sites);
	usp_memo_deinit(&facts->method_callers);

	usp_ruby_handlers_deinit(&facts->handlers);
	free(facts);
}

static struct usp_ruby_facts *with_handlers(struct usp_ruby_facts *facts,
					    const struct usp_module *module)
{
	const struct usp_routine_part *parts = facts->binary.loop.parts;
	for (size_t i = 0; i < USP_ROUTINE_PARTS && parts[i].size; i++) {
		USP_CLEANUP(usp_branches_deinit)
		struct usp_branches branches = usp_routine_branches(module, parts[i]);
		usp_ruby_handlers_add(&facts->handlers, parts[i].start, &branches);
	}
	return facts;
}

static void *detect(struct usp_module *module)
{
	// A program that embeds libruby may export a copy of the variable, but not the function.
	uint64_t version_vaddr, unused;
	if (!usp_module_export(module, "ruby_version", &version_vaddr, NULL) ||
	    !usp_module_export(module, "rb_eval_string", &unused, NULL))
		return NULL;
	char version[16] = "";
	usp_module_read(module, version_vaddr, version, sizeof(version) - 1);
	const struct usp_ruby_layout *layout =
		module->is_32_bit ? NULL : usp_ruby_layout_for(module->machine, version);
	struct usp_ruby_binary binary;
	if (!layout)
		usp_notice("Ruby %s in %s is not supported, as 64-bit 3.1 to 3.4 and 4.0 are; "
			   "showing its native frames only",
			   version, module->path);
	else if (!usp_ruby_read_binary(module, &binary))
		usp_notice("Ruby %s in %s has an unknown layout (no dispatch loop); "
			   "showing its native frames only",
			   version, module->path);
	else
		return with_handlers(usp_ruby_facts_create(layout, &binary, version), module);
	return NULL;
}

static const char *describe(const void *opaque)
{
	const struct usp_ruby_facts *facts = opaque;
	return facts->description;
}

static enum usp_step step(void *state, const struct usp_walk *walk, struct usp_memory *memory,
			  struct usp_regs *regs)
{
	const struct usp_frame *frame = &walk->frames[walk->count - 1];
	if (usp_ruby_is_anonymous(frame))
		return usp_ruby_step_compiled(state, frame, memory, regs);
	return usp_ruby_is_root(state, frame) ? USP_STEP_ROOT : USP_STEP_UNKNOWN;
}

static void *attach(void *facts, const struct usp_attachment *attachment, void *forked_from)
{
	const struct usp_ruby *parent = forked_from;
	struct usp_ruby *ruby = usp_zalloc(1, sizeof(*ruby));
	ruby->facts = facts;
	ruby->attachment = *attachment;
	ruby->collector = usp_code_intern(
		attachment->codes,
		&(struct usp_code){ .language = USP_LANGUAGE_RUBY, .name = "[gc]" });
	usp_ruby_threads_init(ruby);
	usp_ruby_cache_init(ruby);
	if (parent && parent->prepared) {
		ruby->naming = parent->naming;
		ruby->prepared = true;
		ruby->proven = parent->proven;
		ruby->yjit_low = parent->yjit_low;
		ruby->yjit_high = parent->yjit_high;
		for (size_t i = 0; i < USP_RUBY_MAX_ROOTS; i++)
			ruby->roots[i] = parent->roots[i];
		// A child has a perf map of its own, or none.
		if (parent->attachment.pid == attachment->pid)
			ruby->perf_map = parent->perf_map;
	}
	return ruby;
}

static void detach(void *state)
{
	struct usp_ruby *ruby = state;
	usp_memo_deinit(&ruby->threads);
	usp_memo_deinit(&ruby->functions);
	usp_memo_deinit(&ruby->witnesses);
	free(ruby);
}

const struct usp_runtime usp_runtime_ruby = {
	.detect = detect,
	.destroy_facts = destroy_facts,
	.describe = describe,
	.attach = attach,
	.detach = detach,
	.prepare = usp_ruby_prepare,
	.step = step,
	.capture = usp_ruby_capture,
	.decode = usp_ruby_decode,
};
