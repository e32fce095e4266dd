#include "dwarf_package.h"

#include <dwarf.h>

enum {
	MAX_COLUMNS = 16,
	MAX_PROBES = 1024,
};

// After this come each slot's id, each slot's row, each column's section, and then the rows of
// offsets and the rows of sizes.
struct index_header {
	uint16_t version, padding;
	uint32_t column_count, row_count, slot_count;
};

struct index {
	int fd;
	struct usp_section section;
	struct index_header header;
};

static bool read_at(const struct index *index, uint64_t offset, void *ret, size_t size)
{
	return offset + size <= index->section.size &&
	       usp_file_read(index->fd, index->section.file_off + offset, ret, size) == size;
}

static bool index_init(struct index *index, const struct usp_module *file)
{
	USP_CLEANUP(usp_elf_endp) Elf *elf = usp_module_open_elf(file);
	Elf64_Shdr header;
	index->fd = usp_module_file(file)->fd;
	return usp_elf_section(elf, ".debug_cu_index", &header) &&
	       usp_section_describe(file, &header, false, &index->section) &&
	       index->section.compression == USP_COMPRESSION_NONE &&
	       read_at(index, 0, &index->header, sizeof(index->header)) &&
	       (index->header.version == 2 || index->header.version == 5) &&
	       index->header.column_count <= MAX_COLUMNS;
}

// Rows count from 1; 0 if the id is in none.
static uint32_t find_row(const struct index *index, uint64_t unit_id)
{
	uint64_t count = index->header.slot_count, slot = unit_id, id;
	uint64_t ids_at = sizeof(index->header), rows_at = ids_at + count * sizeof(id);
	for (size_t i = 0; i < USP_MIN(count, MAX_PROBES); i++, slot += unit_id >> 32 | 1) {
		uint32_t row;
		slot &= count - 1;
		if (!read_at(index, ids_at + slot * sizeof(id), &id, sizeof(id)) ||
		    !read_at(index, rows_at + slot * sizeof(row), &row, sizeof(row)))
			break;
		if (!row || id == unit_id)
			return row <= index->header.row_count ? row : 0;
	}
	return 0;
}

static bool narrow(struct usp_section *section, uint32_t offset, uint32_t size)
{
	if (section->compression != USP_COMPRESSION_NONE || (uint64_t)offset + size > section->size)
		return false;
	section->file_off += offset;
	section->size = section->stored_size = size;
	return true;
}

bool usp_dwarf_package_narrow(struct usp_dwarf_source *source, uint64_t unit_id)
{
	struct index index;
	uint32_t row = index_init(&index, source->file) ? find_row(&index, unit_id) : 0;
	if (!row)
		return false;
	const struct index_header *header = &index.header;
	uint32_t kinds[MAX_COLUMNS], offsets[MAX_COLUMNS], sizes[MAX_COLUMNS];
	uint64_t row_size = header->column_count * sizeof(*kinds);
	uint64_t kinds_at = sizeof(*header) + header->slot_count * (sizeof(unit_id) + sizeof(row));
	if (!read_at(&index, kinds_at, kinds, row_size) ||
	    !read_at(&index, kinds_at + row * row_size, offsets, row_size) ||
	    !read_at(&index, kinds_at + ((uint64_t)header->row_count + row) * row_size, sizes,
		     row_size))
		return false;
	bool sound = true;
	for (size_t i = 0; i < header->column_count && sound; i++) {
		struct usp_section *sections = source->sections;
		if (kinds[i] == DW_SECT_INFO)
			sound = narrow(&sections[USP_DWARF_INFO], offsets[i], sizes[i]);
		else if (kinds[i] == DW_SECT_ABBREV)
			sound = narrow(&sections[USP_DWARF_ABBREV], offsets[i], sizes[i]);
		else if (kinds[i] == DW_SECT_STR_OFFSETS)
			sound = narrow(&sections[USP_DWARF_STR_OFFSETS], offsets[i], sizes[i]);
		else if (kinds[i] == DW_SECT_RNGLISTS && header->version == 5)
			sound = narrow(&sections[USP_DWARF_RNGLISTS], offsets[i], sizes[i]);
	}
	return sound;
}
