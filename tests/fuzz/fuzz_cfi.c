// Indexes any bytes as call frame information, and finds rows in each FDE.
#include "../../unwind/fde_index.h"
#include "fuzz.h"

// Few inputs would hold a CIE by chance. This one is for x86_64, with pc-relative addresses.
static const uint8_t cie[] = { 20, 0,	 0,  0, 0,    0,    0, 0, 1,	'z', 'R', 0,
			       1,  0x78, 16, 1, 0x1b, 0x0c, 7, 8, 0x90, 1,   0,	  0 };

static void find_rows(const uint8_t *bytes, size_t size, bool is_debug_frame)
{
	struct usp_fde_index index = { 0 };
	Elf_Data section = { .d_buf = (void *)bytes, .d_size = size };
	struct usp_row row;
	unsigned column;
	usp_fde_index_add(&index, size % 2 ? &usp_arch_arm64 : &usp_arch_x86_64, &section, 0x1000,
			  is_debug_frame);
	usp_vector_each (fde, &index.fdes) {
		uint64_t last = fde->start + fde->size - 1;
		usp_fde_index_find(&index, last);
		if (usp_fde_index_row(&index, fde, last, &row, &column) &&
		    (column >= USP_REG_COUNT || row.cfa_reg >= USP_REG_COUNT))
			abort();
	}
	usp_fde_index_deinit(&index);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	const uint32_t fde_head[] = { size + sizeof(uint32_t), sizeof(cie) + sizeof(uint32_t) };
	struct usp_buffer section = { 0 };
	usp_buffer_append(&section, cie, sizeof(cie));
	usp_buffer_append(&section, fde_head, sizeof(fde_head));
	usp_buffer_append(&section, data, size);
	find_rows((const uint8_t *)section.data, section.size, false);
	find_rows(data, size, false);
	find_rows(data, size, true);
	usp_buffer_deinit(&section);
	return 0;
}
