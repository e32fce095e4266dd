// against_libdw FILE STRIDE
// Compares the rules that come of plain rows with libdw's, at every STRIDEth byte of every FDE.
#include "../../unwind/cfi.h"
#include "../unit/check.h"

enum { SHOWN_MAX = 20 };

int main(USP_UNUSED int argc, char **argv)
{
	static struct usp_cfi cfi;
	struct usp_module *module;
	unsigned same = 0, other = 0, different = 0, stride = atoi(argv[2]), column;
	CHECK_OK(usp_module_open(argv[1], &module));
	usp_cfi_init(&cfi, module, usp_arch_for_machine(module->machine), true);
	usp_vector_each (fde, &cfi.index.fdes) {
		for (uint64_t pc = fde->start; pc < fde->start + fde->size; pc += stride) {
			struct usp_row row;
			struct usp_rule ours = usp_cfi_rule(&cfi, fde, pc);
			struct usp_rule theirs = usp_cfi_rule_by_libdw(&cfi, fde, pc);
			if (!usp_fde_index_row(&cfi.index, fde, pc, &row, &column))
				other++;
			else if (usp_rule_equal(&ours, &theirs))
				same++;
			else if (different++ < SHOWN_MAX)
				printf("%#" PRIx64 " in %#" PRIx64 "\n", pc, fde->start);
		}
	}
	printf("same %u other %u different %u\n", same, other, different);
	return 0;
}
