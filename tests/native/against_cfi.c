// against_cfi FILE STRIDE
// Hides a file's CFI, works out the frame at every STRIDEth instruction from the code alone, and
// compares the two. The file may be for either architecture.
#include "../../unwind/cfi.h"
#include "../../unwind/infer.h"
#include "../unit/check.h"

enum { SHOWN_MAX = 20 };

static struct usp_map indexes;
static USP_VECTOR(struct usp_rule) rules;
static unsigned same, unknown, different;

static void put(USP_UNUSED void *context, uint64_t pc, bool interrupted,
		const struct usp_rule *rule)
{
	if (!interrupted)
		return;
	usp_map_put(&indexes, pc)->number = rules.count;
	*usp_vector_add(&rules) = *rule;
}

static const struct usp_rule *infer(struct usp_flow_graph *graph, struct usp_module_text *text,
				    uint64_t pc)
{
	if (!usp_map_find(&indexes, pc))
		usp_infer(graph, text, pc, true, &(struct usp_rule_sink){ put, NULL });
	struct usp_map_entry *entry = usp_map_find(&indexes, pc);
	return entry ? &rules.items[entry->number] : NULL;
}

// Two right rules may measure from different registers, and then cannot be compared.
static bool conflicts(const struct usp_arch *arch, const struct usp_rule *told,
		      const struct usp_rule *found)
{
	if (found->kind != USP_RULE_OFFSETS)
		return true;
	if (told->return_reg == USP_REG_COUNT && found->return_reg == USP_REG_COUNT &&
	    told->return_offset != found->return_offset)
		return true;
	if (told->cfa_reg == found->cfa_reg)
		return told->cfa_offset != found->cfa_offset;
	return told->cfa_reg == arch->sp_reg && found->frame_size &&
	       told->cfa_offset != found->frame_size;
}

int main(USP_UNUSED int argc, char **argv)
{
	static const struct usp_fde_index no_fdes;
	static struct usp_flow_graph graph;
	static struct usp_module_text text;
	static struct usp_cfi cfi;
	struct usp_module *module;
	long count = 0, stride = atol(argv[2]);
	CHECK_OK(usp_module_open(argv[1], &module));
	usp_module_text_init(&text, module, &no_fdes);
	text.entries = usp_entries_create(module, &no_fdes);
	const struct usp_arch *arch = text.text.arch;
	usp_cfi_init(&cfi, module, arch, false);
	usp_vector_each (fde, &cfi.index.fdes) {
		struct usp_instruction instruction;
		for (uint64_t pc = fde->start; pc < fde->start + fde->size;
		     pc += instruction.size) {
			instruction = usp_decode(&graph.decoder, arch, &text.text.memory, pc);
			if (instruction.flow == USP_FLOW_PADDING || ++count % stride)
				continue;
			struct usp_rule told = usp_cfi_rule(&cfi, fde, pc);
			if (told.kind != USP_RULE_OFFSETS)
				continue;
			const struct usp_rule *found = infer(&graph, &text, pc);
			if (!found)
				unknown++;
			else if (!conflicts(arch, &told, found))
				same++;
			else if (different++ < SHOWN_MAX)
				printf("%#" PRIx64 " in %#" PRIx64 ": CFA at %d, not %d\n", pc,
				       fde->start, found->cfa_offset, told.cfa_offset);
		}
	}
	printf("same %u unknown %u different %u\n", same, unknown, different);
	return 0;
}
