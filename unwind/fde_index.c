#include "fde_index.h"

#include "base/sort.h"

#include <dwarf.h>

enum {
	FORMAT_MASK = 0x0f,
	BASE_MASK = 0x70,
	CIES_MAX = 1 << 17, // Some linkers leave one for each object file.
};

void usp_fde_index_deinit(struct usp_fde_index *index)
{
	free(index->fdes.items);
	free(index->cies.items);
	for (size_t i = 0; i < USP_COUNT(index->sections); i++)
		usp_map_deinit(&index->sections[i].cie_indexes);
}

static inline bool read_number(struct usp_cursor *cur, uint8_t format, uint64_t *ret)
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

static const struct usp_fde *find_among(const struct usp_fde *fdes, size_t count,
					uint64_t elf_vaddr)
{
	size_t started = usp_count_up_to(fdes, count, sizeof(*fdes), elf_vaddr);
	const struct usp_fde *last = started ? &fdes[started - 1] : NULL;
	return last && elf_vaddr - last->start < last->size ? last : NULL;
}

struct entry {
	bool is_cie;
	uint64_t cie_offset; // For an FDE.
	struct usp_cursor rest;
};

// Moves `cur` past an entry (DWARF 5, section 6.4.1). An .eh_frame points back to its CIEs.
static inline bool read_entry(struct usp_cursor section, bool is_debug_frame,
			      struct usp_cursor *cur, struct entry *ret)
{
	uint32_t word;
	if (!usp_cursor_u32(cur, &word))
		return false;
	bool is_wide = word == UINT32_MAX;
	uint64_t size = word, id;
	if (is_wide && !usp_cursor_u64(cur, &size))
		return false;
	uint64_t id_offset = cur->next - section.next;
	if (!usp_cursor_split(cur, size, &ret->rest) ||
	    !(is_wide ? usp_cursor_u64(&ret->rest, &id) : usp_cursor_u32(&ret->rest, &word)))
		return false;
	if (!is_wide)
		id = word;
	ret->is_cie = id == (!is_debug_frame ? 0 : is_wide ? UINT64_MAX : UINT32_MAX);
	ret->cie_offset = is_debug_frame ? id : id_offset - id;
	return true;
}

static void add_cie(struct usp_fde_index *index, const struct usp_arch *arch, Elf_Data *section,
		    bool is_debug_frame, uint64_t offset)
{
	static const unsigned char ident[EI_NIDENT] = {
		[EI_CLASS] = ELFCLASS64, [EI_DATA] = ELFDATA2LSB
	};
	Dwarf_CFI_Entry entry;
	Dwarf_Off next;
	if (index->cies.count == CIES_MAX ||
	    dwarf_next_cfi(ident, section, !is_debug_frame, offset, &next, &entry) != 0 ||
	    !dwarf_cfi_cie_p(&entry))
		return;
	usp_map_put(&index->sections[is_debug_frame].cie_indexes, offset)->number =
		index->cies.count;
	struct usp_cie *cie = usp_vector_add(&index->cies);
	cie->address_encoding = address_encoding(&entry.cie);
	cie->has_augmentation_data = entry.cie.augmentation[0] == 'z';
	cie->is_plain = usp_row_basis_init(&cie->basis, arch, &entry.cie);
}

static const struct usp_cie *cie_of(const struct usp_fde_index *index, bool is_debug_frame,
				    const struct entry *entry)
{
	const struct usp_map_entry *found =
		usp_map_find(&index->sections[is_debug_frame].cie_indexes, entry->cie_offset);
	return found ? &index->cies.items[found->number] : NULL;
}

static inline bool read_bounds(struct usp_cursor *cur, const struct usp_cie *cie,
			       uint64_t elf_vaddr, struct usp_fde *ret)
{
	uint64_t size;
	int32_t pair[2];
	// What nearly every FDE has, and a large program has 100,000 of them.
	if (cie->address_encoding == (DW_EH_PE_pcrel | DW_EH_PE_sdata4)) {
		if (!usp_cursor_copy(cur, pair, sizeof(pair)))
			return false;
		ret->start = elf_vaddr + pair[0];
		ret->size = pair[1];
		return pair[1] > 0;
	}
	if (!usp_read_encoded_pointer(cur, cie->address_encoding, elf_vaddr, &ret->start) ||
	    !read_number(cur, cie->address_encoding & FORMAT_MASK, &size))
		return false;
	ret->size = size;
	return size && size <= UINT32_MAX;
}

void usp_fde_index_add(struct usp_fde_index *index, const struct usp_arch *arch, Elf_Data *section,
		       uint64_t elf_vaddr, bool is_debug_frame)
{
	const struct usp_cursor all = index->sections[is_debug_frame].bytes =
		usp_cursor_of(section->d_buf, USP_MIN(section->d_size, (size_t)INT32_MAX));
	size_t sorted_count = index->fdes.count;
	const struct usp_cie *cie = NULL;
	uint64_t cie_offset = 0;
	struct entry entry;
	for (struct usp_cursor cur = all;;) {
		struct usp_fde fde = { .offset = cur.next - all.next,
				       .in_debug_frame = is_debug_frame };
		if (!read_entry(all, is_debug_frame, &cur, &entry))
			break;
		if (entry.is_cie) {
			add_cie(index, arch, section, is_debug_frame, fde.offset);
			cie = NULL; // It may have moved.
			continue;
		}
		if (!cie || cie_offset != entry.cie_offset)
			cie = cie_of(index, is_debug_frame, &entry);
		cie_offset = entry.cie_offset;
		// Linkers leave the FDEs of discarded functions at address 0.
		if (cie &&
		    read_bounds(&entry.rest, cie, elf_vaddr + (entry.rest.next - all.next), &fde) &&
		    fde.start && !find_among(index->fdes.items, sorted_count, fde.start))
			*usp_vector_add(&index->fdes) = fde;
	}
	_Static_assert(sizeof(struct usp_fde) == USP_SORT_ITEM_SIZE, "sorted by key");
	if (index->fdes.count > sorted_count)
		usp_sort_by_key(index->fdes.items, index->fdes.count);
}

const struct usp_fde *usp_fde_index_find(const struct usp_fde_index *index, uint64_t elf_vaddr)
{
	return find_among(index->fdes.items, index->fdes.count, elf_vaddr);
}

bool usp_fde_index_row(const struct usp_fde_index *index, const struct usp_fde *fde,
		       uint64_t elf_vaddr, struct usp_row *row_ret, unsigned *return_column_ret)
{
	struct usp_cursor all = index->sections[fde->in_debug_frame].bytes, cur = all;
	struct entry entry;
	struct usp_fde bounds;
	uint64_t size;
	if (!usp_cursor_skip(&cur, fde->offset) ||
	    !read_entry(all, fde->in_debug_frame, &cur, &entry))
		return false;
	const struct usp_cie *cie = cie_of(index, fde->in_debug_frame, &entry);
	if (!cie || !cie->is_plain || !read_bounds(&entry.rest, cie, 0, &bounds) ||
	    (cie->has_augmentation_data &&
	     !(usp_cursor_uleb(&entry.rest, &size) && usp_cursor_skip(&entry.rest, size))))
		return false;
	*return_column_ret = cie->basis.return_column;
	return usp_row_find(&cie->basis, entry.rest, elf_vaddr - fde->start, row_ret);
}
