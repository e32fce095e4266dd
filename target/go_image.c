#include "go_image.h"

#include "base/cursor.h"

enum {
	SECTION_SIZE_MAX = 512 << 20,
	CHUNK_SIZE = 64 << 10,
	NAMES_OFFSET_AT = 32, // Of pcHeader.funcnameOffset.
};

// Looks for aligned words that `matches` accepts, and gives the address of the first.
static bool scan_section(const struct usp_module *module, const char *name,
			 bool (*matches)(struct usp_cursor at, uint64_t wanted), uint64_t wanted,
			 uint64_t *elf_vaddr_ret, uint64_t *left_ret)
{
	enum { OVERLAP = 64 };
	uint64_t start, size;
	if (!usp_module_section(module, name, &start, &size))
		return false;
	size = USP_MIN(size, SECTION_SIZE_MAX);
	USP_CLEANUP(usp_freep) uint8_t *chunk = usp_alloc(CHUNK_SIZE + OVERLAP);
	for (uint64_t offset = 0; offset < size; offset += CHUNK_SIZE) {
		size_t got = usp_module_read(module, start + offset, chunk, CHUNK_SIZE + OVERLAP);
		for (size_t at = 0; at < USP_MIN(got, CHUNK_SIZE) && offset + at < size; at += 8) {
			if (matches(usp_cursor_of(chunk + at, got - at), wanted)) {
				*elf_vaddr_ret = start + offset + at;
				*left_ret = size - offset - at;
				return true;
			}
		}
	}
	return false;
}

static bool is_header(struct usp_cursor at, USP_UNUSED uint64_t wanted)
{
	enum {
		X86_SIZES = 0x08010000, // Two zeroes, the unit of pc, and the size of a pointer.
		ARM64_SIZES = 0x08040000,
		NAMES_OFFSET_MAX = 256,
	};
	uint32_t magic, sizes;
	uint64_t names_offset;
	return usp_cursor_u32_at(at, 0, &magic) &&
	       (magic == USP_GO_MAGIC_1_18 || magic == USP_GO_MAGIC_1_20) &&
	       usp_cursor_u32_at(at, 4, &sizes) && (sizes == X86_SIZES || sizes == ARM64_SIZES) &&
	       usp_cursor_u64_at(at, NAMES_OFFSET_AT, &names_offset) &&
	       names_offset > NAMES_OFFSET_AT && names_offset <= NAMES_OFFSET_MAX;
}

static bool find_table(const struct usp_module *module, struct usp_go_image *ret)
{
	// A C linker merges the table of a position-independent program into one of the last two.
	static const char *const homes[] = { ".gopclntab", ".data.rel.ro.gopclntab", ".data.rel.ro",
					     ".rodata" };
	for (size_t i = 0; i < USP_COUNT(homes); i++) {
		if (scan_section(module, homes[i], is_header, 0, &ret->table_elf_vaddr,
				 &ret->table_size))
			return true;
	}
	return false;
}

// moduledata starts with a pointer to the table, and then one to the names just after its header.
static bool is_module_data(struct usp_cursor at, uint64_t table_elf_vaddr)
{
	uint64_t table, names;
	return usp_cursor_u64(&at, &table) && table == table_elf_vaddr &&
	       usp_cursor_u64(&at, &names) && names - table <= 256;
}

static bool read_module_data(const struct usp_module *module, struct usp_go_image *image)
{
	uint64_t start, left;
	return (scan_section(module, ".go.module", is_module_data, image->table_elf_vaddr, &start,
			     &left) ||
		scan_section(module, ".noptrdata", is_module_data, image->table_elf_vaddr, &start,
			     &left)) &&
	       usp_module_read(module, start, image->module_data, sizeof(image->module_data));
}

// Some linkers leave pointers as zeroes, and give their values only in relocations.
static void relocate_module_data(const struct usp_module *module, struct usp_go_image *image)
{
	uint64_t start, size, base = 0;
	if (!usp_module_section(module, ".rela.dyn", &start, &size) &&
	    !usp_module_section(module, ".rela", &start, &size))
		return;
	size = USP_MIN(size, SECTION_SIZE_MAX);
	USP_CLEANUP(usp_freep) void *bytes = usp_alloc(size + 1);
	struct usp_cursor all = usp_cursor_of(bytes, usp_module_read(module, start, bytes, size));
	Elf64_Rela entry;
	for (struct usp_cursor cur = all; !base && usp_cursor_copy(&cur, &entry, sizeof(entry));) {
		if ((uint64_t)entry.r_addend == image->table_elf_vaddr)
			base = entry.r_offset;
	}
	for (struct usp_cursor cur = all; base && usp_cursor_copy(&cur, &entry, sizeof(entry));) {
		if (entry.r_offset - base < sizeof(image->module_data))
			image->module_data[(entry.r_offset - base) / 8] = entry.r_addend;
	}
}

bool usp_go_image_find(const struct usp_module *module, struct usp_go_image *ret)
{
	uint64_t start, size;
	*ret = (struct usp_go_image){ 0 };
	if (module->is_32_bit || !usp_module_section(module, ".noptrdata", &start, &size) ||
	    !find_table(module, ret))
		return false;
	if (!read_module_data(module, ret))
		relocate_module_data(module, ret);
	return true;
}
