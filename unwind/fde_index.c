#include "fde_index.h"

#include "base/map.h"
#include "base/sort.h"

#include <dwarf.h>
#include <elfutils/libdw.h>

enum {
	FORMAT_MASK = 0x0f,
	BASE_MASK = 0x70,
};

void usp_fde_index_deinit(struct usp_fde_index *index)
{
	free(index->fdes.items);
}

static bool read_number(struct usp_cursor *cur, uint8_t format, uint64_t *ret)
{
	uint16_t half;
	uint32_t word;
	bool is_signed = format & DW_EH_PE_signed;
	switch (format & ~DW_EH_PE_signed) {
	case DW_EH_PE_uleb128:
		return is_signed ? usp_cursor_sleb(cur, (int64_t *)ret) : usp_cursor_uleb(cur, ret);
	case DW_EH_PE_absptr:
	case DW_EH_PE_udata8:
		return usp_cursor_u64(cur, ret);
	case DW_EH_PE_udata2:
		if (!usp_cursor_u16(cur, &half))
			return false;
		*ret = is_signed ? (uint64_t)(int16_t)half : half;
		return true;
	case DW_EH_PE_udata4:
		if (!usp_cursor_u32(cur, &word))
			return false;
		*ret = is_signed ? (uint64_t)(int32_t)word : word;
		return true;
	default:
		return false;
	}
}

bool usp_read_encoded_pointer(struct usp_cursor *cur, uint8_t encoding, uint64_t elf_vaddr,
			      uint64_t *ret)
{
	if (!read_number(cur, encoding & FORMAT_MASK, ret))
		return false;
	if ((encoding & BASE_MASK) == DW_EH_PE_pcrel)
		*ret += elf_vaddr;
	return (encoding & BASE_MASK) <= DW_EH_PE_pcrel;
}

// The encoding of the addresses in a CIE's FDEs (Linux Standard Base, "Exception Frames").
static uint8_t address_encoding(const Dwarf_CIE *cie)
{
	if (cie->augmentation[0] != 'z')
		return DW_EH_PE_absptr;
	struct usp_cursor cur = usp_cursor_of(cie->augmentation_data, cie->augmentation_data_size);
	for (const char *letter = cie->augmentation + 1; *letter; letter++) {
		uint8_t encoding;
		uint64_t personality;
		if (!strchr("LPR", *letter))
			continue;
		if (!usp_cursor_u8(&cur, &encoding))
			return DW_EH_PE_omit;
		if (*letter == 'R')
			return encoding;
		if (*letter == 'P' && !read_number(&cur, encoding & FORMAT_MASK, &personality))
			return DW_EH_PE_omit;
	}
	return DW_EH_PE_absptr;
}

static bool read_bounds(const Dwarf_FDE *entry, uint8_t encoding, uint64_t elf_vaddr,
			struct usp_fde *ret)
{
	struct usp_cursor cur = { entry->start, entry->end };
	uint64_t size;
	if (entry->start > entry->end ||
	    !usp_read_encoded_pointer(&cur, encoding, elf_vaddr, &ret->start) ||
	    !read_number(&cur, encoding & FORMAT_MASK, &size))
		return false;
	ret->size = size;
	// Linkers leave the FDEs of discarded functions at address 0.
	return ret->start && size && size <= UINT32_MAX;
}

void usp_fde_index_add(struct usp_fde_index *index, Elf_Data *section, uint64_t elf_vaddr,
		       bool is_debug_frame)
{
	static const unsigned char ident[EI_NIDENT] = {
		[EI_CLASS] = ELFCLASS64, [EI_DATA] = ELFDATA2LSB
	};
	struct usp_map encodings = { 0 }; // By the CIE's offset.
	size_t sorted_count = index->fdes.count;
	for (Dwarf_Off offset = 0, next = 0;; offset = next) {
		Dwarf_CFI_Entry entry;
		int status = dwarf_next_cfi(ident, section, !is_debug_frame, offset, &next, &entry);
		if (status > 0 || next <= offset || next == (Dwarf_Off)-1)
			break;
		if (status < 0)
			continue;
		if (dwarf_cfi_cie_p(&entry)) {
			usp_map_put(&encodings, offset)->number = address_encoding(&entry.cie);
			continue;
		}
		const struct usp_map_entry *cie = usp_map_find(&encodings, entry.fde.CIE_pointer);
		uint64_t here = elf_vaddr + (entry.fde.start - (const uint8_t *)section->d_buf);
		struct usp_fde_index earlier = { { index->fdes.items, sorted_count, 0 } };
		struct usp_fde fde = { .in_debug_frame = is_debug_frame };
		if (cie && read_bounds(&entry.fde, cie->number, here, &fde) &&
		    !usp_fde_index_find(&earlier, fde.start))
			*usp_vector_add(&index->fdes) = fde;
	}
	usp_map_deinit(&encodings);
	_Static_assert(sizeof(struct usp_fde) == USP_SORT_ITEM_SIZE, "sorted by key");
	if (index->fdes.count > sorted_count)
		usp_sort_by_key(index->fdes.items, index->fdes.count);
}

static int compare_to_address(const void *key, const void *item)
{
	uint64_t elf_vaddr = *(const uint64_t *)key;
	const struct usp_fde *fde = item;
	return elf_vaddr < fde->start ? -1 : elf_vaddr - fde->start >= fde->size;
}

const struct usp_fde *usp_fde_index_find(const struct usp_fde_index *index, uint64_t elf_vaddr)
{
	if (!index->fdes.count)
		return NULL;
	return bsearch(&elf_vaddr, index->fdes.items, index->fdes.count, sizeof(struct usp_fde),
		       compare_to_address);
}
